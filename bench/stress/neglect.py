"""A client that never reads, never acknowledges, or never reads its replies.

Each case has a new broker. A publisher floods the client's topic, or the client floods the broker
with requests. Meanwhile a bystander sends itself one message at a time.
"""

import contextlib
import socket
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import usage
from amqp_clients import Wire, method_frame, unique
from api_client import HTTP_PORT
from jms_client import WANTS_REPLY, Jms, Packet
from mqtt_clients import MqttClients
from openmq_clients import JsonStomp as OpenMqJson
from openmq_clients import Stomp as OpenMqStomp
from openmq_clients import UmsSession
from pika.spec import Basic, Queue
from stomp_clients import HOST, StompClients, encode

MAX_GROWTH_MEGABYTES = 100
TOPIC = "flood"
PING = 54

Client = Callable[[], socket.socket]
# Whatever owns a socket has to outlive the function that made it.
owners: list[object] = []


def socket_of(owner: object, found: socket.socket) -> socket.socket:
    owners.append(owner)
    return found


def amqp(acknowledges: bool) -> socket.socket:
    wire = Wire().open()
    queue = wire.call(Queue.Declare(queue=unique(), durable=True)).queue
    wire.call(Queue.Bind(queue=queue, exchange="amq.topic", routing_key=TOPIC))
    wire.call(Basic.Consume(queue=queue, no_ack=not acknowledges))
    return socket_of(wire, wire.sock)


def stomp(acknowledges: bool, web: bool = False) -> socket.socket:
    client = StompClients().web() if web else StompClients().raw()
    client.login()
    client.subscribe(f"/topic/{TOPIC}", ack="client" if acknowledges else "auto")
    return socket_of(client, (client.link.tcp if web else client.link).sock)


def mqtt(acknowledges: bool, web: bool = False) -> socket.socket:
    client = MqttClients().subscriber(TOPIC, int(acknowledges), web=web, keep_alive=0)
    return socket_of(client, (client.link.tcp if web else client.link).sock)


def open_mq_stomp(acknowledges: bool, is_json: bool = False) -> socket.socket:
    client = OpenMqJson() if is_json else OpenMqStomp()
    client.connect()
    client.subscribe(f"/topic/{TOPIC}", {"ack": "client" if acknowledges else "auto"})
    return socket_of(client, client.ws.sock)


def jms(acknowledges: bool) -> socket.socket:
    client = Jms().login().start()
    client.consume(f"topic:{TOPIC}", JMQAckMode=(4, 2 if acknowledges else 32768))
    return socket_of(client, client.socket)


def http() -> socket.socket:
    return socket.create_connection((HOST, HTTP_PORT))


def ums() -> socket.socket:
    """Its first receive subscribes, and it never calls again."""
    UmsSession().receive(TOPIC, 1, domain="topic")
    return http()


SUBSCRIBERS: dict[str, Callable[[bool], socket.socket]] = {
    "AMQP": amqp,
    "STOMP": stomp,
    "Web STOMP": partial(stomp, web=True),
    "MQTT": mqtt,
    "Web MQTT": partial(mqtt, web=True),
    "Open MQ STOMP": open_mq_stomp,
    "Open MQ JSON": partial(open_mq_stomp, is_json=True),
    "JMS": jms,
}
RECEIPTED = encode("SEND", {"destination": "/topic/none", "receipt": "r" * 40})
REQUESTS: dict[str, tuple[Client, bytes]] = {
    "AMQP": (partial(amqp, False), method_frame(1, Basic.Qos())),
    "STOMP": (partial(stomp, False), RECEIPTED),
    "MQTT": (partial(mqtt, False), b"\xc0\x00"),
    # A binary WebSocket message with a mask of zeros.
    "Open MQ STOMP": (
        partial(open_mq_stomp, False),
        bytes([0x82, 0x80 | len(RECEIPTED), 0, 0, 0, 0]) + RECEIPTED,
    ),
    "JMS": (partial(jms, False), Packet(PING, flags=WANTS_REPLY).encode()),
    "HTTP": (http, b"GET /api/whoami HTTP/1.1\r\nHost: h\r\n\r\n"),
}


def publish(total: int, size: int) -> None:
    with StompClients() as clients:
        client = clients()
        headers = {"destination": f"/topic/{TOPIC}", "persistent": "true"}
        count = max(1, 10**6 // size)
        burst = encode("SEND", headers, b"x" * size) * count
        for _ in range(total // (size * count)):
            client.write(burst)
        client.send("/topic/none")


def never_reads(client: Client, total: int, size: int) -> None:
    with client():
        publish(total, size)


def never_acknowledges(client: Client, total: int, size: int) -> None:
    def discard() -> None:
        with contextlib.suppress(OSError):
            while connection.recv(1 << 20):
                pass

    with client() as connection, ThreadPoolExecutor() as pool:
        connection.settimeout(None)
        pool.submit(discard)
        try:
            publish(total, size)
        finally:
            connection.shutdown(socket.SHUT_RDWR)


def never_reads_replies(client: Client, request: bytes, total: int, _: int) -> None:
    """Until the broker has taken nothing for two seconds, or has hung up."""
    burst = request * (10**5 // len(request))
    with client() as connection, contextlib.suppress(TimeoutError, ConnectionError):
        connection.settimeout(2)
        for _ in range(total // len(burst)):
            connection.sendall(burst)


def round_trips(done: threading.Event) -> list[float]:
    times: list[float] = []
    with MqttClients() as clients:
        client = clients.subscriber("bystander")
        while not done.wait(0.002):
            start = time.perf_counter()
            client.publish("bystander", b"x")
            client.receive()
            times.append((time.perf_counter() - start) * 1000)
    return times


def cases() -> dict[str, Callable[[int, int], None]]:
    found: dict[str, Callable[[int, int], None]] = {
        "A subscriber that keeps up": partial(never_acknowledges, partial(amqp, False))
    }
    for name, subscriber in SUBSCRIBERS.items():
        found[f"{name} never reads"] = partial(never_reads, partial(subscriber, False))
        found[f"{name} never acknowledges"] = partial(
            never_acknowledges, partial(subscriber, True)
        )
    found["UMS never reads"] = partial(never_reads, ums)
    for name, (client, request) in REQUESTS.items():
        found[f"{name} never reads replies"] = partial(
            never_reads_replies, client, request
        )
    return found


def run(total: int, size: int, only: str) -> bool:
    """Returns whether memory stayed within bounds."""
    print("| Case | Peak growth, MB | Seconds | Bystander p50, ms | p99, ms |")
    print("|---|---|---|---|---|")
    growths = []
    for name, case in cases().items():
        if only not in name:
            continue
        with usage.running() as broker, ThreadPoolExecutor() as pool:
            before, done = usage.megabytes(broker, "VmRSS"), threading.Event()
            bystander, start = pool.submit(round_trips, done), time.monotonic()
            try:
                case(total, size)
            finally:
                done.set()
            seconds = time.monotonic() - start
            growths.append(usage.megabytes(broker, "VmHWM") - before)
            cuts = statistics.quantiles(bystander.result(), n=100)
        figures = f"{growths[-1]:.0f} | {seconds:.1f} | {cuts[49]:.2f} | {cuts[98]:.1f}"
        print(f"| {name} | {figures} |", flush=True)
    return max(growths) < MAX_GROWTH_MEGABYTES
