"""The console says what an action on a queue costs, and what holds for one."""

import re

import pytest
from amqp_clients import Client
from console_pages import answer, card, log_in, press, submit, url
from playwright.sync_api import expect

LONG = 1234567890123456789


def test_deleting_a_queue_names_what_its_consumer_holds(console, amqp):
    queue = amqp.queue()
    with Client() as worker:
        worker.send(queue, *["m"] * 50)
        worker.consume(queue).wait(50)
        console.goto(url("queues", "/", queue))
        press(console, "Delete")
        expect(console.get_by_role("dialog")).to_contain_text(
            "50 messages that consumers hold and have not acknowledged. That cancels 1 consumer."
        )


@pytest.mark.parametrize(
    ("route", "warning"),
    [
        ({"Dead-letter exchange": "dlxx"}, "There is no exchange “dlxx”"),
        ({"Dead-letter exchange": "amq.default"}, "often the one that it died in"),
        (
            {"Dead-letter exchange": "amq.default", "Dead-letter key": "x"},
            "no queue “x”",
        ),
    ],
)
def test_a_dead_letter_route_that_leads_nowhere_is_asked_about(
    console, amqp, route, warning
):
    console.goto(url("queues"))
    press(console, "Declare a queue")
    expect(submit(console, "Declare", {"Name": "work", **route})).to_contain_text(
        warning
    )
    assert not amqp.exists("work")
    answer(console, "Go on anyway")
    assert amqp.exists("work")


def test_amq_default_is_stored_as_clients_name_it_and_a_name_is_trimmed(
    console, api, amqp
):
    amqp.queue(name="dead")
    console.goto(url("queues"))
    press(console, "Declare a queue")
    expect(submit(console, "Declare", {"Name": "  "})).to_contain_text(
        "nothing but spaces"
    )
    route = {"Dead-letter exchange": "amq.default", "Dead-letter key": "dead "}
    answer(console, "Declare", {"Name": " work ", **route})
    arguments = api.get("queues", "/", "work")["arguments"]
    assert (
        arguments["x-dead-letter-exchange"],
        arguments["x-dead-letter-routing-key"],
    ) == ("", "dead")


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_sending_back_pushes_out_no_live_message(console, amqp, limit):
    dead = amqp.queue()
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    work = amqp.queue(arguments={limit: 3, **to_dead})
    for body in "12345":
        amqp.publish(work, body, "")
    assert amqp.get(work)[2] == b"3"
    console.goto(url("queues", "/", dead))
    press(console, "Send all back")
    answer(console, "Send back")
    expect(console.locator("#toasts")).to_contain_text(
        re.compile("Sent 1 message back. 1 stayed.*is full")
    )
    assert [amqp.get(work)[2] for _ in range(3)] == [b"4", b"5", b"1"]
    assert amqp.get(dead)[2] == b"2"


def test_a_long_number_keeps_its_digits(console, api, amqp):
    queue = amqp.queue()
    console.goto(url("queues", "/", queue))
    press(console, "Publish")
    dialog = submit(console, "Publish", {"Headers, as JSON": f'{{"id": {2**63}}}'})
    expect(dialog).to_contain_text("put it in quotes")
    answer(console, "Publish", {"Body": "m", "Headers, as JSON": f'{{"id": {LONG}}}'})
    press(card(console, "Messages"), "m")
    expect(console.get_by_role("dialog")).to_contain_text(f"id{LONG}")
    assert amqp.get(queue)[1].headers == {"id": LONG}


def test_a_page_names_its_policy_and_the_limit_that_holds(console, api, amqp):
    rule = {"max-length": 10, "message-ttl": 9000, "max-length-bytes": 5000}
    api.put("policies", "/", "caps", pattern=".", definition=rule)
    api.put(
        "operator-policies",
        "/",
        "house",
        pattern="^work",
        definition={"max-length-bytes": 70},
    )
    amqp.queue(name="work", arguments={"x-max-length": 100, "x-message-ttl": 5})
    console.goto(url("queues", "/", "work"))
    expect(card(console, "Settings").locator("tbody tr")).to_have_text(
        [
            "max-length10the policy caps, not its argument's 100",
            "max-length-bytes70the operator policy house",
            "message-ttl5its argument, not a policy's 9000",
        ]
    )
    api.put("policies", "/", "caps", pattern=".", definition={"max-length": 10})
    amqp.queue(name="log", arguments={"x-queue-type": "stream"})
    console.goto(url("queues", "/", "log"))
    expect(card(console, "Settings")).to_have_text(
        "SettingsThis stream ignores the policy's max-length"
    )
    expect(console.locator(".subtitle .badge")).to_have_text(
        ["stream", "durable", "policy caps"]
    )


def test_a_connection_says_how_many_subscriptions_it_does_not_show(console, api, mqtt):
    client = mqtt()
    for number in range(23):
        client.subscribe(f"room/{number}")
    console.goto(url("connections", api.get("connections")[0]["name"]))
    card(console, "Subscriptions").get_by_role("link", name="and 3 more").click()
    expect(card(console, "Bindings")).to_contain_text("of 24")


def test_retained_messages_are_those_that_topic_permissions_allow(
    broker, page, api, mqtt
):
    name, client = api.user("management"), mqtt()
    api.grant("/", name)
    api.put(
        "topic-permissions", "/", name, exchange="amq.topic", write="", read=r"^own\."
    )
    for topic in "own/door", "other/door", "$app/door":
        client.retain(topic, b"open")
    page.goto(url("retained"))
    log_in(page, name, "secret")
    expect(page.locator("tbody a")).to_have_text(["own/door"])
    page.goto(url("retained", "/", "other/door"))
    expect(page.get_by_role("alert")).to_contain_text("refused")


def test_a_list_is_as_it_was_left_after_an_action(console, api):
    vhost = api.vhost()
    queues = [{"name": f"job{n:03}", "durable": True} for n in range(102)]
    api.post("definitions", vhost, queues=[*queues, {"name": "other", "durable": True}])
    console.goto(url("queues", query=f"?vhost={vhost}&q=job&page=3"))
    for name, position in ("job100", "101–101 of 101"), ("job101", "51–100 of 100"):
        console.get_by_role("link", name=name).click()
        press(console, "Delete")
        answer(console, "Delete")
        expect(console.get_by_text(position)).to_be_visible()
    expect(console.get_by_label("Search queues")).to_have_value("job")
    expect(console.get_by_label("Virtual host")).to_have_value(vhost)
