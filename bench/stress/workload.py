"""What the cases of `scale` give a broker to do, in bulk."""

import contextlib
import itertools
import socket
import struct
from collections.abc import Iterable, Iterator

from amqp_clients import BODY as BODY_FRAME
from amqp_clients import Wire, frame, header_frame, method_frame
from mqtt_clients import MQTT_PORT, V311, Kind, Mqtt, connect_packet
from pika.spec import Basic, BasicProperties, Confirm, Queue
from stomp_clients import TcpLink

PATIENCE = 600
BROADCAST_TOPIC = "all/news"
# How many sessions connect side by side, and how many bytes are published before a confirm.
AT_ONCE = 250
BURST_BYTES = 4 << 20
MAX_FRAME_PAYLOAD = 131_064
PERSISTENT = 2

Arguments = dict[str, object]


def encode(
    exchange: str, key: str, body: bytes, headers: Arguments | None = None
) -> bytes:
    """The frames of a persistent message."""
    properties = BasicProperties(headers=headers, delivery_mode=PERSISTENT)
    frames: list[bytes] = [
        method_frame(1, Basic.Publish(exchange=exchange, routing_key=key)),
        header_frame(1, len(body), b"".join(properties.encode())),
    ]
    for start in range(0, len(body), MAX_FRAME_PAYLOAD):
        frames.append(frame(BODY_FRAME, 1, body[start : start + MAX_FRAME_PAYLOAD]))
    return b"".join(frames)


class Amqp:
    """A connection whose messages are confirmed."""

    def __init__(self) -> None:
        self.wire = Wire().open()
        self.wire.sock.settimeout(PATIENCE)
        self.wire.call(Confirm.Select())
        self._published = 0

    def close(self) -> None:
        self.wire.sock.close()

    def declare(
        self, queues: list[str], arguments: Arguments | None = None, exchange: str = ""
    ) -> None:
        """Declares durable queues, and binds them to `exchange` if there is one."""
        for queue in queues:
            self.wire.cast(
                Queue.Declare(
                    queue=queue, durable=True, arguments=arguments, nowait=True
                )
            )
            if exchange:
                self.wire.cast(Queue.Bind(queue=queue, exchange=exchange, nowait=True))
        self.depth(queues[-1])

    def depth(self, queue: str) -> int:
        answer = self.wire.call(Queue.Declare(queue=queue, passive=True))
        return int(answer.message_count)

    def publish(self, messages: Iterable[bytes]) -> None:
        """Returns when all are confirmed."""
        for burst in bursts(messages):
            self.wire.send(*burst)
            self._published += len(burst)
            while (confirm := self.wire.method()).delivery_tag < self._published:
                assert isinstance(confirm, Basic.Ack), confirm

    def fill(self, queue: str, count: int, size: int) -> None:
        self.publish(itertools.repeat(encode("", queue, b"x" * size), count))

    def consume(self, queue: str, prefetch: int = 0, acknowledges: bool = True) -> None:
        self.wire.call(Basic.Qos(prefetch_count=prefetch))
        self.wire.call(Basic.Consume(queue=queue, no_ack=not acknowledges))

    def receive(self, count: int) -> None:
        for _ in range(count):
            assert isinstance(self.wire.method(), Basic.Deliver)
            self.wire.content()

    def acknowledge_all(self) -> None:
        self.wire.cast(Basic.Ack(delivery_tag=0, multiple=True))
        self.wire.call(Basic.Qos())


def amqp() -> contextlib.closing[Amqp]:
    return contextlib.closing(Amqp())


def bursts(messages: Iterable[bytes]) -> Iterator[list[bytes]]:
    burst: list[bytes] = []
    size = 0
    for message in messages:
        burst.append(message)
        size += len(message)
        if size >= BURST_BYTES:
            yield burst
            burst, size = [], 0
    if burst:
        yield burst


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def pass_checkpoints() -> None:
    """Sends enough through a queue to fill several of the journal's segments."""
    with amqp() as publisher, amqp() as consumer:
        publisher.declare(["passing"])
        consumer.consume("passing", acknowledges=False)
        for _ in range(15):
            publisher.fill("passing", 40, 100_000)
            consumer.receive(40)


def mqtt(client_id: str, is_clean: bool = True) -> Mqtt:
    """A client that has sent CONNECT, and has not waited for the answer."""
    client = Mqtt(TcpLink(MQTT_PORT), V311)
    client.write(connect_packet(client_id, V311, clean=is_clean, keep_alive=0))
    return client


def devices(numbers: range) -> list[Mqtt]:
    """Persistent sessions that subscribe to the broadcasts."""
    clients = [mqtt(f"device{number}", is_clean=False) for number in numbers]
    for client in clients:
        client.write(client.subscribe_packet([("all/#", 1)]))
    for client in clients:
        assert client.expect(Kind.SUBACK, timeout=PATIENCE).codes == [1]
    return clients


def drop(client: Mqtt) -> None:
    """Resets the connection, which leaves its port free for the next."""
    at_once = struct.pack("ii", 1, 0)
    client.link.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    client.close()


def offline_devices(count: int) -> None:
    for first in range(0, count, AT_ONCE):
        for client in devices(range(first, min(count, first + AT_ONCE))):
            drop(client)


def broadcast(count: int, size: int) -> None:
    with contextlib.closing(mqtt("broadcaster")) as client:
        for _ in range(count):
            client.write(client.publish_packet(BROADCAST_TOPIC, b"b" * size, qos=1))
            assert client.expect(Kind.PUBACK, timeout=PATIENCE).reason == 0


def check_broadcasts(count: int, size: int) -> None:
    """The first device comes back, and must get them all."""
    with contextlib.closing(mqtt("device0", is_clean=False)) as client:
        for _ in range(count):
            assert client.receive(timeout=PATIENCE).payload == b"b" * size


def retain(topics: Iterable[str], size: int) -> None:
    """The PUBACK for the last message of a burst stands for all of them."""
    body = b"r" * size
    with contextlib.closing(mqtt("retainer")) as client:
        packets = (client.publish_packet(it, body, retain=True) for it in topics)
        for burst in bursts(packets):
            client.write(b"".join(burst) + client.publish_packet("last", qos=1))
            client.expect(Kind.PUBACK, timeout=PATIENCE)
