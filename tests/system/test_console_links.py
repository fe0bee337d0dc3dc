"""The console's page of links."""

import re

from console_pages import answer, card, press, submit, url
from links import Side
from playwright.sync_api import expect
from ports import free_port
from stomp_clients import HOST


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).first


def test_a_shovel_is_made_watched_and_removed(console):
    here = Side()
    console.goto(url("links"))
    expect(console.get_by_text("No links")).to_be_visible()
    press(console, "Add a shovel")
    fields = {"Name": "<b>s</b>", "Source name": "a", "Destination name": "b"}
    dialog = submit(console, "Save", fields | {"Destination broker": "http://host"})
    expect(dialog.get_by_role("alert")).to_contain_text("must start with amqp://")
    answer(console, "Save", {"Destination broker": ""})
    expect(row(console, "<b>s</b>")).to_contain_text("running")
    here.publish("", "a", "one", "two")
    expect(row(console, "<b>s</b>").locator("[data-title=Forwarded]")).to_have_text("2")
    press(console, "Delete shovel “<b>s</b>”")
    answer(console, "Delete")
    expect(console.get_by_text("No links")).to_be_visible()


def test_a_bridge_that_is_down_says_why_and_a_finding_leads_there(console):
    console.goto(url("links"))
    press(console, "Add a bridge")
    fields = {
        "Name": "centre",
        "Address": f"{HOST}:{free_port()}",
        "Topics": "a/# out 1\n\nb/# in",
    }
    answer(console, "Save", fields)
    console.goto(url("findings"))
    console.get_by_role("link", name="Open the links").click()
    expect(row(console, "centre")).to_contain_text(
        re.compile("down.*Last error.*cannot connect")
    )
    press(console, "Restart bridge “centre”")
    answer(console, "Restart")


def test_an_upstream_federates_what_its_pattern_names(console):
    upstream = Side(vhost="up")
    console.goto(url("links"))
    press(console, "Add an upstream")
    fields = {
        "Name": "centre",
        "Upstream broker": upstream.uri(),
        "Federate these names": "^amq.topic$",
    }
    answer(console, "Save", fields)
    expect(row(console, "amq.topic")).to_contain_text("running")
    expect(card(console, "Federation upstreams")).not_to_contain_text("guest")
    press(console, "Delete upstream “centre”")
    answer(console, "Delete")
    expect(console.get_by_text("No links")).to_be_visible()
