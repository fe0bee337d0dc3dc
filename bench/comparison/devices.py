"""MQTT 3.1.1 clients that cost the machine little, so that there can be very many."""

import asyncio
import contextlib

HOST = "127.0.0.1"
Device = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _packet(first: int, body: bytes) -> bytes:
    return bytes([first, len(body)]) + body


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


async def connect_device(offset: int, number: int) -> Device:
    """It has a lasting session, a subscription and a will."""
    fields = (f"device-{number}", f"gone/{number}", "gone", "guest", "guest")
    connect = _text("MQTT") + b"\x04\xcc\x00\x00" + b"".join(map(_text, fields))
    subscribe = b"\x00\x01" + _text(f"commands/{number}") + b"\x01"
    while True:
        reader, writer = await asyncio.open_connection(HOST, 1883 + offset)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            writer.write(_packet(0x10, connect))
            *_, is_present, code = await reader.readexactly(4)
            if code == 0 and not is_present:
                writer.write(_packet(0x82, subscribe))
                await reader.readexactly(5)
            if code == 0:
                return reader, writer
        writer.close()
        await asyncio.sleep(1)


async def retain_and_leave(device: Device, topic: str) -> None:
    """Returns once the broker has acknowledged the message and closed the connection."""
    reader, writer = device
    writer.write(_packet(0x33, _text(topic) + b"\x00\x02" + bytes(64)))
    await reader.readexactly(4)
    writer.write(_packet(0xE0, b""))
    await reader.read()
    writer.close()
