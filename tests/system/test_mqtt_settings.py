"""Each MQTT setting, away from its default."""

import re

import pytest
from amqp_clients import Client
from mqtt_clients import V5, V311, Kind
from stomp_clients import eventually

TUTORIAL = """\
mqtt.listeners.tcp.default = 1883
mqtt.allow_anonymous       = false
mqtt.vhost                 = /
mqtt.exchange              = amq.topic
mqtt.subscription_ttl      = 86400000  # 24 hours
mqtt.prefetch              = 10
"""


def test_the_block_that_tutorials_give_forbids_anonymous_logins(idle_broker, mqtt):
    idle_broker.start(TUTORIAL)
    assert mqtt.raw(V311).connect(username=None, password=None).reason == 4
    refusal = mqtt.raw(V5).connect(username=None, password=None)
    assert refusal.reason == 0x86
    assert "mqtt.allow_anonymous" in refusal.props["reason_string"]
    assert mqtt.raw().connect().reason == 0


def test_vhost(idle_broker, mqtt):
    idle_broker.start("default_vhost = sensors\nmqtt.vhost = sensors\n")
    with Client(vhost="sensors") as c:
        queue = c.bound("amq.topic", "a.b")
        mqtt().publish("a/b", "here", 1)
        assert c.get(queue).body == b"here"
    assert mqtt.raw().connect(username="/:guest").reason == 0x86


def test_exchange(idle_broker, mqtt, amqp):
    idle_broker.start("mqtt.exchange = devices\n")
    client = mqtt.subscriber("down")
    usual, chosen = amqp.queue("up"), amqp.queue("up", "devices")
    client.publish("up", qos=1)
    assert (amqp.depth(usual), amqp.depth(chosen)) == (0, 1)
    amqp.publish("down", b"wrong")
    amqp.publish("down", b"right", "devices")
    assert client.payloads(1) == ["right"]


@pytest.mark.parametrize(("prefetch", "in_flight"), [(3, 3), (25, 25), (0, 30)])
def test_prefetch(idle_broker, mqtt, prefetch, in_flight):
    idle_broker.start(f"mqtt.prefetch = {prefetch}\n")
    client, publisher = mqtt.subscriber("t", 1, V311), mqtt()
    for number in range(30):
        publisher.publish("t", number, 1)
    for _ in range(in_flight):
        client.receive(ack=False)
    client.assert_quiet()


@pytest.mark.parametrize(
    "line",
    ["mqtt.max_session_expiry_interval_seconds = 1", "mqtt.subscription_ttl = 1000"],
)
def test_session_expiry_is_capped(idle_broker, mqtt, amqp, line):
    idle_broker.start(line)
    old, new = mqtt.lasting(V311), mqtt.lasting(V5)
    assert new.connack.props["session_expiry"] == 1
    for client in (old, new):
        client.subscribe("t", 1)
        queue = f"mqtt-subscription-{client.client_id}qos1"
        client.disconnect()
        assert amqp.exists(queue)
        eventually(lambda queue=queue: not amqp.exists(queue), "the session expires")
        assert not mqtt.lasting(V311, client.client_id).connack.session_present


def test_keep_alive_is_capped(idle_broker, mqtt):
    idle_broker.start("mqtt.max_keep_alive_seconds = 1\n")
    assert "server_keep_alive" not in mqtt(keep_alive=1).connack.props
    assert mqtt.raw(V311).connect(keep_alive=60).reason == 2
    for client in [mqtt(keep_alive=asked) for asked in (0, 60)]:
        assert client.connack.props["server_keep_alive"] == 1
        assert client.expect(Kind.DISCONNECT).reason == 0x8D


FLOOD, PAYLOAD = 3000, b"." * 10_000  # far more than a socket's buffers hold


def flood(mqtt):
    """Publishes to a subscriber that does not read, and to one that keeps up."""
    stalled, reading = mqtt.subscriber("t"), mqtt.subscriber("t")
    publisher = mqtt()
    for _ in range(FLOOD // 50):
        publisher.write(publisher.publish_packet("t", PAYLOAD) * 50)
        assert [reading.receive().payload for _ in range(50)] == [PAYLOAD] * 50
    return stalled


def test_a_stalled_subscriber_loses_only_its_own_messages_counted(idle_broker, mqtt):
    idle_broker.start("mqtt.mailbox_soft_limit = 20\n")
    stalled = flood(mqtt)
    received = len(stalled.drain(1, at_least=21))
    assert 20 < received < FLOOD
    stalled.disconnect()
    idle_broker.stop()
    line = rf"slow_subscriber.* count=(\d+) .*{stalled.client_id}"
    assert sum(map(int, re.findall(line, idle_broker.log))) == FLOOD - received


def test_without_a_mailbox_limit_nothing_is_dropped(idle_broker, mqtt):
    idle_broker.start("mqtt.mailbox_soft_limit = 0\n")
    assert len(flood(mqtt).payloads(FLOOD)) == FLOOD


def test_the_last_topic_alias_is_not_followed_by_alias_0(idle_broker, mqtt):
    most = 0xFFFF
    idle_broker.start(
        f"mqtt.topic_alias_maximum = {most}\nmqtt.mailbox_soft_limit = 0\n"
    )
    client = mqtt.subscriber("+", topic_alias_maximum=most)
    for first in range(0, most + 1, 1024):
        topics = range(first, first + 1024)
        client.write(b"".join(map(client.publish_packet, topics)))
        aliases = [client.receive().props.get("topic_alias") for _ in topics]
    assert aliases[-2:] == [most, None]


def test_no_packet_size_is_offered_that_mqtt_cannot_have(idle_broker, mqtt):
    idle_broker.start("max_message_size = 512MiB\n")
    assert mqtt().connack.props["maximum_packet_size"] == 5 + 268_435_455
