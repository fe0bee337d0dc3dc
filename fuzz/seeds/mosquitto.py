"""The first byte of each seed says what it is, as targets/mosquitto.rs lists."""

import struct

from script import len32, literal, varlen

WORDS = "topic pattern user read write readwrite deny %u %c /# /+/ $SYS $share/g/ $6$ $7$ $argon2id$"
LATER = struct.pack("=q", 1 << 33)


def chunk(kind: int, *parts: bytes, properties: bytes = b"") -> bytes:
    block = varlen(properties) if properties else b""
    return struct.pack("!I", kind) + len32(literal(b"".join(parts)), block)


def message(number: int, topic: bytes, qos: int) -> bytes:
    head = struct.pack("!IHHHHHBB", 2, 1, 1, 0, len(topic), 1883, qos, 1)
    properties = b"\x03\x00\x01t\x26\x00\x01a\x00\x01b"
    parts = struct.pack("=Q", number), LATER, head, b"c", topic, b"hi"
    return chunk(2, *parts, properties=properties)


def delivery(packet_id: int, qos: int, state: int, direction: int) -> bytes:
    head = struct.pack("!HHBBBB", packet_id, 1, qos, state, 0, direction)
    return chunk(3, struct.pack("=Q", 1), head, b"c", properties=b"\x0b\x07")


def subscription(topic_filter: bytes, qos: int) -> bytes:
    head = struct.pack("!IHHBBxx", 7, 1, len(topic_filter), qos, 0x0C)
    return chunk(5, head, b"c", topic_filter)


DATABASE = [
    b"D\0\xb5\0mosquitto db\0\0\0\0\0\0\0\x06",
    chunk(1, bytes(16)),
    message(1, b"a/b", 2),
    message(2, b"$SYS/broker/connection/c/state", 0),
    chunk(6, LATER, struct.pack("!IHHHHxxxx", 60, 1, 1, 1883, 1), b"c", b"u"),
    *(
        delivery(*it)
        for it in [
            (1, 1, 3, 1),
            (2, 2, 9, 1),
            (3, 0, 11, 1),
            (4, 2, 11, 1),
            (5, 2, 7, 0),
        ]
    ),
    subscription(b"a/#", 2),
    subscription(b"$share/g/+/b", 1),
    chunk(4, struct.pack("=Q", 2)),
]
SEEDS = [
    b"".join(DATABASE),
    b"Atopic read a/#\nuser a.b\ntopic deny +/b c\npattern write u/%u/x%c/#\n",
    b"P# a\nann:$7$101$c2FsdA==$" + b"A" * 86 + b"==\n",
    b"Pann:$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$" + b"A" * 43 + b"\n",
]
