"""What a subscription is sent: under which topic and options, in which order, and for how long."""

import pytest
from mqtt_clients import NO_LOCAL, RETAIN_AS_PUBLISHED, V5, V311, Kind
from stomp_clients import eventually

pytestmark = pytest.mark.usefixtures("broker")


@pytest.mark.parametrize("group", ["", "$share/g/"])
@pytest.mark.parametrize("qos", [0, 1])
def test_a_topic_matches_the_filter_that_brought_it(mqtt, amqp, group, qos):
    for topic_filter, key, headers, topics in [
        ("v1.2/+", "v1.2.x", {}, ["v1.2/x"]),
        ("star/*", "star.x", {}, []),
        ("star/*", "star.*", {}, ["star/*"]),
        ("one/+", "one.a/b", {}, ["one/a_b"]),
        ("copy/+", "original", {"CC": ["copy.x"]}, ["copy/x"]),
    ]:
        client = mqtt.subscriber(group + topic_filter, qos)
        amqp.publish(key, headers=headers, delivery_mode=2)
        assert [it.topic for it in client.drain(at_least=len(topics))] == topics
        client.disconnect()


def test_a_message_is_sent_again_under_the_same_topic(broker, mqtt, amqp):
    client = mqtt.lasting()
    client.subscribe("v1.2/+", 1)
    amqp.publish("v1.2.x", delivery_mode=2)
    client.receive(ack=False)
    client.disconnect()
    amqp.close()
    broker.restart("stop")
    message = mqtt.lasting(client_id=client.client_id).receive()
    assert (message.topic, message.dup) == ("v1.2/x", True)


def test_no_local_lends_nothing_to_another_subscription(mqtt):
    client = mqtt()
    client.subscribe("a/#", 2, NO_LOCAL | RETAIN_AS_PUBLISHED, subscription_ids=1)
    client.subscribe("a/+", 1, subscription_ids=2)
    for publisher, expected in (client, (1, False, [2])), (mqtt(), (2, True, [1, 2])):
        publisher.publish("a/b", "x", 2, retain=True)
        message = client.receive()
        ids = sorted(message.props["subscription_ids"])
        assert (message.qos, message.retain, ids) == expected


def numbers(messages):
    return [int(it.payload) for it in messages]


@pytest.mark.parametrize("restarts", [False, True])
def test_lowering_the_qos_keeps_the_order(broker, mqtt, restarts):
    client, publisher = mqtt.lasting(receive_maximum=1), mqtt()
    client.subscribe("t", 1)
    for number in range(10):
        if number == 5:
            client.subscribe("t", 0)
        publisher.publish("t", number, 1)
    if restarts:
        client.disconnect()
        broker.restart("stop")
        client = mqtt.lasting(client_id=client.client_id)
    messages = client.drain(at_least=10)
    assert numbers(messages) == list(range(10))
    assert [it.qos for it in messages] == [1] * 5 + [0] * 5


def test_raising_the_qos_keeps_the_order(broker, mqtt, amqp):
    """The backlog is more than a socket holds, so most of it waits when the QoS changes."""
    broker.stop()
    broker.start("mqtt.mailbox_soft_limit = 0")
    client, publisher, count = mqtt.lasting(), mqtt(), 400
    client.subscribe("t", 0)
    client.disconnect()
    for number in range(count):
        publisher.publish("t", f"{number:<65536}", 1)
    client = mqtt.lasting(client_id=client.client_id)
    client.write(client.subscribe_packet([("t", 1)]))
    queue = f"mqtt-subscription-{client.client_id}qos1"
    eventually(lambda: amqp.exists(queue), "the subscription has moved")
    publisher.publish("t", count, 1)
    assert numbers(client.receive() for _ in range(count + 1)) == list(range(count + 1))


@pytest.mark.parametrize("qos", [1, 2])
def test_more_than_the_receive_maximum_is_a_disconnect(broker, mqtt, qos):
    assert mqtt().connack.props["receive_maximum"] >= 1024
    broker.stop()
    broker.start("mqtt.receive_maximum = 3")
    client, old = mqtt(), mqtt(V311)
    assert client.connack.props["receive_maximum"] == 3
    for _ in range(10):
        client.publish("t", qos=qos)
    for sender in client, old:
        ids = range(1, 5)
        sender.write(b"".join(sender.publish_packet("t", qos=qos, id=it) for it in ids))
    *answers, last = client.until_closed()
    assert (len(answers), last.kind, last.reason) == (3, Kind.DISCONNECT, 0x93)
    assert [old.next_packet().id for _ in ids] == list(ids)


@pytest.mark.parametrize("version", [V311, V5])
def test_a_session_may_last_for_ever(mqtt, api, version):
    asked = {"session_expiry": 0xFFFFFFFF} if version == V5 else {}
    client = mqtt.lasting(version, **asked)
    assert "session_expiry" not in client.connack.props
    client.disconnect()
    session = api.get("mqtt", "sessions", "/", client.client_id)
    assert (session["expiry_interval"], session["expires_at"]) == (0xFFFFFFFF, None)
