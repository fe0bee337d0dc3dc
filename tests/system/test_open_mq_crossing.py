"""Open MQ's clients share queues and topics with every other protocol."""

import base64
import json
import struct
import time
from pathlib import Path

import pytest
from jms_client import (
    CORRELATION_ID,
    DELIVERY_TIME,
    DESTINATION,
    REPLY_TO,
    REPLY_TO_CLASS,
    TYPE,
    Kind,
    Packet,
    place,
)

NUMBERS = {"b": 1, "s": 2, "i": 3, "l": 4, "f": 1.5, "d": 2.5}
RAW = base64.b64encode(b"\0\1\2\xff").decode()
pytestmark = pytest.mark.usefixtures("broker")


def recorded_body(kind):
    """As the Java client serialized it."""
    recording = Path(__file__).parents[1] / "samples/openmq/message-types.txt"
    lines = recording.read_text().splitlines()
    packets = (Packet.decode(base64.b64decode(line.split()[3])) for line in lines)
    return next(it.body for it in packets if it.kind == kind)


def test_a_jms_message_reaches_amqp_with_its_headers_and_typed_properties(jms, amqp):
    properties = {
        "ok": True,
        "tiny": (2, -3),
        "count": (4, 7),
        "big": 1 << 40,
        "s": "é",
    }
    items = {CORRELATION_ID: b"c1", TYPE: b"order", REPLY_TO: b"replies"}
    jms().send(
        "orders", "héllo".encode(), properties=properties, items=items, priority=7
    )
    _, got, body = amqp.get("orders")
    assert (body.decode(), got.content_type) == ("héllo", "text/plain")
    assert got.headers == {"ok": True, "tiny": -3, "count": 7, "big": 1 << 40, "s": "é"}
    assert (got.correlation_id, got.type, got.reply_to) == ("c1", "order", "replies")
    assert (got.priority, got.delivery_mode, got.message_id[:3]) == (7, 2, "ID:")


def test_a_long_correlation_id_and_type_reach_selectors_and_amqp(jms, amqp):
    client, long = jms(), "c" * 300
    selector = f"JMSCorrelationID = '{long}' AND JMSType = '{long}'"
    consumer = client.consume("replies", JMQSelector=selector)
    items = {CORRELATION_ID: long.encode(), TYPE: long.encode()}
    for queue in ("replies", "orders"):
        client.send(queue, b"m", items=items)
    message = client.message(consumer)
    assert (message.items[CORRELATION_ID], message.properties) == (long.encode(), {})
    headers = amqp.get("orders")[1].headers
    assert headers == {"x-correlation-id": long, "x-jms-type": long}


def test_an_amqp_message_reaches_jms_and_its_selector(jms, amqp):
    client, queue = jms(), amqp.queue(name="in-box")
    consumer = client.consume("mq.any.in-box", JMQSelector="n > 1 AND JMSType = 't'")
    for n in (1, 2):
        headers = {"n": n, "flag": False, "nested": {"a": 1}}
        amqp.publish(queue, b"x", "", headers=headers, type="t", reply_to="amq.gen-1")
    message = client.message(consumer)
    assert message.properties == {"n": (4, 2), "flag": (1, False)}
    assert message.items[DESTINATION] == b"mq.any.in-box"
    assert message.items[REPLY_TO] == b"mq.any.amq.gen-1"
    assert message.items[REPLY_TO_CLASS].endswith(b"BasicQueue")
    assert amqp.depth(queue) == 1


@pytest.mark.parametrize(
    ("content_type", "body", "kind"),
    [
        (None, b"21.5", Kind.TEXT),
        (None, b"\x00\x01", Kind.BYTES),
        ("application/json; charset=utf-8", b"{}", Kind.TEXT),
        ("application/octet-stream", b"abc", Kind.BYTES),
        ("text/plain", b"\xff", Kind.BYTES),
    ],
)
def test_a_foreign_body_is_text_or_bytes(jms, amqp, content_type, body, kind):
    client = jms()
    consumer = client.consume("topic:a.b")
    amqp.publish("a.b", body, content_type=content_type)
    message = client.message(consumer)
    assert (message.kind, message.body) == (kind, body)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            Kind.MAP,
            NUMBERS | {"z": True, "c": "x", "t": "text", "raw": RAW, "nil": None},
        ),
        (Kind.STREAM, [True, 7, 8, 9, "text", RAW, None]),
    ],
)
def test_a_map_or_a_stream_is_json_to_others_and_itself_to_jms(
    jms, amqp, mq, kind, expected
):
    client, browser, queue = jms(), mq.json(), amqp.queue("t")
    consumer = client.consume("topic:t")
    browser.subscribe("/topic/t")
    client.send("topic:t", recorded_body(kind), kind)
    _, properties, body = amqp.get(queue)
    assert (properties.content_type, json.loads(body)) == ("application/json", expected)
    assert json.loads(browser.message().raw["body"]["text"]) == expected
    assert client.message(consumer).body == recorded_body(kind)


@pytest.mark.parametrize("kind", [Kind.OBJECT, Kind.MAP])
def test_an_object_stays_opaque_even_in_a_map(jms, amqp, kind):
    serialized = b"\xac\xed\x00\x05sr\x00\x04Evil" + bytes(8) + b"\x02\x00\x00xp"
    jms().send("q", serialized, kind)
    _, properties, body = amqp.get("q")
    assert body == serialized
    assert properties.content_type == "application/x-java-serialized-object"


def test_a_sensor_reaches_wildcard_subscribers_and_hears_from_jms(jms, mq, mqtt):
    client, browser, sensor = jms(), mq.stomp(), mqtt()
    consumer = client.consume("topic:sensor>")
    browser.subscribe("/topic/sensor.*.temperature")
    sensor.subscribe("command/#")
    sensor.publish("sensor/b1/temperature", "21.5", 1)
    assert client.message(consumer).items[DESTINATION] == b"sensor.b1.temperature"
    assert browser.message().headers["destination"] == "/topic/sensor.b1.temperature"
    client.send("topic:command.b1", b"off")
    message = sensor.receive()
    assert (message.topic, message.payload) == ("command/b1", b"off")


def test_a_jms_queue_delivers_by_priority_and_amqp_declares_it_plainly(jms, amqp):
    client = jms()
    for priority in (1, 9, 4):
        client.send("work", b"%d" % priority, priority=priority)
    assert amqp.declare_code("work", durable=True) == 200
    assert [amqp.get("work")[2] for _ in range(3)] == [b"9", b"4", b"1"]


def test_an_amqp_service_answers_to_a_temporary_queue(jms, amqp):
    client, replies = jms(), "temporary_destination://queue/127.0.0.1/1/1"
    client.request(Kind.CREATE_DESTINATION, **place(replies))
    consumer = client.consume(replies)
    client.send("service", b"?", items={REPLY_TO: replies.encode()})
    amqp.publish(amqp.get("service")[1].reply_to, b"!", "")
    assert client.message(consumer).body == b"!"
    client.request(Kind.GOODBYE)
    assert not amqp.exists(replies)


def test_a_delay_holds_for_other_protocols(jms, amqp):
    due = int(time.time() * 1000) + 300
    jms().send("later", b"x", items={DELIVERY_TIME: struct.pack(">q", due)})
    amqp.get("later")
    assert time.time() * 1000 >= due
