"""Clients for the AMQP 0-9-1 tests.

`Client` is pika with clean-up, and `Wire` is a bare socket for when the exact frames matter. Waits
are bounded by `PATIENCE`, except pika's wait for the reply to a method, which only the time limit
of the test ends.
"""

import contextlib
import os
import socket
import struct
import time
import uuid
import warnings
from collections import namedtuple

import pika
import pytest
from pika import spec
from pika.exceptions import (
    AMQPConnectionError,
    AMQPError,
    ChannelClosedByBroker,
    ConnectionClosedByBroker,
    UnroutableError,
)

HOST = "127.0.0.1"
PORT_OFFSET = int(os.environ.get("PORT_OFFSET", "0"))
AMQP_PORT = 5672 + PORT_OFFSET

PATIENCE = 20.0  # seconds allowed for something that must happen
QUIET = 0.15  # seconds spent watching for something that must not

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}

Message = namedtuple("Message", "method props body")
Frame = namedtuple("Frame", "kind channel payload")


def unique(prefix="t"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def eventually(probe, interval=0.03):
    """Returns the first truthy result of `probe`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting; last saw {result!r}"
        time.sleep(interval)
    return result


def bodies(messages):
    return [message.body.decode() for message in messages]


@contextlib.contextmanager
def _closed(kind, code, phrases):
    with pytest.raises(kind) as caught:
        yield
    assert caught.value.reply_code == code, caught.value.reply_text
    for phrase in phrases:
        assert phrase in caught.value.reply_text


def channel_error(code, *phrases):
    """Expects the block to end in channel.close with this code and these bits of text."""
    return _closed(ChannelClosedByBroker, code, phrases)


def connection_error(code, *phrases):
    """Expects the block to end in connection.close with this code and these bits of text."""
    return _closed(ConnectionClosedByBroker, code, phrases)


def sync(channel):
    """A round trip, which brings out the error that an asynchronous method caused."""
    channel.exchange_declare("amq.direct", passive=True)


def await_close(channel):
    """Listens until the broker closes the connection, and lets that exception out."""
    pump(channel, lambda: False)


def connect(user="guest", password="guest", vhost="/", port=AMQP_PORT, **options):
    parameters = pika.ConnectionParameters(
        HOST,
        port,
        vhost,
        pika.PlainCredentials(user, password),
        socket_timeout=PATIENCE,
        stack_timeout=PATIENCE,
        **options,
    )
    with warnings.catch_warnings():
        # Deprecated, but the adapter that existing applications use.
        warnings.simplefilter("ignore", DeprecationWarning)
        return pika.BlockingConnection(parameters)


def refusal(**options):
    """Attempts a connection that must fail, and returns pika's account of why."""
    with pytest.raises(AMQPConnectionError) as caught:
        connect(**options)
    return repr(caught.value)


class Inbox(list):
    """A consumer, and the list of the messages it has been sent."""

    def __init__(self, channel, queue, **options):
        super().__init__()
        self.channel = channel
        self.tag = channel.basic_consume(
            queue, lambda _, *message: self.append(Message(*message)), **options
        )

    def wait(self, count):
        pump(self.channel, lambda: len(self) >= count)
        return self

    def settle(self):
        """Leaves time for deliveries that should not come."""
        sync(self.channel)
        until = time.monotonic() + QUIET
        pump(self.channel, lambda: time.monotonic() >= until)
        return self

    def exactly(self, count):
        assert len(self.wait(count).settle()) == count, bodies(self)
        return self

    def ack(self, index, multiple=False):
        self.channel.basic_ack(self[index].method.delivery_tag, multiple)

    def cancel(self):
        self.channel.basic_cancel(self.tag)


def pump(channel, done):
    """Runs pika's callbacks until `done()`."""

    def step():
        try:
            channel.connection.process_data_events(0.02)
        except ChannelClosedByBroker:
            # pika reports here, a second time, the closing of any other channel.
            if channel.is_closed:
                raise
        return done()

    if not done():
        eventually(step, interval=0)


class Client:
    """A connection whose channel `ch` is in confirm mode. Deletes what it declared on exit."""

    def __init__(self, **options):
        self._options = options
        self._queues = []
        self._exchanges = []
        self.conn = connect(**options)
        self.ch = self.channel()
        self.ch.confirm_delivery()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(AMQPError):
            self.conn.close()
        if self._queues or self._exchanges:
            with contextlib.suppress(AMQPError), connect(**self._options) as conn:
                channel = conn.channel()
                for queue in self._queues:
                    channel.queue_delete(queue)
                for exchange in self._exchanges:
                    channel.exchange_delete(exchange)

    def channel(self, prefetch=None):
        channel = self.conn.channel()
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        return channel

    def queue_name(self):
        self._queues.append(unique("q"))
        return self._queues[-1]

    def exchange_name(self):
        self._exchanges.append(unique("x"))
        return self._exchanges[-1]

    def queue(self, arguments=None, durable=True, **flags):
        name = unique("q") if flags.get("exclusive") else self.queue_name()
        self.ch.queue_declare(name, durable=durable, arguments=arguments, **flags)
        return name

    def exchange(self, kind="direct", **options):
        name = self.exchange_name()
        self.ch.exchange_declare(name, kind, **options)
        return name

    def bound(self, exchange, key="", arguments=None):
        """A new queue with one binding."""
        queue = self.queue()
        self.ch.queue_bind(queue, exchange, key, arguments)
        return queue

    def dead_lettered(self, arguments=None):
        """A new queue, and a second one that receives what dies in the first."""
        graveyard = self.queue()
        route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": graveyard}
        return self.queue({**route, **(arguments or {})}), graveyard

    def publish(self, exchange, key, body="m", mandatory=False, **props):
        """Returns once the broker has confirmed the message."""
        self.ch.basic_publish(
            exchange, key, body, pika.BasicProperties(**props), mandatory
        )

    def send(self, queue, *texts, **props):
        for text in texts:
            self.publish("", queue, text, **props)

    def routes(self, exchange, key):
        """Publishes a message and tells whether any queue was there to take it."""
        try:
            self.publish(exchange, key, mandatory=True)
        except UnroutableError:
            return False
        return True

    def get(self, queue, auto_ack=True, channel=None):
        """Polls with basic.get until there is a message."""

        def attempt():
            message = Message(*(channel or self.ch).basic_get(queue, auto_ack))
            return message if message.method else None

        return eventually(attempt)

    def drain(self, queue):
        """Takes every message that is ready now."""
        messages = []
        while (message := Message(*self.ch.basic_get(queue, True))).method:
            messages.append(message)
        return messages

    def reject(self, queue, requeue=False):
        """Takes the next message, rejects it and returns it."""
        message = self.get(queue, auto_ack=False)
        self.ch.basic_reject(message.method.delivery_tag, requeue)
        return message

    def consume(self, queue, prefetch=None, **options):
        """Starts a consumer on a channel of its own."""
        return Inbox(self.channel(prefetch), queue, **options)

    def depth(self, queue):
        return self.ch.queue_declare(queue, passive=True).method.message_count

    def wait_depth(self, queue, count):
        eventually(lambda: self.depth(queue) == count)

    def has_queue(self, name):
        return self._found(lambda channel: channel.queue_declare(name, passive=True))

    def has_exchange(self, name):
        return self._found(lambda channel: channel.exchange_declare(name, passive=True))

    def _found(self, look):
        channel = self.channel()
        try:
            look(channel)
        except ChannelClosedByBroker as closed:
            if closed.reply_code not in (404, 405):
                raise
            return closed.reply_code == 405
        channel.close()
        return True


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(channel, method):
    payload = struct.pack(">I", method.INDEX) + b"".join(method.encode())
    return frame(METHOD, channel, payload)


def header_frame(channel, size, properties=b"\x00\x00"):
    return frame(HEADER, channel, struct.pack(">HHQ", 60, 0, size) + properties)


def publish_frames(channel, key, body, properties=b"\x00\x00", **fields):
    """The frames of one publication; `properties` is the flag word and what follows it."""
    publish = spec.Basic.Publish(routing_key=key, **fields)
    frames = [
        method_frame(channel, publish),
        header_frame(channel, len(body), properties),
    ]
    return [*frames, frame(BODY, channel, body)] if body else frames


def sized(data):
    return struct.pack(">I", len(data)) + data


def table(entries):
    """Encodes a field table whose values are already encoded, type octet included."""
    return sized(b"".join(bytes([len(k)]) + k + v for k, v in entries.items()))


class Wire:
    """An AMQP connection that sends exactly what it is told to."""

    def __init__(self, port=AMQP_PORT):
        self.sock = socket.create_connection((HOST, port), PATIENCE)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sock.close()

    def send(self, *chunks):
        self.sock.sendall(b"".join(chunks))

    def cast(self, method, channel=1):
        self.send(method_frame(channel, method))

    def call(self, method, channel=1):
        self.cast(method, channel)
        return self.method()

    def publish(self, key, body=b"m", channel=1, **fields):
        self.send(*publish_frames(channel, key, body, **fields))

    def read(self, size):
        """Returns fewer than `size` bytes only if the broker hung up."""
        data = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while len(data) < size and (chunk := self.sock.recv(size - len(data))):
                data += chunk
        return bytes(data)

    def frame(self):
        """The next frame, or None if the broker hung up."""
        if not (head := self.read(7)):
            return None
        kind, channel, size = struct.unpack(">BHI", head)
        payload = self.read(size)
        assert self.read(1) == b"\xce"
        return Frame(kind, channel, payload)

    def expect(self, kind):
        while (received := self.frame()) and received.kind == HEARTBEAT:
            pass
        assert received, "the broker hung up"
        assert received.kind == kind, received
        return received

    def method(self):
        payload = self.expect(METHOD).payload
        method = spec.methods[struct.unpack_from(">I", payload)[0]]()
        method.decode(payload, 4)
        return method

    def content(self):
        """Returns the encoded properties and the payloads of the body frames."""
        header = self.expect(HEADER).payload
        (left,) = struct.unpack_from(">Q", header, 4)
        parts = []
        while left > 0:
            parts.append(self.expect(BODY).payload)
            left -= len(parts[-1])
        return header[12:], parts

    def start(self):
        self.send(PROTOCOL_HEADER)
        return self.method()

    def login(self, mechanism="PLAIN", response=b"\0guest\0guest", capabilities=None):
        """Returns the broker's answer to connection.start-ok."""
        self.start()
        properties = {"capabilities": capabilities or {}}
        return self.call(spec.Connection.StartOk(properties, mechanism, response), 0)

    def open(self, channel_max=2047, frame_max=131072, heartbeat=0, **login):
        """Completes the handshake and opens channel 1."""
        assert isinstance(self.login(**login), spec.Connection.Tune)
        self.cast(spec.Connection.TuneOk(channel_max, frame_max, heartbeat), 0)
        assert isinstance(self.call(spec.Connection.Open(), 0), spec.Connection.OpenOk)
        assert isinstance(self.call(spec.Channel.Open()), spec.Channel.OpenOk)
        return self

    def queue(self, **fields):
        """Declares a server-named queue that goes away with this connection."""
        return self.call(spec.Queue.Declare(exclusive=True, **fields)).queue

    def connection_close(self):
        close = self.method()
        assert isinstance(close, spec.Connection.Close), close
        return close

    def channel_close(self):
        close = self.method()
        assert isinstance(close, spec.Channel.Close), close
        return close
