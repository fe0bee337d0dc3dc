"""Rules of MQTT 3.1.1 and 5 that the conformance suite does not reach."""

import contextlib

import pytest
from mqtt_clients import (
    NO_LOCAL,
    V5,
    V31,
    V311,
    Kind,
    Will,
    connect_packet,
    packet,
    properties,
    string,
    u16,
    varint,
)
from stomp_clients import PONG, eventually

pytestmark = pytest.mark.usefixtures("broker")


def test_a_hundred_thousand_retained_messages_all_arrive(mqtt):
    count, publisher = 100_000, mqtt(V311)
    packets = (
        publisher.publish_packet(f"r/{n}/v", n, retain=True) for n in range(count)
    )
    publisher.write(b"".join(packets))
    publisher.ping()
    client = mqtt.subscriber("r/+/v", 1, V311)
    publisher.publish("r/live/v", "live")
    *retained, last = client.payloads(count + 1)
    assert (sorted(map(int, retained)), last) == (list(range(count)), "live")


@pytest.mark.parametrize("qos", [1, 2])
def test_retained_messages_keep_within_the_window(mqtt, qos):
    publisher = mqtt()
    for number in range(7):
        publisher.retain(f"r/{number}", number, qos)
    client = mqtt.subscriber("r/#", qos, receive_maximum=2)
    first = [client.receive(ack=False) for _ in range(2)]
    client.assert_quiet()
    for message in first:
        client.ack(message)
    assert client.payloads(5) == list("23456")


def test_a_smaller_window_holds_for_what_is_resent(mqtt):
    client, publisher = mqtt.lasting(), mqtt()
    client.subscribe("t", 2)
    for number in range(4):
        publisher.publish("t", number, 1 + number % 2)
    sent = [client.receive(ack=False) for _ in range(4)]
    client.close()
    client = mqtt.lasting(V5, client.client_id, receive_maximum=1)
    for original in sent:
        again = client.receive(ack=False)
        assert (again.id, again.qos, again.dup) == (original.id, original.qos, True)
        client.assert_quiet(0.05)
        client.ack(again)


def test_one_window_covers_own_and_shared_subscriptions(mqtt):
    client, publisher = mqtt.subscriber("own", 1, receive_maximum=2), mqtt()
    client.subscribe("$share/g/shared", 1)
    for topic in ("own", "shared") * 3:
        publisher.publish(topic, topic, 1)
    first = [client.receive(ack=False) for _ in range(2)]
    client.assert_quiet()
    for message in first:
        client.ack(message)
    assert sorted(client.payloads(4)) == ["own", "own", "shared", "shared"]


@pytest.mark.parametrize(("qos", "moves"), [(1, True), (2, False)])
def test_only_qos1_moves_to_another_member_of_a_group(mqtt, qos, moves):
    first = mqtt.lasting()
    first.subscribe("$share/g/t", qos)
    mqtt().publish("t", "job", qos)
    first.receive(ack=False)
    second = mqtt.subscriber("$share/g/t", qos)
    first.disconnect()
    resumed = mqtt.lasting(V5, first.client_id)
    owner, other = (second, resumed) if moves else (resumed, second)
    assert owner.payloads(1) == ["job"]
    other.assert_quiet()


def test_leaving_a_group_does_not_hand_on_what_is_in_flight(mqtt):
    first = mqtt.subscriber("$share/g/t", 1)
    mqtt().publish("t", "job", 1)
    first.receive(ack=False)
    second = mqtt.subscriber("$share/g/t", 1)
    first.unsubscribe("$share/g/t")
    second.assert_quiet()


def test_a_refusing_pubrec_ends_the_flight(mqtt):
    client, publisher = mqtt.subscriber("t", 2, receive_maximum=1), mqtt()
    for payload in ("refused", "next"):
        publisher.publish("t", payload, 2)
    client.answer(Kind.PUBREC, client.receive(ack=False).id, 0x80)
    assert client.next_packet().payload == b"next"


def test_an_unknown_pubrec_gets_a_pubrel_that_says_so(mqtt):
    client = mqtt()
    client.answer(Kind.PUBREC, 9)
    assert client.expect(Kind.PUBREL, 9).reason == 0x92


def test_the_broker_uses_the_aliases_that_a_client_offers(mqtt):
    client = mqtt.subscriber("+", topic_alias_maximum=1)
    for topic in "aba":
        client.publish(topic)
    seen = [client.receive() for _ in range(3)]
    assert [(it.topic, it.props.get("topic_alias")) for it in seen] == [
        ("a", 1),
        ("b", None),
        ("", 1),
    ]


def test_a_packet_too_large_is_refused_by_its_length_and_told_why(mqtt):
    client = mqtt()
    limit = client.connack.props["maximum_packet_size"]
    client.write(b"\x30" + varint(limit) + bytes(500_000))
    (last,) = client.until_closed()
    assert (last.kind, last.reason) == (Kind.DISCONNECT, 0x95)
    assert str(limit) in last.props["reason_string"]


def test_a_reason_string_gives_way_to_the_clients_packet_size(mqtt):
    client = mqtt(maximum_packet_size=20)
    client.publish("a/+")
    assert [(it.reason, it.props) for it in client.until_closed()] == [(0x90, {})]


def test_deleting_a_sessions_queue_disconnects_and_resuming_mends_it(mqtt, amqp):
    client = mqtt.lasting()
    client.subscribe("t", 1)
    amqp.channel.queue_delete(f"mqtt-subscription-{client.client_id}qos1")
    client.assert_thrown_out(0x98)
    client = mqtt.lasting(V5, client.client_id)
    mqtt().publish("t", "again", 1)
    assert client.payloads(1) == ["again"]


def test_a_takeover_that_resumes_cancels_a_delayed_will(mqtt):
    watcher = mqtt.subscriber("wills")
    for payload, clean in ((b"resumed", False), (b"replaced", True)):
        old = mqtt.lasting(will=Will("wills", payload, props={"will_delay": 600}))
        mqtt(V5, old.client_id, clean=clean, session_expiry=300)
    assert watcher.payloads(1) == ["replaced"]


def test_a_long_topic_reaches_amqp_cut_and_whole(mqtt, amqp):
    topic, queue = "long/" + "é" * 200 + "/end", amqp.queue("long.*.end")
    mqtt().publish(topic, qos=1)
    method, props, _ = amqp.get(queue)
    assert method.routing_key == "long." + "é" * 125
    assert props.headers == {"x-mqtt-topic": topic}


def test_a_key_that_is_no_topic_does_not_break_a_subscriber(mqtt, amqp):
    client = mqtt.subscriber("#")
    for key in ("", "c++.#"):
        amqp.publish(key)
    assert [client.receive().topic for _ in range(2)] == ["_", "c__/_"]


def test_a_dotted_filter_hears_other_protocols_by_its_dotted_form(mqtt, amqp):
    client = mqtt.subscriber("v1.2/+")
    amqp.publish("v1.2.x", b"amqp")
    assert client.payloads(1) == ["amqp"]


def test_user_properties_too_large_for_an_amqp_frame_stay_within_mqtt(mqtt, amqp):
    user = [(str(n), "." * 50_000) for n in range(4)] + [("CC", "other")]
    queue, client = amqp.queue("t"), mqtt.subscriber("t")
    mqtt().publish("t", user=user)
    assert client.receive().props == {"user": user}
    assert list(amqp.get(queue)[1].headers) == ["0", "1"]


@pytest.mark.parametrize(("version", "level"), [(V31, 0x83), (V311, 0x84)])
def test_a_bridge_gets_no_echo_and_sees_what_is_retained(mqtt, version, level):
    bridge, hello = mqtt.raw(version), bytearray(connect_packet("bridge", version))
    hello[hello.index(version, 6)] = level
    bridge.write(hello)
    assert bridge.expect(Kind.CONNACK).reason == 0
    bridge.subscribe("#", 1)
    bridge.publish("t", "mine", 1)
    mqtt().retain("t", "theirs")
    message = bridge.receive()
    assert (message.payload, message.retain) == (b"theirs", True)


def publish(**props):
    return packet(Kind.PUBLISH, string("t") + properties(props))


FAULTS = {
    "longer varint than needed": (b"\xc0\x80\x00", 0x81),
    "ping with a body": (packet(Kind.PINGREQ, b"x"), 0x81),
    "pubrel flags": (packet(Kind.PUBREL, u16(1), flags=0), 0x81),
    "puback flags": (packet(Kind.PUBACK, u16(1), flags=1), 0x81),
    "disconnect flags": (packet(Kind.DISCONNECT, flags=2), 0x81),
    "unsubscribe flags": (packet(Kind.UNSUBSCRIBE, u16(1) + b"\0", flags=0), 0x81),
    "misplaced property": (publish(session_expiry=1), 0x81),
    "NUL in a user property": (publish(user=[("k", "\0")]), 0x81),
    "subscription id from a client": (publish(subscription_ids=1), 0x82),
    "puback with a pubrel's reason": (packet(Kind.PUBACK, u16(1) + b"\x92"), 0x82),
    "pubrec with a suback's reason": (packet(Kind.PUBREC, u16(1) + b"\x01"), 0x82),
    "pubrel with a puback's reason": (packet(Kind.PUBREL, u16(1) + b"\x80"), 0x82),
    "pubcomp with a puback's reason": (packet(Kind.PUBCOMP, u16(1) + b"\x10"), 0x82),
    "disconnect with a connack's reason": (packet(Kind.DISCONNECT, b"\x86"), 0x82),
    "payload format 2": (publish(payload_format=2), 0x82),
    "wildcard in response topic": (publish(response_topic="a/#"), 0x82),
    "subscribe to nothing": (packet(Kind.SUBSCRIBE, u16(1) + b"\0"), 0x82),
    "unsubscribe from nothing": (packet(Kind.UNSUBSCRIBE, u16(1) + b"\0"), 0x82),
    "subscribe at QoS 3": (packet(Kind.SUBSCRIBE, b"\0\1\0\0\1a\3"), 0x82),
    "a packet that only servers send": (packet(Kind.PINGRESP), 0x82),
    "auth without a method": (packet(Kind.AUTH), 0x82),
}


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_gets_its_reason_code(mqtt, name):
    data, reason = FAULTS[name]
    client = mqtt()
    client.write(data)
    assert [(it.kind, it.reason) for it in client.until_closed()] == [
        (Kind.DISCONNECT, reason)
    ]


@pytest.mark.parametrize(
    ("version", "options", "answers"),
    [
        (V311, {"username": None}, []),
        (V311, {"extra_flags": 0x08}, []),
        (V311, {"will": Will("t", qos=3)}, []),
        (V311, {"username": b"\xff"}, []),
        (V5, {"maximum_packet_size": 0}, [0x82]),
        (V5, {"auth_data": b"x"}, [0x82]),
        (V5, {"request_problem_information": 2}, [0x82]),
        (V5, {"will": Will("t", props={"topic_alias": 1})}, [0x81]),
        (V5, {"will": Will("")}, [0x90]),
    ],
)
def test_a_faulty_connect_is_refused_and_what_follows_is_ignored(
    mqtt, version, options, answers
):
    watcher, client = mqtt.subscriber("t"), mqtt.raw(version)
    client.write(connect_packet("c", version, **options) + client.publish_packet("t"))
    assert [it.reason for it in client.until_closed()] == answers
    watcher.assert_quiet(0.05)


def test_every_reason_that_an_acknowledgement_has_is_accepted(mqtt):
    client = mqtt()
    for kind in (Kind.PUBACK, Kind.PUBREC):
        for reason in (0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99):
            client.answer(kind, 1, reason)
    for kind in (Kind.PUBREL, Kind.PUBCOMP):
        for reason in (0x00, 0x92):
            client.answer(kind, 1, reason)
    client.ping()


@pytest.mark.parametrize(("version", "reason"), [(V311, 0), (V5, 0x81)])
def test_only_version_5_needs_the_shortest_length_in_connect(mqtt, version, reason):
    client, hello = mqtt.raw(version), connect_packet("c", version)
    client.write(bytes([hello[0], hello[1] | 0x80, 0]) + hello[2:])
    assert client.expect(Kind.CONNACK).reason == reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"password": "wrong"}, 0x86),
        ({"will": Will("a/#")}, 0x90),
        ({"extra_flags": 0x01}, 0x81),
        ({"receive_maximum": 0}, 0x82),
        ({"user": [("k", "v" * 60_000)] * 5}, 0x95),
    ],
)
def test_a_refusal_keeps_within_the_clients_packet_size(mqtt, options, reason):
    refusal = mqtt.raw().connect(maximum_packet_size=20, **options)
    assert (refusal.reason, refusal.props) == (reason, {})


def test_a_wills_message_expiry_counts_from_its_publication(mqtt):
    watcher = mqtt.subscriber("wills")
    props = {"will_delay": 2, "message_expiry": 1}
    mqtt.lasting(will=Will("wills", props=props)).close()
    assert watcher.receive().props == {"message_expiry": 1}


@pytest.mark.parametrize("version", [V311, V5])
def test_qos2_that_a_full_queue_refuses_reaches_nobody_twice(mqtt, amqp, version):
    limit = {"x-max-length": 1, "x-overflow": "reject-publish"}
    amqp.channel.queue_declare("small", durable=True, arguments=limit)
    amqp.channel.queue_bind("small", "amq.topic", "t")
    watcher, publisher = mqtt.subscriber("t", 2), mqtt.lasting(version)
    publisher.write(
        publisher.publish_packet("t", "first", 2, id=1)
        + publisher.publish_packet("t", "second", 2, id=2)
    )
    publisher.ping()
    publisher.close()
    assert amqp.get("small")[2] == b"first"
    publisher = mqtt.lasting(version, publisher.client_id)
    publisher.write(publisher.publish_packet("t", "second", 2, dup=True, id=2))
    assert publisher.expect(Kind.PUBREC, 2).reason == 0
    assert amqp.get("small")[2] == b"second"
    assert [it.payload for it in watcher.drain(at_least=2)] == [b"first", b"second"]


def retain_many(mqtt, count, qos=1, payload=b"v"):
    publisher = mqtt()
    for number in range(count):
        topic = f"r/{number:04}"
        publisher.write(publisher.publish_packet(topic, payload, qos, True, id=1))
    publisher.ping()


def test_subscriptions_take_turns_in_the_window(mqtt):
    client, publisher = mqtt.subscriber("busy", 1, receive_maximum=1), mqtt()
    client.subscribe("$share/g/quiet", 1)
    for topic in ["busy"] * 30 + ["quiet"]:
        publisher.publish(topic, topic, 1)
    assert "quiet" in client.payloads(4)


def test_a_member_that_is_catching_up_keeps_nothing_from_its_group(mqtt):
    retain_many(mqtt, 30)
    publisher = mqtt()
    behind, healthy = mqtt.subscriber("r/#", 1), mqtt.subscriber("$share/g/t", 1)
    behind.subscribe("$share/g/t", 1)
    for number in range(40):
        publisher.publish("t", number, 1)
    assert healthy.payloads(40) == [str(number) for number in range(40)]


def test_unsubscribing_ends_the_retained_messages(mqtt):
    retain_many(mqtt, 30)
    client = mqtt.subscriber("r/#", 1)
    client.unsubscribe("r/#")
    assert len(client.drain(at_least=10)) == 10


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_retained_messages_that_are_owed_outlast_a_restart(broker, mqtt, how):
    retain_many(mqtt, 30)
    client = mqtt.lasting()
    client.subscribe("r/#", 1)
    topics = {client.receive().topic for _ in range(5)}
    client.close()
    broker.restart(how)
    client = mqtt.lasting(V5, client.client_id)
    assert len(topics | {message.topic for message in client.drain(at_least=25)}) == 30
    client.disconnect()
    broker.restart("stop")
    assert mqtt.lasting(V5, client.client_id).drain() == []


def test_a_slow_reader_gets_a_value_for_topics_that_change_meanwhile(mqtt):
    retain_many(mqtt, 1500, 0, bytes(10_000))
    client = mqtt.subscriber("r/#")
    retain_many(mqtt, 1500, 0, bytes(10_001))
    assert len({message.topic for message in client.drain(1, at_least=1500)}) == 1500


def test_no_local_covers_retained_messages(broker, mqtt):
    mqtt(client_id="me").retain("r/mine", "mine")
    mqtt().retain("r/theirs", "theirs")
    broker.restart("kill")
    client = mqtt(client_id="me")
    client.subscribe("r/#", options=NO_LOCAL)
    assert [message.payload for message in client.drain(at_least=1)] == [b"theirs"]


def test_what_was_queued_at_qos2_stays_so_after_unsubscribing(mqtt):
    client, publisher = mqtt.subscriber("t", 2, receive_maximum=1), mqtt()
    for _ in range(3):
        publisher.publish("t", qos=2)
    client.unsubscribe("t")
    assert [client.receive().qos for _ in range(3)] == [2, 2, 2]


def test_releases_are_resent_whatever_the_window(mqtt):
    client = mqtt.lasting()
    client.subscribe("t", 2)
    for _ in range(3):
        mqtt().publish("t", qos=2)
        client.answer(Kind.PUBREC, client.receive(ack=False).id)
        client.expect(Kind.PUBREL)
    client.close()
    client = mqtt.lasting(V5, client.client_id, receive_maximum=1)
    assert [client.next_packet().kind for _ in range(3)] == [Kind.PUBREL] * 3


def test_the_last_words_of_a_client_that_is_behind_are_heard(mqtt):
    watcher, publisher = mqtt.subscriber("last/#"), mqtt()
    for _ in range(5):
        client = mqtt.subscriber("flood", will=Will("last/will"))
        publisher.write(publisher.publish_packet("flood", bytes(50_000)) * 200)
        goodbye = client.publish_packet("last/word", "bye") + packet(Kind.DISCONNECT)
        client.write(goodbye)
        client.close()
        assert watcher.payloads(1) == ["bye"]
    watcher.assert_quiet()


def test_a_long_run_of_aliased_publications_is_taken_whole(mqtt):
    topic = "t" * 60_000
    client, publisher = mqtt.subscriber(topic, 1), mqtt()
    publisher.publish(topic, "first", 1, topic_alias=1)
    aliased = [publisher.publish_packet("", n, 1, topic_alias=1) for n in range(100)]
    publisher.write(b"".join(aliased))
    assert client.payloads(101) == ["first", *map(str, range(100))]


def test_a_filter_with_too_many_levels_is_refused_with_the_cause(mqtt):
    client = mqtt.subscriber("/" * 255)
    assert client.subscribe_all([("/" * 256, 0)]) == [0x83]
    assert "256 levels" in client.expect(Kind.DISCONNECT).props["reason_string"]


def test_a_reply_too_large_for_the_client_ends_the_connection(mqtt):
    assert mqtt.raw().connect(maximum_packet_size=12).reason == 0x95
    client = mqtt(maximum_packet_size=64)
    client.write(client.subscribe_packet([(str(n), 0) for n in range(70)]))
    assert [it.reason for it in client.until_closed()] == [0x95]


def test_websocket_pongs_are_no_keep_alive(mqtt):
    client = mqtt(web=True, keep_alive=1)

    def is_dropped():
        client.link.write(b"", PONG)
        with contextlib.suppress(TimeoutError):
            return client.next_packet(0.2).reason == 0x8D

    eventually(is_dropped, "the keep-alive runs out")


@pytest.mark.parametrize("web", [False, True], ids=["tcp", "websocket"])
def test_long_and_short_payloads_reach_a_slow_reader_whole_and_in_order(mqtt, web):
    subscriber, publisher = mqtt.subscriber("mixed", 1, web=web), mqtt()
    sizes = [1, 16_383, 16_384, 70_000, 0, 300_000, 20_000, 20_000] * 30
    payloads = [bytes([number]) * size for number, size in enumerate(sizes)]
    for payload in payloads:
        publisher.publish("mixed", payload, qos=1)
    assert [subscriber.receive().payload for _ in payloads] == payloads


def test_a_publisher_with_more_topics_than_it_has_routes_reaches_the_right_ones(mqtt):
    sides = {side: mqtt.subscriber(f"{side}/+") for side in ("left", "right")}
    publisher, count = mqtt(), 7000
    names = [f"{side}/{n}" for n in range(count) for side in (*sides, "nobody")]
    publisher.write(b"".join(publisher.publish_packet(name) for name in names))
    for side, subscriber in sides.items():
        for number in range(count):
            assert subscriber.receive().topic == f"{side}/{number}"
