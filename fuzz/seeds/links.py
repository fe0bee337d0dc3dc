"""What a sound broker answers to each link that targets/links.rs makes."""

import struct

from script import each, len8, len16, len32, step, varlen

WORDS = "x-received-from cluster-name cluster_name cluster_id x-bridge-path x-ferrymq-broker $ferrymq/bridge b/t CC"
OLDEST, NEWEST, PUBLISHES = 0, 1, 2


def frame(kind: int, channel: int, *parts: bytes) -> bytes:
    return struct.pack("!BH", kind, channel) + len32(*parts) + b"\xce"


def method(group: int, number: int, *parts: bytes) -> bytes:
    return frame(1, int(group != 10), struct.pack("!HH", group, number), *parts)


def confirm(number: int, tag: int, flags: int) -> bytes:
    return method(60, number, struct.pack("!QB", tag, flags))


def delivery(tag: int) -> bytes:
    hop = b"F" + len32(len8(b"cluster-name"), b"S", len32(b"a"))
    headers = len32(len8(b"x-received-from"), b"A", len32(hop))
    return (
        method(60, 60, len8(b"c"), struct.pack("!QB", tag, 0), len8(b"x"), len8(b"k"))
        + frame(2, 1, struct.pack("!HHQH", 60, 0, 2, 0x2000), headers)
        + frame(3, 1, b"hi")
    )


def packet(first: int, *parts: bytes) -> bytes:
    return bytes([first]) + varlen(*parts)


OPENING = [
    method(
        10,
        10,
        b"\0\x09",
        len32(len8(b"cluster_name"), b"S", len32(b"far")),
        len32(b"PLAIN"),
        len32(b"en_US"),
    ),
    method(10, 30, struct.pack("!HIH", 0, 4096, 0)),
    method(10, 41, len8()),
    method(20, 11, len32()),
]
DECLARED = method(50, 11, len8(b"q"), bytes(8))
CONSUMING = [method(60, 11), method(60, 21, len8(b"c")), *map(delivery, (1, 2, 3))]
ABSENT = method(20, 40, b"\x01\x94", len8(b"no"), bytes(4))
FEDERATED = [
    method(40, 11),
    DECLARED,
    method(40, 11),
    ABSENT,
    method(40, 11),
    method(50, 21),
    method(40, 21),
]


def bridge(kind: int, connack: bytes, properties: bytes) -> bytes:
    own_ids = (b"\xff\xff", b"\xff\xfe")
    path = (
        varlen(b"\x26", len16(b"x-bridge-path"), len16(b"a,b")) if properties else b""
    )
    probe = [] if properties else [packet(0xB0, own_ids[0])]
    opening = [
        packet(0x20, connack),
        *probe,
        packet(0x90, own_ids[0], properties, b"\x02"),
        packet(0x40, own_ids[1]),
    ]
    incoming = [
        packet(first, len16(b"b/t"), b"\0\x07", path, b"hi") for first in (0x32, 0x35)
    ]
    return (
        step(kind)
        + each(NEWEST, *opening, *incoming, packet(0x62, b"\0\x07"))
        + step(NEWEST | PUBLISHES | 1 << 6, packet(0x40, b"\0\x01"))
        + step(NEWEST | PUBLISHES | 2 << 6, packet(0x50, b"\0\x02"))
        + each(NEWEST, packet(0x70, b"\0\x02"), packet(0xD0), packet(0xE0, b"\x8b"))
    )


SEEDS = [
    step(0)
    + each(
        OLDEST, *OPENING, DECLARED, *CONSUMING, method(60, 30, len8(b"c"), b"\0"), b""
    ),
    step(1)
    + each(OLDEST, *OPENING, method(85, 11), b"")
    + each(
        PUBLISHES,
        b"",
        confirm(80, 1, 0),
        confirm(120, 2, 1),
        confirm(80, 0, 1),
        method(10, 60, len8(b"full")),
        ABSENT,
        b"",
    ),
    step(2)
    + each(OLDEST, *OPENING, *FEDERATED)
    + each(NEWEST, b"", *OPENING, *CONSUMING, b""),
    bridge(3, b"\0\0", b""),
    bridge(
        4,
        b"\0\0" + varlen(b"\x21\0\x05\x26", len16(b"x-ferrymq-broker"), len16(b"far")),
        varlen(),
    ),
]
