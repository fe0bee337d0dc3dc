"""Whatever the broker drops is counted by its reason, and logged with its place."""

import re
import time

import pytest
import requests
from amqp_clients import HOST, QUORUM, STREAM, Client, Wire, channel_error, eventually
from api_client import METRICS_PORT
from data_folders import with_checksums
from mqtt_clients import V311
from pika.spec import Basic

FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}
CENTURY_MS = 100 * 366 * 86_400_000


@pytest.fixture
def client(broker):
    with Client() as client:
        yield client


def discarded():
    """The reasons that have been counted."""
    text = requests.get(f"http://{HOST}:{METRICS_PORT}/metrics", timeout=10).text
    series = re.findall(r'ferrymq_messages_discarded_total{reason="(\w+)"} (\d+)', text)
    assert series
    return {reason: int(count) for reason, count in series if count != "0"}


def lines(broker, reason):
    return [
        it for it in broker.log.splitlines() if f"discarded messages ({reason})" in it
    ]


def dead_letters_to(key):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": key}


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("expired", {"x-message-ttl": 0}),
        ("maxlen", {"x-max-length": 0}),
        ("queue_expired", {"x-expires": 500}),
        (
            "dead_letter_exchange_missing",
            {"x-message-ttl": 0, "x-dead-letter-exchange": "typo"},
        ),
        ("dead_letter_unroutable", {"x-message-ttl": 0, **dead_letters_to("typo")}),
        ("dead_letter_cycle", {"x-message-ttl": 0, **dead_letters_to("q")}),
    ],
)
def test_a_queue_names_what_it_drops(broker, client, reason, arguments):
    client.ch.queue_declare("q", durable=True, arguments=arguments)
    client.send("q", "m")
    (line,) = eventually(lambda: lines(broker, reason))
    assert "count=1" in line
    assert "queue 'q' in vhost '/'" in line
    assert discarded() == {reason: 1}


def test_rejections_limits_and_retention(client):
    rejecting = client.queue()
    limited = client.queue({**QUORUM, "x-delivery-limit": 0})
    overflowing = client.queue(
        {"x-max-length": 0, **dead_letters_to(client.queue(FULL))}
    )
    stream = client.queue({**STREAM, "x-max-length-bytes": 1})
    for queue in (rejecting, limited, overflowing, stream, stream):
        client.send(queue, "m")
    client.reject(rejecting)
    client.reject(limited, requeue=True)
    client.channel().basic_publish("", client.queue(FULL), "unconfirmed")
    reasons = [
        "rejected",
        "delivery_limit",
        "dead_letter_refused",
        "retention",
        "refused",
    ]
    eventually(lambda: discarded() == dict.fromkeys(reasons, 1))


def test_a_queue_that_goes_with_its_consumer_or_owner(broker, client):
    auto_delete = client.queue(auto_delete=True)
    client.send(auto_delete, *"abc", delivery_mode=2)
    with Wire() as wire:
        wire.open().call(Basic.Consume(queue=auto_delete))
    (line,) = eventually(lambda: lines(broker, "queue_abandoned"))
    assert f"queue '{auto_delete}'" in line
    with Client() as owner:
        owner.send(owner.queue(exclusive=True), "m")
    eventually(lambda: discarded() == {"queue_abandoned": 4})


def test_only_a_message_that_vanishes_is_unroutable(broker, client, stomp, mqtt, jms):
    assert not client.routes("", "returned")
    mqtt().publish("no/subscriber", "m", qos=1)
    stomp().send("/queue/made-by-stomp", "m")
    jms().send("made_by_jms", b"m")
    client.publish("amq.direct", "typo")
    (line,) = eventually(lambda: lines(broker, "unroutable"))
    assert "exchange 'amq.direct' in vhost '/'" in line
    assert discarded() == {"unroutable": 1}


def test_a_forbidden_topic_that_does_not_disconnect(idle_broker, api, mqtt):
    idle_broker.start("mqtt.disconnect_on_unauthorized = false")
    rule = {"exchange": "amq.topic", "read": "", "write": ""}
    api.put("topic-permissions", "/", "guest", **rule)
    device = mqtt(V311)
    for qos in range(3):
        device.publish("t", "m", qos)
    assert discarded() == {"forbidden": 3}
    (line, *_) = eventually(lambda: lines(idle_broker, "forbidden"))
    assert "user 'guest'" in line


def test_an_ended_session_counts_what_was_queued_and_in_flight(broker, mqtt):
    device = mqtt.lasting(receive_maximum=1, session_expiry=1)
    device.subscribe("t", 1)
    for payload in "abc":
        mqtt().publish("t", payload, qos=1)
    device.receive(ack=False)
    device.close()
    eventually(lambda: discarded() == {"session_expired": 3})


def test_a_delayed_message_whose_queue_has_gone(client):
    queue = client.queue()
    client.send(queue, "m", headers={"x-delivery-time": time.time_ns() // 10**6 + 1000})
    client.ch.queue_delete(queue)
    eventually(lambda: discarded() == {"delayed_unroutable": 1})


def test_the_log_is_bounded_and_leaves_out_none(broker, client):
    for queue in [client.queue({"x-max-length": 0}) for _ in range(50)]:
        client.send(queue, *"abc")
    broker.stop()
    counts = [int(re.search(r"count=(\d+)", it)[1]) for it in lines(broker, "maxlen")]
    assert sum(counts) == 150
    assert len(counts) <= 2 * 33


def test_a_common_reason_does_not_hide_the_place_of_a_rare_one(broker, client):
    for queue in [client.queue({"x-max-length": 0}) for _ in range(40)]:
        client.send(queue, "m")
    client.publish("amq.direct", "typo")
    (line,) = eventually(lambda: lines(broker, "unroutable"))
    assert "exchange 'amq.direct'" in line


def test_a_name_cannot_forge_a_line(broker, client):
    client.ch.queue_declare("q\x1b[2J", arguments={"x-max-length": 0})
    client.send("q\x1b[2J", "m")
    (line,) = eventually(lambda: lines(broker, "maxlen"))
    assert "\x1b" not in line


def test_a_cut_tail_is_reported(broker, client):
    client.send(client.queue(), "the last one", delivery_mode=2)
    broker.kill()
    journal = max(broker.data.glob("*.journal"))
    journal.write_bytes(
        journal.read_bytes().replace(b"the last one", b"the last\0\0\0\0")
    )
    broker.start()
    (line,) = eventually(lambda: lines(broker, "cut_tail"))
    assert journal.name in line
    assert discarded() == {"cut_tail": 1}


def test_a_record_that_is_no_message_is_logged_and_marked(broker, client):
    queue = client.queue()
    client.send(queue, "the body", delivery_mode=2)
    broker.stop()
    journal = max(broker.data.glob("*.journal"))
    stored = journal.read_bytes()
    # The length of the extension comes last before the routing key.
    key = stored.rindex(queue.encode(), 0, stored.index(b"the body"))
    journal.write_bytes(with_checksums(stored[: key - 4] + b"\xff" * 4 + stored[key:]))
    broker.start()
    with Client() as reader:
        message = reader.get(queue)
    assert message.props.headers == {"x-damaged": True}
    assert message.body.endswith(b"the body")
    eventually(lambda: re.search(f"read damaged messages.*{queue}", broker.log))


def test_dead_letters_that_wait_are_shown_and_follow_a_mended_policy(
    broker, client, api
):
    def dead_letter_to(exchange):
        definition = {
            "dead-letter-exchange": exchange,
            "dead-letter-strategy": "at-least-once",
        }
        api.put("policies", "/", "p", pattern="^q$", definition=definition)

    client.ch.queue_declare("q", durable=True, arguments=QUORUM)
    dead_letter_to("typo")
    client.send("q", "kept")
    client.reject("q")
    eventually(lambda: "dead letters wait for a route" in broker.log)
    assert api.get("queues", "/", "q")["messages_dlx"] == 1
    target = client.bound("amq.fanout")
    dead_letter_to("amq.fanout")
    assert client.get(target).body == b"kept"
    assert discarded() == {}


def test_a_delay_of_over_a_century_is_refused(client):
    exchange = client.exchange(
        "x-delayed-message", arguments={"x-delayed-type": "fanout"}
    )
    client.publish(exchange, "", headers={"x-delay": CENTURY_MS // 2})
    client.publish("amq.topic", "", headers={"x-delay": CENTURY_MS})
    with channel_error(406, "x-delay", "century"):
        client.publish(exchange, "", headers={"x-delay": CENTURY_MS})


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_sizes_are_exact_after_a_restart(broker, client, api, how):
    limited = {"x-max-length-bytes": 505, "x-overflow": "reject-publish"}
    for name, arguments in (("plain", {}), ("limited", limited)):
        client.ch.queue_declare(name, durable=True, arguments=arguments)
        client.send(name, *["12345"] * 100, delivery_mode=2, headers={"h": "x" * 500})
    broker.restart(how)
    assert [it["message_bytes"] for it in api.get("queues")] == [500, 500]
    path = ("exchanges", "/", "amq.default", "publish")
    message = {"routing_key": "limited", "payload": "12345"}
    assert [api.request("POST", *path, json=message).ok for _ in "ab"] == [True, False]
