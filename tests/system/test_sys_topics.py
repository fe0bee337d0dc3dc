"""The figures under $SYS."""

from mosquitto_site import SECURED
from mqtt_clients import RETAINED_NEVER

EACH_SECOND = "mqtt.sys_interval = 1\n"


def figures(client, **wanted):
    """Reads until the figures have the values that are `wanted`, and returns all."""
    seen = {}
    while not seen.items() >= wanted.items():
        message = client.receive()
        name = message.topic.removeprefix("$SYS/broker/").replace("/", "_")
        seen[name.replace(" ", "_")] = message.payload.decode()
    return seen


def test_it_has_every_topic_that_mosquitto_has(site):
    topics = {}
    for which in "mosquitto", "ferrymq":
        site.start(SECURED + "sys_interval 1\n", which)
        client = site.subscriber("admin", "$SYS/#", 0)
        topics[which] = seen = []
        while seen.count("$SYS/broker/uptime") < 3:
            seen.append(client.receive().topic)
        site.stop()
    assert len(set(topics["mosquitto"])) > 40
    assert set(topics["mosquitto"]) <= set(topics["ferrymq"])


def test_a_subscriber_gets_all_at_once_and_then_what_changes(idle_broker, mqtt):
    idle_broker.start(EACH_SECOND)
    client = mqtt()
    client.subscribe_all([("$SYS/broker/version", 1), ("$SYS/+/uptime", 0)])
    messages = [client.receive() for _ in range(4)]
    kinds = sorted((it.topic.split("/")[-1], it.retain) for it in messages)
    assert kinds == [
        ("uptime", False),
        ("uptime", False),
        ("uptime", True),
        ("version", True),
    ]

    client.unsubscribe("$SYS/+/uptime")
    client.drain()
    client.subscribe("$SYS/broker/+", options=RETAINED_NEVER)
    first = client.receive()
    assert (first.topic, first.retain) == ("$SYS/broker/uptime", False)


def test_the_figures_are_those_of_the_subscribers_virtual_host(idle_broker, mqtt, api):
    idle_broker.start(EACH_SECOND)
    other = api.vhost()
    api.grant(other, "guest")
    stranger = mqtt(username=f"{other}:guest")
    stranger.subscribe("#")
    stranger.retain("theirs", "x" * 100_000)

    away = mqtt.lasting()
    away.subscribe("a", 1)
    away.subscribe("$share/group/b", 1)
    away.disconnect()
    watcher = mqtt.subscriber("$SYS/#")
    reader = mqtt.subscriber("a")
    reader.retain("a", "12345")
    figures(
        watcher,
        clients_connected="2",
        clients_disconnected="1",
        clients_total="3",
        subscriptions_count="3",
        shared_subscriptions_count="1",
        retained_messages_count="1",
        store_messages_count="2",
        store_messages_bytes="10",
        publish_messages_received="1",
        publish_messages_sent="1",
        publish_bytes_received="5",
        publish_bytes_sent="5",
    )
    assert 0 < int(mqtt.subscriber("$SYS/+/bytes/received").payloads(1)[0]) < 10_000


def test_drops_at_a_limit_are_counted(site):
    site.start(SECURED + "max_queued_messages 2\nsys_interval 1\n")
    away = site.lasting("admin", "away")
    away.subscribe("a", 2)
    away.disconnect()
    for qos in 2, 2, 1, 2, 0:
        site.client("admin").publish("a", str(qos), qos)
    figures(site.subscriber("admin", "$SYS/#"), publish_messages_dropped="3")
    assert "discarded messages (maxlen)" in site.ferrymq.log
    site.ferrymq.kill()

    # A start with no limit takes the limit away.
    site.start()
    site.client("admin").publish("a", "more", 1)
    assert site.lasting("admin", "away").payloads(3) == ["2", "2", "more"]


def test_it_reaches_no_other_filter_and_no_other_protocol(
    idle_broker, mqtt, amqp, stomp
):
    idle_broker.start(EACH_SECOND)
    queues = [amqp.queue(key) for key in ("#", "$SYS.#")]
    wildcards = mqtt()
    wildcards.subscribe_all([("#", 0), ("+/broker/#", 0)])
    state = "$SYS/broker/connection/edge/state"
    mqtt(client_id="edge").retain(state, "1")
    assert figures(
        mqtt.subscriber("$SYS/#"), connection_edge_state="1", clients_expired="0"
    )

    browser = stomp()
    browser.subscribe("/topic/$SYS.#", {"x-retained": "true"})
    browser.assert_quiet()
    wildcards.assert_quiet()
    assert [amqp.depth(it) for it in queues] == [0, 0]


def test_topic_permissions_hold(broker, mqtt, api):
    user = api.user()
    api.grant("/", user)
    rights = {
        "exchange": "amq.topic",
        "write": "",
        "read": r"^\$SYS\.broker\.(?!clients)",
    }
    api.put("topic-permissions", "/", user, **rights)
    client = mqtt.subscriber("$SYS/broker/#", username=user, password="secret")
    topics = [it.topic for it in client.drain(at_least=1)]
    assert "$SYS/broker/uptime" in topics and not any("clients" in it for it in topics)


def test_no_protocol_writes_it(broker, mqtt, stomp, api):
    client = mqtt()
    client.write(client.publish_packet("$SYS/broker/uptime", "0"))
    client.assert_thrown_out(0x87)
    browser = stomp()
    browser.transmit("SEND", destination="/topic/$SYS.broker.uptime")
    assert "only the broker writes" in browser.error().text


def test_with_no_interval_there_are_no_figures(idle_broker, mqtt):
    idle_broker.start("mqtt.sys_interval = 0\n")
    mqtt.subscriber("$SYS/#").assert_quiet()
