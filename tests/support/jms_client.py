"""Open MQ's binary protocol: a codec, and a client that speaks it as the Java one does."""

import base64
import contextlib
import enum
import io
import itertools
import os
import socket
import struct
import time
from dataclasses import dataclass, field

import websocket
from openmq_clients import HOST, OFFSET, WAIT, open_socket

MAPPER_PORT = 7676 + OFFSET
MAGIC = 0x1BFFE3C2
HEADER = struct.Struct(">IHHIQ32sIIBBHQ")
# By the number of a property's type. The next number is text.
NUMBERS = dict(enumerate("?bhiqfd", 1))
QUEUE, REDELIVERED, PERSISTENT, WANTS_REPLY, PAUSED = 0x1, 0x2, 0x4, 0x10, 0x100
DESTINATION, CORRELATION_ID, REPLY_TO, TYPE, REPLY_TO_CLASS = 1, 3, 4, 5, 7
TRANSACTION, PRODUCER, DELIVERY_TIME, DELIVERY_COUNT = 8, 9, 10, 11


class Kind(enum.IntEnum):
    TEXT, BYTES, MAP, STREAM, OBJECT, MESSAGE = range(1, 7)
    HELLO, AUTHENTICATE, ADD_CONSUMER, DELETE_CONSUMER = 10, 12, 14, 16
    ADD_PRODUCER, START, ACKNOWLEDGE, BROWSE, GOODBYE = 18, 20, 24, 26, 28
    CREATE_DESTINATION, AUTHENTICATE_REQUEST, DELIVER = 34, 38, 42
    BEGIN, COMMIT, ROLLBACK, SET_CLIENT_ID, RESUME_FLOW = 44, 46, 48, 50, 52
    PREPARE, END, RECOVER, GET_LICENSE = 56, 58, 60, 76


def utf(text):
    return struct.pack(">H", len(text.encode())) + text.encode()


def typed(value):
    """A property as (the number of its type, its value). An int is a long."""
    kinds = {bool: 1, int: 5, float: 7, str: 8}
    return value if isinstance(value, tuple) else (kinds[type(value)], value)


@dataclass
class Packet:
    kind: int
    properties: dict = field(default_factory=dict)
    body: bytes = b""
    items: dict = field(default_factory=dict)
    flags: int = 0
    id: int = 0
    message_id: bytes = bytes(32)
    priority: int = 4
    expires: int = 0

    def __getitem__(self, name):
        return typed(self.properties[name])[1]

    @property
    def is_message(self):
        return self.kind <= Kind.MESSAGE

    def encode(self):
        items = b"".join(
            struct.pack(">HH", kind, len(value)) + value
            for kind, value in self.items.items()
        )
        items += bytes(2) * bool(items)
        table = struct.pack(">II", 1, len(self.properties)) * bool(self.properties)
        for name, value in self.properties.items():
            kind, value = typed(value)
            table += utf(name) + struct.pack(">H", kind)
            table += struct.pack(f">{NUMBERS[kind]}", value) if kind < 8 else utf(value)
        offset = HEADER.size + len(items)
        size = offset + len(table) + len(self.body)
        start = (MAGIC, 301, self.kind, size, self.expires, self.message_id)
        end = (offset, len(table), self.priority, 0, self.flags, self.id)
        return HEADER.pack(*start, *end) + items + table + self.body

    @classmethod
    def decode(cls, data):
        stream = io.BytesIO(data)

        def take(layout):
            return struct.unpack(layout, stream.read(struct.calcsize(layout)))

        def sized():
            return stream.read(*take(">H"))

        magic, _, kind, size, expires, message_id, *rest = take(HEADER.format)
        offset, length, priority, _, flags, id_ = rest
        assert (magic, size) == (MAGIC, len(data))
        items, properties = {}, {}
        while stream.tell() < offset and (item := take(">H")[0]):
            items[item] = sized()
        stream.seek(offset)
        for _ in range(take(">II")[1] if length else 0):
            name, (sort,) = sized().decode(), take(">H")
            if sort in NUMBERS:
                properties[name] = (sort, *take(f">{NUMBERS[sort]}"))
            else:
                properties[name] = (sort, sized().decode(errors="surrogateescape"))
        body = data[offset + length :]
        rest = (flags, id_, message_id, priority, expires)
        return cls(kind, properties, body, items, *rest)


class Refusal(Exception):
    """With the status and the reason."""


def xid(name):
    """Format 1, a global id and an empty qualifier."""
    return struct.pack(">iHH64s64s", 1, len(name), 0, name.encode(), b"")


def place(destination):
    """`destination` is a queue's name, or `topic:` and a topic's."""
    name = destination.removeprefix("topic:")
    return {"JMQDestination": name, "JMQDestType": (4, 1 + (name != destination))}


class Jms(contextlib.ExitStack):
    def __init__(self, transport="tcp", port=MAPPER_PORT, **options):
        super().__init__()
        self.unread, self._ids = [], itertools.count(1 << 40)
        if transport == "tcp":
            self.socket = socket.create_connection((HOST, port), WAIT)
            self._stream = self.enter_context(self.socket.makefile("rb"))
            self.write = self.socket.sendall
        else:
            self.socket, self._stream = open_socket("mqjms", **options), None
            self.write = self.socket.send_binary
        self.callback(self.socket.shutdown if not self._stream else self.socket.close)

    def login(self, user="guest", password="guest", **hello):
        reply = self.request(Kind.HELLO, JMQProtocolLevel=(4, 500), **hello)
        self.id = reply["JMQConnectionID"]
        challenge = self.await_packet(lambda it: it.kind == Kind.AUTHENTICATE_REQUEST)
        assert challenge["JMQAuthType"] == "basic"
        secret = base64.encodebytes(password.encode()).decode()
        self.request(Kind.AUTHENTICATE, utf(user) + utf(secret), JMQAuthType="basic")
        return self

    def start(self):
        self.write(Packet(Kind.START).encode())
        return self

    def await_packet(self, is_wanted):
        """The oldest one that is wanted. A goodbye is raised."""
        for index in itertools.count():
            if index == len(self.unread):
                self.unread.append(self._read())
            if is_wanted(packet := self.unread[index]):
                return self.unread.pop(index)
            if packet.kind == Kind.GOODBYE:
                raise Refusal(None, packet["JMQGoodbyeReasonString"])

    def ask(self, packet):
        packet.id, packet.flags = next(self._ids), packet.flags | WANTS_REPLY
        self.write(packet.encode())
        reply = self.await_packet(lambda it: it.id == packet.id and not it.is_message)
        if reply["JMQStatus"] != 200:
            raise Refusal(reply["JMQStatus"], reply["JMQReason"])
        return reply

    def request(self, kind, body=b"", **properties):
        return self.ask(Packet(kind, properties, body))

    def send(self, destination, body, kind=Kind.TEXT, transaction=0, **fields):
        name = destination.removeprefix("topic:")
        items = {
            DESTINATION: name.encode(),
            TRANSACTION: struct.pack(">q", transaction),
        }
        message_id = struct.pack(">Q", int(time.time() * 1000)) + os.urandom(24)
        fields = {"message_id": message_id, **fields}
        fields["items"] = items | fields.get("items", {})
        flags = PERSISTENT | QUEUE * (name == destination)
        self.ask(Packet(kind, body=body, flags=flags, **fields))

    def consume(self, destination, **properties):
        reply = self.request(Kind.ADD_CONSUMER, **place(destination), **properties)
        return reply["JMQConsumerID"]

    def cancel(self, consumer):
        self.request(Kind.DELETE_CONSUMER, JMQConsumerID=consumer)

    def message(self, consumer):
        return self.await_packet(lambda it: it.is_message and it.id == consumer)

    def acknowledge(self, message, transaction=0):
        block = struct.pack(">Q", message.id) + message.message_id
        items = {TRANSACTION: struct.pack(">q", transaction)}
        self.ask(Packet(Kind.ACKNOWLEDGE, body=block, items=items))

    def begin(self, branch=b""):
        return self.request(Kind.BEGIN, branch)["JMQTransactionID"]

    def recover(self):
        body = self.request(Kind.RECOVER, JMQXAFlags=(4, 0x0100_0000)).body
        return [body[at : at + 136] for at in range(0, len(body), 136)]

    def _read(self):
        if not self._stream:
            opcode, data = self.socket.recv_data()
            assert opcode == websocket.ABNF.OPCODE_BINARY, data
            return Packet.decode(data)
        header = self._stream.read(HEADER.size)
        assert header, "the broker has closed the connection"
        rest = HEADER.unpack(header)[3] - HEADER.size
        return Packet.decode(header + self._stream.read(rest))
