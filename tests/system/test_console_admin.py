"""The console's administration asks before it does harm."""

import json

import pytest
from api_client import Api
from commands import Commands
from console_pages import PHONE, answer, card, press, submit, url
from playwright.sync_api import expect


def upload(page, folder, name, content):
    (folder / name).write_bytes(content)
    page.goto(url("admin", "definitions"))
    page.get_by_label("File").set_input_files(folder / name)
    press(page, "Import")


def test_a_wrong_file_is_refused_in_plain_words(console, tmp_path):
    files = {
        b'{"name": "app", "version": "1.0.0"}': "this JSON holds no definitions",
        b"listeners.tcp.default = 5672\n": "definitions are JSON, as an export writes it",
        b" \n": "the file is empty",
        b'{"queues": {"name": "q"}}': "'queues' must be a list",
        b'{"queues": [{"name": "q"}, {"durable": true}]}': "entry 2 of 'queues' lacks the field 'name'",
        b'{"queues": [{"name": "q", "durable": 3}]}': "entry 1 of 'queues', 'q', has a wrong value",
    }
    for number, (content, words) in enumerate(files.items()):
        upload(console, tmp_path, f"{number}.json", content)
        expect(card(console, "Import").get_by_role("alert")).to_contain_text(words)
    expect(console.get_by_role("dialog")).to_have_count(0)


def test_an_import_shows_what_it_will_do_first(console, api, amqp, tmp_path):
    for name in "ada", "bob":
        api.put("users", name, password="old")
    api.grant("/", "ada")
    api.put("topic-permissions", "/", "ada", exchange="amq.topic", write="", read="")
    api.put("policies", "/", "caps", pattern=".", definition={"max-length": 1})
    api.put("global-parameters", "site", value=1)
    amqp.queue("k", name="there")
    file = api.get("definitions")
    file["users"] = [it for it in file["users"] if it["name"] != "ada"]
    file["users"] += [
        {"name": "ada", "password": "new"},
        {"name": "eve", "password": "p"},
    ]
    file["queues"] += [{"name": "fresh", "vhost": "/"}]
    file["policies"][0]["priority"] = 1
    before = api.get("definitions")
    plan = api.ok("POST", "definitions", params={"dry_run": "true"}, json=file).json()

    upload(console, tmp_path, "file.json", json.dumps(file).encode())
    expect(card(console, "It changes the password of").locator("li")).to_have_text(
        ["user 'ada'"]
    )
    expect(card(console, "It adds 1 queue and 1 user").locator("li")).to_have_text(
        ["user 'eve'", "queue 'fresh' in '/'"]
    )
    expect(card(console, "It replaces").locator("li")).to_have_text(
        ["user 'ada'", "policy 'caps' in '/'"]
    )
    assert api.get("definitions") == before
    assert (
        api.ok("POST", "definitions", params={"report": "true"}, json=file).json()
        == plan
    )


def test_adding_what_is_there_asks_first(console, api):
    api.put("users", "ada", password="p")
    api.grant("/", "ada", configure="", write="^own", read="^own")
    api.put(
        "topic-permissions", "/", "ada", exchange="amq.topic", write="^own", read=""
    )
    api.put("policies", "/", "caps", pattern="^a", definition={"max-length": 1})
    policy = {
        "Name": "caps ",
        "Pattern": ".",
        "Definition, as JSON": '{"expires": 9000}',
    }
    additions = [
        (
            "vhosts",
            "Add a virtual host",
            {"Name": "/"},
            "There is a virtual host “/” already",
        ),
        ("policies", "Add a policy", policy, 'already, with ^a and {"max-length":1}'),
        (
            "permissions",
            "Restrict topics",
            {"User": "ada"},
            "write “^own” and read nothing",
        ),
        ("permissions", "Grant", {"User": "ada"}, "configure nothing, write “^own”"),
    ]
    for tab, button, fields, question in additions:
        before = api.get("definitions")
        console.goto(url("admin", tab))
        press(console, button)
        expect(submit(console, "Save", fields)).to_contain_text(question)
        assert api.get("definitions") == before
        answer(console, "Replace")
        assert api.get("definitions") != before


def test_tags_are_read_as_meant_or_asked_about(broker, console, api):
    console.goto(url("admin", "users"))
    press(console, "Add a user")
    dialog = submit(console, "Save", {"Name": "ada", "Password": "p", "Tags": "admin"})
    expect(dialog).to_contain_text(
        "“admin” allows nothing. Did you mean “administrator”?"
    )
    answer(console, "Save", {"Tags": "Administrator management"})
    assert api.get("users", "ada")["tags"] == ["administrator", "management"]
    done = Commands(broker.data).run("set_user_tags", "ada", "admin")
    assert (done.returncode, '"admin" allows nothing' in done.stderr) == (0, True)


def test_the_last_administrator_stays_one(console, api):
    console.goto(url("admin", "users"))
    press(console, "Delete user “guest”")
    expect(submit(console, "Delete")).to_contain_text("is the last administrator")
    press(console, "Cancel")
    press(console, "Edit user “guest”")
    expect(submit(console, "Save", {"Tags": "management"})).to_contain_text(
        "This is you"
    )
    expect(submit(console, "Save anyway")).to_contain_text("is the last administrator")
    assert api.get("whoami")["tags"] == ["administrator"]


@pytest.mark.parametrize(
    ("verb", "path", "body"),
    [
        ("PUT", ("users", "guest"), {"password": "guest", "tags": ""}),
        ("POST", ("users", "bulk-delete"), {"users": ["guest"]}),
        (
            "POST",
            ("definitions",),
            {"users": [{"name": "a"}, {"name": "guest", "tags": []}]},
        ),
    ],
)
def test_no_other_request_takes_the_last_administrator(broker, api, verb, path, body):
    response = api.request(verb, *path, json=body)
    assert (response.status_code, "last administrator" in response.text) == (400, True)
    assert [it["name"] for it in api.get("users")] == ["guest"]


def test_a_file_may_hand_the_tag_on_and_the_operator_may_remove_the_last(broker, api):
    users = [
        {"name": "guest", "tags": []},
        {"name": "ada", "password": "p", "tags": "administrator"},
    ]
    api.post("definitions", users=users)
    assert Api("ada", "p").get("users", "guest")["tags"] == []
    Commands(broker.data)("delete_user", "ada")


@pytest.mark.parametrize("tab", ["permissions", "policies"])
def test_a_phone_shows_all_of_a_rule(console, api, tab):
    console.set_viewport_size(PHONE)
    pattern = r"^(orders|invoices|refunds)\.europe\..*$"
    vhost = api.vhost()
    api.grant(vhost, "guest", pattern, pattern, pattern)
    api.put(
        "topic-permissions",
        vhost,
        "guest",
        exchange="amq.topic",
        write=pattern,
        read="",
    )
    api.put("policies", vhost, "caps", pattern=pattern, definition={"max-length": 1})
    console.goto(url("admin", tab))
    console.reload()
    expect(console.locator("main")).to_contain_text(
        "amq.topic" if tab == "permissions" else "caps"
    )
    for code in console.locator("tbody code").all():
        box = code.bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < PHONE["width"]
    for scroller in console.locator(".scroller").all():
        assert scroller.evaluate("it => it.scrollWidth === it.clientWidth")
