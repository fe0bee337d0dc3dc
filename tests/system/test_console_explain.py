"""The console's page that explains a route."""

from urllib.parse import urlencode

import pytest
from console_pages import card, press, url
from playwright.sync_api import expect


def explain(page, **question):
    page.goto(url("explain", query=f"?{urlencode(question)}"))
    return page.locator("main")


def test_a_typo_comes_before_sound_bindings_and_a_queue_can_be_named(console, amqp):
    for room in "attic", "cellar", "kitchen", "garage", "porch", "study":
        amqp.queue(f"sensor.{room}.temperature", name=room)
    amqp.queue("sensor.*.temprature", name="readings")
    amqp.queue("alerts.#", name="alerts")
    page = explain(console, topic="sensor/hall/temperature")
    expect(page).to_contain_text(
        "The binding “sensor.*.temprature” to “readings” wants “temprature”, not “temperature”."
    )
    drawn = console.locator(".is-queue a")
    expect(drawn).to_have_count(5)
    expect(drawn.first).to_have_text("readings")
    press(console, "Show all bindings")
    expect(drawn).to_have_count(8)
    console.get_by_label("Expected queue").fill("alerts ")
    press(console, "Explain")
    expect(page).to_contain_text("It does not reach “alerts”. The binding “alerts.#”")
    expect(drawn).to_have_text(["alerts"])


@pytest.mark.parametrize(
    ("written", "topic", "reason"),
    [
        (
            "sensor.hall.temperature",
            "sensor/hall/temperature",
            "dots where MQTT needs slashes",
        ),
        ("sensor/hall ", "sensor/hall", "ends in a space"),
        ("sensor/hall", "sensor/hall ", "the space that the message has at its end"),
        ("sensor/*", "sensor/hall", "has * where MQTT needs +"),
        ("#", "$SYS/load", "never matches a topic that starts with $"),
    ],
)
def test_a_subscription_has_its_filter_as_written_and_its_reason(
    console, mqtt, written, topic, reason
):
    mqtt.subscriber(written)
    explain(console, topic=topic)
    edge = card(console, "Route").locator(".passed .edge")
    expect(edge).to_contain_text(reason)
    assert edge.locator("code").all_text_contents() == [written]


def test_a_filter_is_as_written_on_the_pages_of_its_exchange_and_queue(console, mqtt):
    mqtt.subscriber("sensor/+/v1.2", client_id="c")
    for path in (
        ("exchanges", "/", "amq.topic"),
        ("queues", "/", "mqtt-subscription-cqos0"),
    ):
        console.goto(url(*path))
        expect(console.get_by_role("heading", level=1)).to_have_text(path[-1])
        expect(card(console, "Bindings").locator("code").last).to_have_text(
            "sensor/+/v1.2"
        )


def test_a_number_is_told_from_its_text(console, amqp):
    amqp.channel.queue_bind(amqp.queue(), "amq.headers", arguments={"size": 2})
    page = explain(console, exchange="amq.headers", headers='{"size": "2"}')
    expect(page).to_contain_text("wants the number 2 in “size”, not the text “2”")


def test_a_full_queue_is_not_shown_as_taking_the_message(console, amqp):
    amqp.queue(
        "a",
        name="strict",
        arguments={"x-max-length": 1, "x-overflow": "reject-publish"},
    )
    amqp.queue("b", name="ring", arguments={"x-max-length": 1})
    for key in "ab":
        amqp.publish(key)
    expect(explain(console, topic="b")).to_contain_text("push out the oldest message")
    page = explain(console, topic="a")
    expect(page).to_contain_text("It would be refused. There is no room in “strict”")
    expect(page.locator(".notice.good")).to_have_count(0)


def test_a_queue_that_is_nearly_full_by_bytes(console, amqp):
    limit = {"x-max-length-bytes": 1000, "x-overflow": "reject-publish"}
    amqp.queue("a", name="strict", arguments=limit)
    amqp.queue("a", name="ring", arguments={"x-max-length-bytes": 950})
    amqp.queue("a", name="vast", arguments={"x-max-length-bytes": 1 << 30})
    for _ in range(3):
        amqp.publish("a", bytes(300))
    page = explain(console, topic="a", queue="strict")
    expect(page.locator(".notice.warn")).to_have_text(
        [
            "“ring” pushes out its oldest messages for a body over 50 bytes.",
            "“strict” refuses a body over 100 bytes.",
        ]
    )
    expect(page.locator(".notice.good")).to_have_count(0)
    amqp.publish("a", bytes(100))
    expect(explain(console, topic="a")).to_contain_text("It would be refused")
