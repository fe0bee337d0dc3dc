"""What a restart keeps and what it drops, whether the broker stopped or was killed."""

import pytest
from amqp_clients import QUORUM, Client, bodies
from mqtt_clients import RETAIN_AS_PUBLISHED, V311, Will

pytestmark = pytest.mark.parametrize("how", ["stop", "kill"])


def test_definitions(broker, how):
    channel = Client().ch
    channel.exchange_declare("outer", "topic")
    channel.exchange_declare("inner", "headers", durable=True, internal=True)
    channel.exchange_bind("inner", "outer", "a.#")
    for name in ("kept", "deleted", "unbound"):
        channel.queue_declare(name, durable=True)
        channel.queue_bind(name, "inner", "", {"kind": 1})
    channel.queue_declare("transient")
    channel.queue_declare("exclusive", durable=True, exclusive=True)
    channel.queue_delete("deleted")
    channel.queue_unbind("unbound", "inner", "", {"kind": 1})
    broker.restart(how)
    with Client() as c:
        for kind in (1, 2):
            c.publish("outer", "a.b", str(kind), headers={"kind": kind})
        assert (bodies(c.drain("kept")), c.depth("unbound")) == (["1"], 0)
        assert not any(map(c.has_queue, ["deleted", "transient", "exclusive"]))


def test_messages(broker, how):
    c = Client()
    classic, quorum, purged = c.queue(), c.queue(QUORUM), c.queue()
    for queue in (classic, quorum, purged):
        c.send(queue, "acked", "held", "waiting", delivery_mode=2)
        c.send(queue, "transient")
    c.ch.queue_purge(purged)
    acker = c.channel()
    for queue in (classic, quorum):
        acker.basic_ack(c.get(queue, False, acker).method.delivery_tag)
        c.get(queue, auto_ack=False)
    acker.close()
    broker.restart(how)
    with Client() as c:
        left = [(it.body, it.method.redelivered) for it in c.drain(classic)]
        assert left == [(b"held", True), (b"waiting", how == "kill")]
        assert bodies(c.drain(quorum)) == ["held", "waiting", "transient"]
        assert c.depth(purged) == 0


def test_a_backlog_longer_than_memory_holds(broker, stomp, how):
    sender, padding = stomp(), "." * 20_000
    for number in range(1500):
        persistent = "true" if number % 3 else None
        body = f"{number}{padding}"
        sender.transmit("SEND", body=body, destination="q", persistent=persistent)
    sender.send("q", "last", persistent="true")
    with Client() as c:
        inbox = c.consume("q", prefetch=500).wait(500)
        assert [int(it.rstrip(".")) for it in bodies(inbox)] == list(range(500))
        inbox.cancel()
        inbox.ack(499, multiple=True)
        inbox.channel.close()
    broker.restart(how)
    expected = [f"{number}{padding}" for number in range(500, 1500) if number % 3]
    with Client() as c:
        inbox = c.consume("q", auto_ack=True).exactly(len(expected) + 1)
    assert bodies(inbox) == [*expected, "last"]


def test_mqtt_session_with_its_options_and_packet_ids(broker, mqtt, how):
    client, publisher = mqtt.lasting(), mqtt()
    client.subscribe("a.b/+", 1, RETAIN_AS_PUBLISHED, subscription_ids=7)
    for payload in ("done", "open"):
        publisher.publish("a.b/c", payload, 1)
    client.receive()
    unacknowledged = client.receive(ack=False)
    client.disconnect()
    publisher.publish("a.b/c", "queued", 1)
    broker.restart(how)
    mqtt().retain("a.b/d", "later")
    client = mqtt.lasting(client_id=client.client_id)
    assert client.connack.session_present
    resent, queued, later = (client.receive() for _ in range(3))
    assert (resent.payload, resent.id, resent.dup) == (b"open", unacknowledged.id, True)
    assert (queued.payload, queued.props) == (b"queued", {"subscription_ids": [7]})
    assert (later.payload, later.retain) == (b"later", True)


def test_retained_messages(broker, mqtt, how):
    publisher = mqtt()
    publisher.retain("r/kept", "old")
    publisher.retain("r/kept", "new", user=[("k", "1"), ("k", "2")])
    publisher.retain("r/cleared", "value")
    publisher.retain("r/cleared", "")
    broker.restart(how)
    (message,) = mqtt.subscriber("r/#", 1).drain(at_least=1)
    assert (message.topic, message.payload, message.retain) == ("r/kept", b"new", True)
    assert message.props == {"user": [("k", "1"), ("k", "2")]}


def test_wills_are_published_once_and_withdrawn_ones_never(broker, mqtt, how):
    watcher = mqtt.lasting()
    watcher.subscribe("wills", 1)
    watcher.disconnect()
    mqtt(V311, will=Will("wills", b"polite", qos=1)).disconnect()
    mqtt(V311, will=Will("wills", b"at once", qos=1))
    mqtt.lasting(will=Will("wills", b"delayed", qos=1, props={"will_delay": 1}))
    broker.restart(how)
    watcher = mqtt.lasting(client_id=watcher.client_id)
    assert watcher.payloads(2) == ["at once", "delayed"]
    watcher.ping()
    watcher.disconnect()
    broker.restart("stop")
    assert mqtt.lasting(client_id=watcher.client_id).drain() == []


def test_shared_subscription_lasts_as_long_as_a_member_does(broker, mqtt, how):
    member = mqtt.lasting()
    member.subscribe("$share/kept/jobs", 1)
    member.disconnect()
    mqtt.subscriber("$share/gone/jobs", 1)
    mqtt().publish("jobs", "work", 1)
    broker.restart(how)
    assert mqtt.lasting(client_id=member.client_id).payloads(1) == ["work"]
    with Client() as c:
        assert c.has_queue("mqtt-subscription-kept/jobs:shared")
        assert not c.has_queue("mqtt-subscription-gone/jobs:shared")
