"""Each limit of docs/limits.md, on each port: the client is told why in its own protocol."""

import contextlib
import json
import struct
import time
from dataclasses import dataclass

import pytest
from amqp_clients import (
    PROTOCOL_HEADER,
    header_frame,
    method_frame,
    publish_frames,
    sized,
    table,
)
from broker import Broker
from jms_client import DESTINATION, QUEUE, WANTS_REPLY, Kind, Packet, utf
from mqtt_clients import connect_packet, packet, properties, string, varint
from openmq_clients import envelope
from pika import spec
from stomp_clients import (
    BINARY,
    OFFSET,
    TEXT,
    WAIT,
    Closed,
    TcpLink,
    WebSocketLink,
    encode,
    eventually,
)

EXAMPLES = "[rabbitmq_web_stomp_examples,rabbitmq_web_stomp,rabbitmq_web_mqtt,rabbitmq_management,rabbitmq_prometheus,ferrymq_open_mq]."
SETTINGS = """
max_message_size = 2000
max_header_size = 1000
max_header_count = 5
max_nesting.tables = 3
max_nesting.selectors = 3
max_nesting.json = 3
max_nesting.xml = 5
max_consumers_per_connection = 4
max_open_transactions = 2
max_transaction_size = 3000
channel_max = 2
initial_frame_max = 5000
mqtt.max_topic_levels = 3
mqtt.max_subscriptions = 2
ums.max_sessions = 1
management.http.max_body_size = 3000
"""
HUGE = 1 << 27
FLOOD_BYTES = 32 << 20
"""More than a limit, the 1 MiB that is discarded and the buffers of a socket hold together."""


def methods(channel, *each):
    return b"".join(method_frame(channel, it) for it in each)


def publish(headers, body=b"m"):
    return b"".join(publish_frames(1, "q", body, b"\x20\0" + table(headers)))


def nested(levels):
    return b"F" + table({b"a": nested(levels - 1)}) if levels else b"V"


def jms(kind, body=b"", **fields):
    return Packet(kind, body=body, flags=WANTS_REPLY | QUEUE, **fields).encode()


def as_json(command, **fields):
    return json.dumps({"command": command, "headers": {}, **fields}).encode()


def request(line, body="", length=None):
    login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n" * ("/api" in line)
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\n{login}Content-Type: text/xml\r\n"
    return f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode()


def subscribe(*filters):
    return packet(8, b"\0\1\0" + b"".join(string(it) + b"\0" for it in filters))


def mqtt_publish(topic, **props):
    return packet(3, string(topic) + b"\0\1" + properties(props), flags=2)


@dataclass(frozen=True)
class Door:
    prefix: str
    port: int
    hello: bytes
    """All that a client says to be let in."""
    welcome: bytes
    path: str = ""
    opcode: int = BINARY

    def connect(self, stack, is_raw=False):
        if self.path and not is_raw:
            link = WebSocketLink(self.port + OFFSET, ["mqtt"], self.opcode, self.path)
        else:
            link = TcpLink(self.port + OFFSET)
        stack.callback(link.close)
        return link


AMQP_HELLO = (
    PROTOCOL_HEADER
    + methods(0, spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest"))
    + methods(0, spec.Connection.TuneOk(), spec.Connection.Open())
    + methods(1, spec.Channel.Open(), spec.Queue.Declare(queue="q", durable=True))
)
GUEST = {"accept-version": "1.2", "login": "guest", "passcode": "guest"}
MQTT_TALK = connect_packet(""), b"\x22\0\x10"
STOMP_TALK = encode("CONNECT", GUEST), b"CONNECTED"
JMS_LOGIN = jms(Kind.AUTHENTICATE, utf("guest") + utf("Z3Vlc3Q="))
JMS_TALK = jms(Kind.HELLO) + JMS_LOGIN + jms(Kind.GET_LICENSE), b"imq.enable_failover"
JSON_TALK = as_json("CONNECT", headers=GUEST), b"CONNECTED"
DOORS = {
    "amqp": Door("", 5672, AMQP_HELLO, b"\0\x32\0\x0b"),
    "mqtt": Door("mqtt.", 1883, *MQTT_TALK),
    "web-mqtt": Door("web_mqtt.", 15675, *MQTT_TALK, "/ws"),
    "stomp": Door("stomp.", 61613, *STOMP_TALK),
    "web-stomp": Door("web_stomp.", 15674, *STOMP_TALK, "/ws"),
    "jms": Door("imq.jms.", 7676, *JMS_TALK),
    "web-jms": Door("imq.wsjms.", 7670, *JMS_TALK, "/wsjms/mqjms"),
    "mq-stomp": Door("imq.wsjms.", 7670, *STOMP_TALK, "/wsjms/mqstomp"),
    "mq-json": Door("imq.wsjms.", 7670, *JSON_TALK, "/wsjms/mqjsonstomp", TEXT),
    "ums": Door("ums.", 8888, request("OPTIONS /ums/simple"), b" 200 "),
    "management": Door("management.", 15672, request("GET /api/whoami"), b" 200 "),
    "metrics": Door("prometheus.", 15692, request("GET /metrics"), b" 200 "),
    "examples": Door("web_stomp_examples.", 15670, request("GET /"), b" 200 "),
}
MQTT, JMS = "mqtt web-mqtt", "jms web-jms"
OWN_STOMP, STOMP = "stomp web-stomp", "stomp web-stomp mq-stomp"
WEBSOCKET = "web-mqtt web-stomp web-jms mq-stomp mq-json"
HTTP = "ums management metrics examples"
RAW, UPGRADED, LOGGED_IN = range(3)
"""How far a client has come."""


@dataclass
class Case:
    limit: str
    doors: str
    stage: int
    sent: bytes
    told: bytes
    endless: bytes = b""
    """What follows for as long as the broker takes it. With it, the broker has to close."""


def declaring(size, whole):
    """The header alone of a JMS packet."""
    return whole[:8] + struct.pack(">I", size) + whole[12:72]


def stomp_frames(command, count, name, body=b"", **headers):
    return b"".join(encode(command, {name: n, **headers}, body) for n in range(count))


PUBLISH = methods(1, spec.Basic.Publish(routing_key="q"))
SEND, SIX = b"SEND\ndestination:/queue/q\n", {f"h{n}": "v" for n in range(6)}
TO_QUEUE, DEEP = {DESTINATION: b"q"}, "((((a))))"
JMS_SEND = jms(Kind.BYTES, items=TO_QUEUE)
CHUNKED = (
    b"POST /ums/simple HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n",
    (
        b"POST /api/definitions HTTP/1.1\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n"
    ),
)
CHUNK = b"100\r\n" + b" " * 256 + b"\r\n"
# fmt: off
CASES = [
    # A declared length is refused although none of its bytes come.
    Case("frame before login", "amqp", RAW, PROTOCOL_HEADER + b"\1\0\0" + struct.pack(">I", 5001), b"frame_max 5000", b"x"),
    Case("frame before login", MQTT, UPGRADED, b"\x10" + varint(HUGE) + b"\0\4MQTT\5", b"larger than 262144", b"x"),
    Case("frame before login", STOMP, UPGRADED, b"CONNECT\ncontent-length:4097\n\n", b"may have 4096 bytes", b"x"),
    Case("frame before login", JMS, UPGRADED, declaring(HUGE, jms(Kind.HELLO)), b"may have 262144 bytes", b"x"),
    Case("frame", "amqp", LOGGED_IN, b"\3\0\1" + struct.pack(">I", HUGE), b"frame_max 131072", b"x"),
    Case("message", "amqp", LOGGED_IN, PUBLISH + header_frame(1, HUGE), b"max size 2000"),
    Case("message", MQTT, LOGGED_IN, b"\x30" + varint(HUGE), b"larger than 2000", b"x"),
    Case("message", STOMP, LOGGED_IN, SEND + b"content-length:2001\n\n", b"may have 2000 bytes", b"x"),
    Case("message", JMS, LOGGED_IN, declaring(HUGE, JMS_SEND), b"may have 264144 bytes", b"x"),
    Case("body", "ums", RAW, request("POST /ums/simple", length=HUGE), b"may have 67536 bytes", b"x"),
    Case("body", "ums", RAW, request("POST /ums/xml", length=HUGE), b"may have 67536 bytes", b"x"),
    Case("body", "management", RAW, request("POST /api/definitions", length=HUGE), b"may have 3000 bytes", b"x"),
    Case("body", "metrics", RAW, request("GET /metrics", length=HUGE), b" 413 ", b"x"),
    Case("body", "examples", RAW, request("GET /ports.json", length=HUGE), b" 413 ", b"x"),
    # What has no end is cut off.
    Case("line", STOMP, UPGRADED, b"C" * 65536, b"65536 bytes together", b"x"),
    Case("headers", STOMP, LOGGED_IN, SEND + b"a:b\n" * 1000, b"1000 headers", b"a:b\n"),
    Case("endless body", STOMP, LOGGED_IN, SEND + b"\n" + b"x" * 2001, b"may have 2000 bytes", b"x"),
    Case("endless body", "ums", RAW, CHUNKED[0] + CHUNK * 300, b"may have 67536 bytes", CHUNK),
    Case("endless body", "management", RAW, CHUNKED[1] + CHUNK * 20, b"may have 3000 bytes", CHUNK),
    Case("frame before login", "mq-json", UPGRADED, b"[" * 131073, b"may have 131072 bytes", b"["),
    Case("line", f"{HTTP} {WEBSOCKET}", RAW, b"GET /" + b"x" * 200_000, b" 431 ", b"x"),
    Case("header", f"{HTTP} {WEBSOCKET}", RAW, b"GET / HTTP/1.1\r\na: " + b"x" * 200_000, b" 431 ", b"x"),
    Case("headers", f"{HTTP} {WEBSOCKET}", RAW, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 101 + b"\r\n", b" 431 ", b"x"),
    Case("port mapper's line", "jms", RAW, b"1", b"portmapper tcp", b"1"),
    # Counts and depths.
    Case("header count", "amqp", LOGGED_IN, publish({it.encode(): b"V" for it in SIX}), b"may have 5 headers"),
    Case("header count", MQTT, LOGGED_IN, mqtt_publish("t", user=list(SIX.items())), b"may have 5 headers"),
    Case("header count", STOMP, LOGGED_IN, encode("SEND", {"destination": "/queue/q", **SIX}), b"may have 5 headers"),
    Case("header count", JMS, LOGGED_IN, jms(Kind.BYTES, items=TO_QUEUE, properties=SIX), b"may have 5 headers"),
    Case("header count", "mq-json", LOGGED_IN, as_json("SEND", headers={n: "" for n in range(1001)}), b"1000 headers", b" "),
    Case("header size", "amqp", LOGGED_IN, publish({b"a": b"S" + sized(bytes(1000))}), b"may have 1000 bytes"),
    Case("header size", STOMP, LOGGED_IN, SEND + b"a:" + b"x" * 1000 + b"\n\n\0", b"may have 1000 bytes"),
    Case("tables", "amqp", LOGGED_IN, publish({b"a": nested(3)}), b"nested 3 deep"),
    Case("tables at most", "amqp", LOGGED_IN, publish({b"a": nested(64)}), b"nested too deep"),
    Case("selector", "amqp", LOGGED_IN, methods(1, spec.Basic.Consume(queue="q", arguments={"x-selector": DEEP})), b"3 levels of nesting"),
    Case("selector", STOMP, LOGGED_IN, stomp_frames("SUBSCRIBE", 1, "id", destination="/topic/t", selector=DEEP), b"3 levels of nesting"),
    Case("json", "mq-json", LOGGED_IN, as_json("SEND", more=[[[]]]), b"nested 3 deep", b" "),
    Case("json", "management", RAW, request("PUT /api/vhosts/v", '{"a": [[[]]]}'), b"nested 3 deep"),
    Case("xml", "ums", RAW, request("POST /ums/xml", envelope("send", "<a>" * 4)), b"nested 5 deep"),
    Case("topic levels", MQTT, LOGGED_IN, mqtt_publish("a/b/c/d"), b"may have 3 levels"),
    Case("filter levels", MQTT, LOGGED_IN, subscribe("a/b.c/#"), b"\0\x83"),
    Case("subscriptions", MQTT, LOGGED_IN, subscribe("a", "b", "c"), b"\0\0\x83"),
    Case("channels", "amqp", LOGGED_IN, methods(2, spec.Channel.Open()) + methods(3, spec.Channel.Open()), b"channel_max (2)", b"x"),
    Case("consumers", "amqp", LOGGED_IN, methods(1, *[spec.Basic.Consume(queue="q")] * 5), b"may have 4 consumers"),
    Case("consumers", STOMP, LOGGED_IN, b"".join(encode("SUBSCRIBE", {"id": n, "destination": f"/queue/q{n}"}) for n in range(5)), b"may have 4 consumers"),
    Case("transactions", OWN_STOMP, LOGGED_IN, stomp_frames("BEGIN", 3, "transaction"), b"2 open transactions", b"x"),
    Case("transactions", JMS, LOGGED_IN, jms(Kind.BEGIN) * 3, b"2 open transactions"),
    Case("transaction size", "amqp", LOGGED_IN, methods(1, spec.Tx.Select()) + publish({}, bytes(2000)) * 2, b"more than 3000 bytes"),
    Case("sessions", "ums", RAW, request("POST /ums/simple?service=login") * 2, b"1 sids are open"),
]
# fmt: on


def start(broker, settings):
    broker.data.mkdir()
    (broker.data / "enabled_plugins").write_text(EXAMPLES)
    return broker.start(settings)


def hear(link, wanted):
    """Reads until `wanted` has come, or the end. Returns all that came."""
    heard, deadline = b"", time.monotonic() + WAIT
    with contextlib.suppress(Closed):
        while wanted is None or wanted not in heard:
            heard += link.read(deadline)
    return heard


def say(link, data, wanted):
    link.write(data)
    assert wanted in hear(link, wanted)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


class TestOneBroker:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def broker(cls, tmp_path_factory):
        with Broker(tmp_path_factory.mktemp("limits")) as broker:
            yield start(broker, SETTINGS)

    @pytest.mark.parametrize(
        ("case", "door"),
        [
            pytest.param(case, DOORS[name], id=f"{name}: {case.limit}")
            for case in CASES
            for name in case.doors.split()
        ],
    )
    def test_a_refusal_names_its_limit(self, case, door, stack):
        link = door.connect(stack, is_raw=case.stage == RAW)
        if case.stage == LOGGED_IN:
            say(link, door.hello, door.welcome)
        say(link, case.sent, case.told)
        if case.endless:
            flood = case.endless * (65536 // len(case.endless))
            with pytest.raises(ConnectionError):
                for _ in range(FLOOD_BYTES // len(flood)):
                    link.write(flood)

    @pytest.mark.parametrize("name", WEBSOCKET.split())
    def test_a_websocket_frame_that_declares_too_much(self, name, stack):
        link = DOORS[name].connect(stack)
        link.tcp.write(struct.pack("!BBQI", 0x80 | link.opcode, 0xFF, HUGE, 0))
        hear(link, None)
        assert link.close_code == 1009

    def test_a_client_that_reads_only_after_writing_is_told_too(self, stack):
        link = DOORS["management"].connect(stack)
        link.write(request("POST /api/definitions", " " * 900_000))
        assert b" 413 " in hear(link, None)


def test_a_client_past_the_limit_of_connections(idle_broker):
    keys = {f"{it.prefix}max_connections" for it in DOORS.values() if it.prefix}
    start(idle_broker, "".join(f"{key} = 1\n" for key in [*keys, "connection_max"]))

    def is_let_in(door, stack):
        with contextlib.ExitStack() as attempt:
            link = door.connect(attempt)
            link.write(door.hello)
            if door.welcome in hear(link, door.welcome):
                return stack.push(attempt.pop_all())

    for door in DOORS.values():
        with contextlib.ExitStack() as stack:
            # Three doors share a service, which may not have seen the last client go.
            eventually(lambda: is_let_in(door, stack), "there is room")  # noqa: B023
            told = b"service's connection limit (1) is reached"
            say(door.connect(stack), door.hello, told)
    assert "connection limit" in idle_broker.log


def test_a_client_that_is_late_to_log_in(idle_broker, stack):
    prefixes = {it.prefix for it in DOORS.values()} - {"", "web_mqtt.", "web_stomp."}
    keys = ["handshake_timeout", *(f"{it}login_timeout" for it in prefixes)]
    start(idle_broker, "".join(f"{key} = 1500\n" for key in keys))
    waiting = []
    for doors, is_raw, sent, told in [
        ("amqp", True, PROTOCOL_HEADER, b"not opened in time"),
        # MQTT lets a broker say nothing before a CONNECT.
        (MQTT, False, b"\x10", b""),
        (OWN_STOMP, False, b"CON", b"No CONNECT frame came in time"),
        (f"{JMS} mq-stomp mq-json", False, b"", b"silent for too long"),
        (f"{HTTP} {WEBSOCKET}", True, b"GET / HT", b" 408 "),
    ]:
        for name in doors.split():
            waiting.append((name, link := DOORS[name].connect(stack, is_raw), told))
            link.write(sent)
    began = time.monotonic()
    for name, link, told in waiting:
        assert told in hear(link, None), name
    assert time.monotonic() - began < 8, "it was the usual 10 seconds"
