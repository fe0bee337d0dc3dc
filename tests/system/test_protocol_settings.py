"""The settings of logins, AMQP, STOMP and MQTT's packets, away from their defaults."""

import pytest
from amqp_clients import Client, Wire, channel_error, connect
from mqtt_clients import V5, V311, Kind
from pika import spec
from stomp_clients import Closed


def test_what_amqp_clients_are_offered(idle_broker):
    idle_broker.start(
        "heartbeat = 7\nframe_max = 1MiB\nchannel_max = 0\n"
        "auth_mechanisms.1 = AMQPLAIN\nauth_mechanisms.2 = PLAIN\ncluster_name = shop\n"
    )
    with Wire() as wire:
        start = wire.start()
        assert start.mechanisms == b"AMQPLAIN PLAIN"
        assert start.server_properties["cluster_name"] == "shop"
        login = spec.Connection.StartOk({}, "PLAIN", b"\0guest\0guest")
        tune = wire.call(login, 0)
        assert (tune.heartbeat, tune.frame_max, tune.channel_max) == (7, 1 << 20, 65535)


def test_max_message_size_holds_on_every_protocol(idle_broker, stomp, mqtt):
    idle_broker.start("max_message_size = 1000")
    with Client() as client:
        queue = client.queue()
        client.send(queue, "." * 1000)
        with channel_error(406, "message size"):
            client.send(queue, "." * 1001)
    sender = stomp()
    sender.send("/topic/t", "." * 1000)
    sender.transmit("SEND", body="." * 1001, destination="/topic/t")
    assert "1000 bytes" in sender.error().text
    device = mqtt()
    device.publish("t", "." * 1001)
    device.assert_thrown_out(0x95)


def test_a_message_above_the_usual_size_outlives_a_crash(idle_broker, amqp):
    idle_broker.start("max_message_size = 536870912")
    body = bytes(range(256)) * (70 << 10)
    with Client() as client:
        client.ch.queue_declare("q", durable=True)
        client.publish("", "q", body, delivery_mode=2)
    idle_broker.restart("kill")
    assert amqp.get("q")[2] == body


def test_default_queue_type(idle_broker, amqp):
    idle_broker.start("default_queue_type = quorum")
    queue = amqp.queue()
    for kind, code in [("quorum", 200), ("classic", 406)]:
        arguments = {"x-queue-type": kind}
        assert amqp.declare_code(queue, durable=True, arguments=arguments) == code


def test_default_permissions(idle_broker, amqp):
    idle_broker.start("default_permissions.configure = ^own-")
    codes = [amqp.declare_code(name, durable=True) for name in ("own-1", "other")]
    assert codes == [200, 403]


def test_the_anonymous_user(idle_broker, stomp, mqtt):
    keys = ["default_user", "default_pass", "anonymous_login_user"]
    idle_broker.start(
        "".join(f"{it} = ops\n" for it in [*keys, "anonymous_login_pass"])
    )
    stomp(login=None, passcode=None).send("/topic/t", user_id="ops")
    mqtt(username=None, password=None).ping()


def test_stomps_default_login_and_vhost(idle_broker, stomp):
    idle_broker.start(
        "default_user = ops\ndefault_pass = pw\ndefault_vhost = shop\n"
        "stomp.default_user = ops\nstomp.default_pass = pw\nstomp.default_vhost = shop\n"
    )
    stomp(login=None, passcode=None, host=None).send("/queue/q", user_id="ops")
    with connect("ops", "pw", "shop") as connection:
        assert connection.channel().basic_get("q")[0]


def test_stomps_topic_exchange(idle_broker, stomp, amqp):
    idle_broker.start("stomp.default_topic_exchange = events")
    usual, chosen = (
        amqp.queue("a.b"),
        amqp.queue("a.b", amqp.exchange("topic", "events")),
    )
    client = stomp()
    client.subscribe("/topic/a.*")
    client.subscribe("/exchange/amq.topic/c")
    client.send("/topic/a.b")
    assert client.message()["destination"] == "/topic/a.b"
    assert (amqp.depth(usual), amqp.depth(chosen)) == (0, 1)
    amqp.publish("c")
    assert client.message()["destination"] == "/exchange/amq.topic/c"


def test_a_nack_that_does_not_requeue(idle_broker, stomp):
    idle_broker.start("stomp.default_nack_requeue = false")
    client = stomp()
    client.subscribe("/queue/q", ack="client-individual", prefetch_count=1)
    for body in ("first", "second"):
        client.send("/queue/q", body)
    client.nack(client.message(), requeue="true")
    again = client.message()
    client.nack(again)
    assert (again.text, client.message().text) == ("first", "second")


def test_implicit_connect(idle_broker, stomp):
    idle_broker.start("stomp.implicit_connect = true")
    reader, writer, body = stomp(), stomp.raw(), "." * 10_000
    reader.subscribe("/topic/t")
    writer.write("\nSE")
    writer.write(f"ND\ndestination:/topic/t\nreceipt:r\n\n{body}\0")
    assert writer.frame().command == "RECEIPT"
    assert reader.message().text == body


def test_implicit_connect_still_needs_a_user(idle_broker, stomp):
    idle_broker.start("stomp.implicit_connect = true\nstomp.default_pass = wrong")
    writer = stomp.raw()
    writer.transmit("SEND", destination="/topic/t", receipt="r")
    assert [it["message"] for it in writer.until_closed()] == ["Bad CONNECT"]


def test_hiding_the_server(idle_broker, stomp):
    idle_broker.start("stomp.hide_server_info = true")
    assert set(stomp().connected.headers) == {"session", "heart-beat", "version"}


def test_stomps_frame_sizes(idle_broker, stomp):
    idle_broker.start(
        "stomp.max_frame_size = 100\nstomp.max_frame_size_unauthenticated = 10"
    )
    client, stranger = stomp(), stomp.raw()
    client.send("/topic/t", "." * 100)
    client.transmit("SEND", body="." * 101, destination="/topic/t")
    assert "100 bytes" in client.error().text
    stranger.transmit("CONNECT", body="." * 11)
    assert "10 bytes" in stranger.error().text


def test_mqtts_packet_sizes(idle_broker, mqtt):
    idle_broker.start(
        "mqtt.max_packet_size_unauthenticated = 100\n"
        "mqtt.max_packet_size_authenticated = 200\n"
    )
    with pytest.raises(Closed):
        mqtt.raw(V311).connect("c" * 100)
    client = mqtt()
    assert client.connack.props["maximum_packet_size"] == 200
    client.publish("t", "." * 150, 1)
    client.publish("t", "." * 200)
    client.assert_thrown_out(0x95)


@pytest.mark.parametrize("maximum", [0, 100])
def test_topic_aliases(idle_broker, mqtt, maximum):
    idle_broker.start(f"mqtt.topic_alias_maximum = {maximum}")
    reader, client = mqtt.subscriber("#"), mqtt()
    assert client.connack.props["topic_alias_maximum"] == maximum
    if maximum:
        for topic, alias in [("a", maximum), ("b", 1), ("", maximum)]:
            client.publish(topic, topic_alias=alias)
        assert [reader.receive().topic for _ in "123"] == ["a", "b", "a"]
    client.publish("t", topic_alias=maximum + 1)
    client.assert_thrown_out(0x94)


@pytest.mark.parametrize(
    ("version", "ack", "suback"), [(V5, 0x87, 0x87), (V311, 0, 0x80)]
)
def test_a_refused_client_may_stay_connected(idle_broker, mqtt, version, ack, suback):
    idle_broker.start(
        "mqtt.disconnect_on_unauthorized = false\n"
        "default_permissions.write = ^$\ndefault_permissions.read = ^$\n"
    )
    client = mqtt(version)
    client.publish("t")
    assert [client.publish("t", qos=qos).reason for qos in (1, 2)] == [ack, ack]
    assert client.subscribe_all([("t", 1)]) == [suback]
    client.ping()
    client.publish("#")
    assert all(it.kind == Kind.DISCONNECT for it in client.until_closed())


def test_a_refused_unsubscribe_never_passes_for_done(idle_broker, mqtt, api):
    idle_broker.start("mqtt.disconnect_on_unauthorized = false\n")
    old, new = mqtt.subscriber("t", 1, V311), mqtt.subscriber("t", 1, V5)
    api.grant("/", "guest", write="^$")
    assert new.unsubscribe("t") == [0x87]
    with pytest.raises(Closed):
        old.unsubscribe("t")
