"""Uses the console as a person would."""

from urllib.parse import quote

from api_client import HTTP_PORT
from playwright.sync_api import expect
from stomp_clients import HOST

PHONE = {"width": 360, "height": 740}


def url(*path, query=""):
    fragment = "/".join(quote(part, safe="") for part in path)
    return f"http://{HOST}:{HTTP_PORT}/#/{fragment}{query}"


def log_in(page, username="guest", password="guest"):
    page.fill("[name=username]", username)
    page.fill("[name=password]", password)
    page.keyboard.press("Enter")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def submit(page, action, fields=()):
    """Fills in the dialog, by its labels, and returns it."""
    dialog = page.get_by_role("dialog")
    for label, value in dict(fields).items():
        dialog.get_by_label(label, exact=True).fill(value)
    press(dialog, action)
    return dialog


def answer(page, action, fields=()):
    """Submits the dialog, and waits for it to go."""
    expect(submit(page, action, fields)).to_have_count(0)


def watch(page, query=""):
    page.goto(url("live", query=query))
    expect(page.get_by_text("Watching")).to_be_visible()
    return card(page, "Messages").get_by_role("listitem")
