"""The notation that src/script.rs and src/conversation.rs read."""

import re

CONNECTS, RAW, CUT_UP = 4, 8, 16
SECOND, MINUTE = 5 << 5, 6 << 5
NOWHERE, UPGRADED, LOGGED_IN = range(3)
# The protocols of clients 2 and 3. Those of 0 and 1 are numbered by each target.
AMQP, MQTT, _, STOMP, _, JMS, _, OPEN_MQ_STOMP, OPEN_MQ_JSON, UMS = range(10)
IN_MEMORY, ON_DISK = b"M", b"D"


def literal(data: bytes) -> bytes:
    return re.sub(rb"[\xf7-\xfd]", lambda it: b"\xf7" + it[0], data)


def len8(*parts: bytes) -> bytes:
    return b"\xf8" + b"".join(parts) + b"\xfc"


def len16(*parts: bytes) -> bytes:
    return b"\xf9" + b"".join(parts) + b"\xfc"


def len32(*parts: bytes) -> bytes:
    return b"\xfa" + b"".join(parts) + b"\xfc"


def varlen(*parts: bytes) -> bytes:
    return b"\xfb" + b"".join(parts) + b"\xfc"


def step(control: int, *parts: bytes) -> bytes:
    return literal(bytes([control])) + b"".join(parts) + b"\xfd"


def each(control: int, *frames: bytes) -> bytes:
    return b"".join(step(control, frame) for frame in frames)


def connect(client: int, protocol: int = 0, progress: int = LOGGED_IN) -> bytes:
    return step(CONNECTS | client, bytes([protocol, progress]))


def upgrade(path: bytes) -> bytes:
    return (
        b"GET %s?a HTTP/1.1\r\nHost: localhost:1\r\nOrigin: http://localhost\r\n"
        b"Upgrade: websocket\r\nConnection: keep-alive, Upgrade\r\n"
        b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        b"Sec-WebSocket-Protocol: mqtt, v12.stomp\r\n\r\n" % path
    )


def by_hand(protocol: int, path: bytes, opcode: int, hello: bytes) -> bytes:
    """An upgrade, a message in two fragments with a ping between, and a close."""

    def frame(head: int, payload: bytes) -> bytes:
        return bytes([head]) + b"\xfe" + len(payload).to_bytes(2) + bytes(4) + payload

    frames = frame(opcode, hello[:5]), b"\x89\x81maska", frame(0x80, hello[5:])
    close = b"\x88\x83\0\0\0\0\x03\xe8a"
    return connect(0, protocol, NOWHERE) + each(
        RAW | CUT_UP, upgrade(path), *frames, close
    )
