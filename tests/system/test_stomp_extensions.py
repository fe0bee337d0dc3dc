"""STOMP where FerryMQ offers more than RabbitMQ, or must match it byte for byte."""

import http.client
import socket
import subprocess
import time

import pytest
from mqtt_clients import WEB_MQTT_PORT
from stomp_clients import (
    BINARY,
    HOST,
    STOMP_PORT,
    TEXT,
    WAIT,
    WEB_STOMP_PORT,
    encode,
)

pytestmark = pytest.mark.usefixtures("broker")


def test_message_headers_come_in_rabbitmqs_order(stomp):
    client = stomp()
    client.subscribe("/topic/a", id=1, ack="client")
    sent = {
        "content-type": "t",
        "content-encoding": "e",
        "persistent": "true",
        "priority": "3",
        "correlation-id": "c",
        "reply-to": "/queue/r",
        "expiration": "60000",
        "amqp-message-id": "m",
        "timestamp": "5",
        "type": "ty",
        "user-id": "guest",
        "app-id": "ap",
        "zz": "1",
        "aa": "2",
    }
    client.send("/topic/a", "body", sent)
    id = f"T_1@@{client.connected['session']}@@1"
    assert client.message().lines == [
        "subscription:1",
        "destination:/topic/a",
        f"message-id:{id}",
        "redelivered:false",
        f"ack:{id}",
        *(f"{name}:{value}" for name, value in reversed(sent.items())),
        "content-length:4",
    ]


def test_an_error_names_its_receipt_and_leaves_the_connection_open(stomp):
    client = stomp()
    client.transmit("SEND", destination="/queue/a/b", receipt="r")
    error = client.error()
    assert error.text == "'/a/b' is not a valid queue destination\n"
    assert error["receipt-id"] == "r"
    client.send("/queue/a")


def test_netcat_gets_its_receipt_after_it_has_stopped_writing(amqp):
    typed = (
        "CONNECT\n\n\0\nSEND\ndestination:/queue/q\npersistent:true\nreceipt:1\n\nhi\0"
    )
    netcat = ["nc", "-N", HOST, str(STOMP_PORT)]
    answer = subprocess.check_output(netcat, input=typed, text=True, timeout=WAIT)
    assert answer.endswith("RECEIPT\nreceipt-id:1\n\n\0\n")
    assert amqp.get("q")[2] == b"hi"


@pytest.mark.parametrize(
    ("version", "line"),
    [
        ("1.0", "a\\cb:1:2\\n3\r4\\5\ufffd"),
        ("1.1", "a\\cb:1\\c2\\n3\r4\\\\5\ufffd"),
        ("1.2", "a\\cb:1\\c2\\n3\\r4\\\\5\ufffd"),
    ],
)
def test_no_header_can_break_a_frame_in_any_version(stomp, amqp, version, line):
    client = stomp(version)
    client.subscribe("/topic/t")
    amqp.publish("t", b"x", headers={"a:b": "1:2\n3\r4\\5\0", "content-length": "0"})
    raw = client.link.read(time.monotonic() + WAIT).decode()
    assert raw.endswith(f"redelivered:false\n{line}\ncontent-length:1\n\nx\0\n")


def test_a_cumulative_ack_stays_within_its_subscription(stomp, amqp):
    client = stomp()
    for name in ("one", "two"):
        client.subscribe(f"/queue/{name}", ack="client")
        client.send(f"/queue/{name}", name)
    client.ack(client.messages(2)[1])
    client.disconnect()
    assert (amqp.depth("one"), amqp.depth("two")) == (1, 0)


def test_unsubscribing_requeues_and_an_old_ack_settles_nothing_new(stomp, amqp):
    client = stomp()
    client.send("/queue/q", "work")
    client.subscribe("/queue/q", id="s", ack="client")
    old = client.message()
    client.request("UNSUBSCRIBE", id="s")
    client.subscribe("/queue/q", id="s", ack="client")
    assert client.message()["redelivered"] == "true"
    client.ack(old)
    client.disconnect()
    assert amqp.depth("q") == 1


def test_a_transactions_ack_outlasts_unsubscribing(stomp, amqp):
    client = stomp()
    client.subscribe("/queue/q", id="s", ack="client")
    client.send("/queue/q")
    client.request("BEGIN", transaction="t")
    client.ack(client.message(), transaction="t")
    client.request("UNSUBSCRIBE", id="s")
    client.request("COMMIT", transaction="t")
    assert amqp.depth("q") == 0


def test_a_transaction_that_a_queue_has_no_room_for_does_nothing(stomp, amqp):
    amqp.queue(name="q", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    client = stomp()
    client.transmit("BEGIN", transaction="t")
    for _ in range(2):
        client.transmit("SEND", destination="/amq/queue/q", transaction="t")
    client.transmit("COMMIT", transaction="t")
    assert client.error()["message"] == "precondition_failed"
    assert amqp.depth("q") == 0


def test_a_sends_receipt_waits_for_the_commit(stomp):
    client = stomp()
    client.transmit("BEGIN", transaction="t")
    client.transmit("SEND", destination="/queue/q", transaction="t", receipt="send")
    client.send("/queue/q")
    client.transmit("COMMIT", transaction="t", receipt="commit")
    assert [client.frame()["receipt-id"] for _ in range(2)] == ["send", "commit"]


def test_a_send_may_leave_out_the_exchange_prefix(stomp, amqp):
    queue, client = amqp.queue("k", amqp.exchange("direct", "Shop")), stomp()
    client.send("/Shop/k", "order")
    assert amqp.get(queue)[2] == b"order"
    client.transmit("SEND", destination="/Absent/k")
    assert client.error()["message"] == "Unknown destination"


def test_a_subscribed_temp_queue_gets_the_replies(stomp):
    server, caller = stomp(), stomp()
    server.subscribe("/queue/q")
    caller.send("/queue/q", reply_to="/temp-queue/r")
    caller.subscribe("/temp-queue/r", id="mine")
    caller.send("/queue/q", reply_to="/temp-queue/r")
    for request in server.messages(2):
        server.send(request["reply-to"])
    assert [(it["subscription"], it["destination"]) for it in caller.messages(2)] == [
        ("mine", "/temp-queue/r")
    ] * 2
    caller.request("UNSUBSCRIBE", id="mine")
    caller.subscribe("/temp-queue/r")
    caller.send("/temp-queue/r", "anew")
    assert caller.message().text == "anew"


def test_slashes_hear_an_mqtt_topic_and_are_given_back(stomp, mqtt):
    slashes, dots = stomp(), stomp()
    slashes.subscribe("/topic/sensor/*/temperature")
    dots.subscribe("/topic/sensor.#")
    mqtt().publish("sensor/building1/temperature", "21.5")
    assert slashes.message()["destination"] == "/topic/sensor/building1/temperature"
    assert dots.message()["destination"] == "/topic/sensor.building1.temperature"


def test_a_dashboard_gets_what_any_protocol_retained(stomp, mqtt, amqp):
    mqtt().retain("room/a/t", "mqtt")
    stomp().send("/topic/room/b/t", "stomp", x_retain="true")
    amqp.publish("room.c.t", b"amqp", headers={"x-retain": True})
    amqp.publish("room.d.t", b"cleared", headers={"x-retain": "true"})
    stomp().send("/topic/room.d.t", "", x_retain="true")
    dashboard = stomp()
    dashboard.subscribe("/topic/room.*.t", x_retained="true", ack="client")
    amqp.publish("room.e.t", b"live")
    messages = dashboard.messages(4)
    assert [(it.text, it.headers.get("x-retained")) for it in messages] == [
        ("mqtt", "true"),
        ("stomp", "true"),
        ("amqp", "true"),
        ("live", None),
    ]
    assert len({it["message-id"] for it in messages}) == 4
    dashboard.ack(messages[0])
    assert mqtt.subscriber("room/#").payloads(3) == ["mqtt", "stomp", "amqp"]


def test_only_a_body_that_is_not_utf8_goes_in_a_binary_message(stomp, amqp):
    client = stomp(web=True)
    client.subscribe("/topic/t")
    for body, opcode in ((b"\xff\x00", BINARY), ("é".encode(), TEXT)):
        amqp.publish("t", body)
        assert (client.message().body, client.link.messages[-1][0]) == (body, opcode)


def test_a_pong_counts_as_a_heart_beat(stomp):
    """Reading makes the link answer pings, as a browser does for a hidden tab."""
    hidden, gone = (stomp(web=True, heart_beat="1000,0") for _ in range(2))
    hidden.assert_quiet(3.5)
    hidden.send("/topic/t")
    assert ["heart-beats" in it.text for it in gone.until_closed()] == [True]


@pytest.mark.parametrize("port", [WEB_STOMP_PORT, WEB_MQTT_PORT], ids=["stomp", "mqtt"])
@pytest.mark.parametrize(
    ("path", "status"), [("/ws", 426), ("/other", 404), ("/stomp/info?t=1", 404)]
)
def test_a_plain_get_is_pointed_to_the_websocket(port, path, status):
    connection = http.client.HTTPConnection(HOST, port, timeout=WAIT)
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == status
    assert b"over WebSocket, at the path /ws" in response.read()
    connection.close()


def test_an_oversized_frame_is_refused_by_its_length_and_told_why(stomp):
    client = stomp()
    headers = {"destination": "/queue/q", "content-length": 2**24 + 1}
    client.write(encode("SEND", headers, bytes(500_000)))
    assert [it.text for it in client.until_closed()] == [
        "A body may have 16777216 bytes.\n"
    ]


@pytest.mark.slow
def test_a_client_that_never_logs_in_is_dropped():
    with socket.create_connection((HOST, STOMP_PORT), 2 * WAIT) as silent:
        assert b"No CONNECT frame came in time" in silent.recv(1000)


def test_no_header_poses_as_a_property_or_as_the_brokers_word(stomp, mqtt):
    client = stomp()
    client.subscribe("/topic/t")
    forged = ["user-id", "ack", "x-retained", "content-type"]
    user = [(name, "forged") for name in [*forged, "type"]]
    mqtt().publish("t", content_type="text/plain", user=user)
    lines = client.message().lines
    assert [line for line in lines if line.endswith("forged")] == ["type:forged"]
    assert "content-type:text/plain" in lines


def test_a_subscription_id_has_a_limit(stomp):
    client = stomp()
    client.transmit("SUBSCRIBE", destination="/topic/t", id="i" * 256)
    assert "255 bytes" in client.error().text


def test_a_retained_key_that_is_no_mqtt_topic_is_found(stomp):
    client = stomp()
    client.send("/topic/lang.c++", "kept", x_retain="true")
    client.subscribe("/topic/lang.c++", x_retained="true")
    assert client.message().text == "kept"


def test_an_upgrade_with_a_bad_key_is_refused():
    connection = http.client.HTTPConnection(HOST, WEB_STOMP_PORT, timeout=WAIT)
    headers = {"Upgrade": "websocket", "Connection": "Upgrade"}
    headers |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "short"}
    connection.request("GET", "/ws", headers=headers)
    assert connection.getresponse().status == 400
    connection.close()


@pytest.mark.parametrize("padded", [{"login": " guest"}, {"host": " /"}])
@pytest.mark.parametrize(
    ("version", "answer"), [("1.0", "CONNECTED"), ("1.1", "ERROR"), ("1.2", "ERROR")]
)
def test_only_version_1_0_trims_the_headers_of_connect(stomp, padded, version, answer):
    assert stomp.raw().login(version, **padded).command == answer


@pytest.mark.parametrize(
    ("name", "repeat"),
    [("priority", "high"), ("timestamp", "noon"), ("type", "long" * 64)],
    ids=["priority", "timestamp", "type"],
)
def test_the_repeat_of_a_header_need_not_be_usable(stomp, name, repeat):
    client = stomp()
    client.subscribe("/topic/t")
    headers = [("destination", "/topic/t"), (name, 1), (name, repeat)]
    client.write(encode("SEND", headers))
    assert client.message()[name] == "1"
