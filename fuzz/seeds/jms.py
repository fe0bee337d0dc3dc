import base64
import itertools
import re
import struct
from pathlib import Path

from amqp import consume, declare
from script import (
    AMQP,
    IN_MEMORY,
    NOWHERE,
    ON_DISK,
    OPEN_MQ_JSON,
    connect,
    each,
    len16,
    len32,
    literal,
    step,
)
from stomp import as_json

WORDS = """
JMQAckMode JMQAckType JMQConsumerID JMQDestType JMQDestination JMQDurableName JMQJMSShare
JMQNoLocal JMQSelector JMQSessionID JMQShare JMQSize JMQTransactionID JMQXAFlags JMQClientID
temporary_destination:// java.util.HashMap java.util.Hashtable java.lang.Integer java.lang.Character [B
"""
RECORDINGS = Path(__file__).parents[2] / "tests/samples/openmq"
# The ids that a broker with the clock of src/machine.rs gives out follow this one.
LAST_ID = 0x01A2_AE17_0000 << 20
NEW_ID = re.compile(
    rb"JMQ(Session|Producer|Transaction|Consumer)ID\x00\x05(.{8})", re.DOTALL
)
MAX_BYTES = 3000
PORT_MAPPER = 3


def loosened(packet: bytes) -> bytes:
    """In the form that src/protocol.rs makes a packet from."""
    offset, size = struct.unpack_from(">II", packet, 52)
    cuts = 0, 72, offset, offset + size, len(packet)
    header, items, table, body = (
        literal(packet[a:b]) for a, b in itertools.pairwise(cuts)
    )
    return header + len32(items) + len32(table) + body


def replay(recording: Path, protocol: int = 0) -> bytes:
    """The start of the clients' side, with the ids that FerryMQ will give out."""
    script, clients, ids = b"", set(), dict[bytes, bytes]()
    counter = itertools.count(LAST_ID + 1)
    for line in recording.read_text().splitlines():
        number, speaker, _, encoded = line.split()
        packet, client = base64.b64decode(encoded), int(number) % 2
        if client not in clients:
            clients.add(client)
            script += connect(client, protocol)
            next(counter)
        if speaker == "broker":
            for kind, recorded in NEW_ID.findall(packet):
                if kind != b"Consumer" and recorded not in ids:
                    ids[recorded] = next(counter).to_bytes(8)
        elif len(script) < MAX_BYTES:
            for recorded, ours in ids.items():
                packet = packet.replace(recorded, ours)
            script += step(client, loosened(packet))
    return script


def sends(recording: str) -> list[bytes]:
    """Each message of a recording, sent to the queue q."""
    lines = (line.split() for line in (RECORDINGS / recording).read_text().splitlines())
    found, items = [], b"\xfa\0\1" + len16(b"q")
    for _, speaker, name, encoded in lines:
        if speaker == "client" and name.endswith("MESSAGE"):
            parts = loosened(base64.b64decode(encoded))
            found.append(re.sub(rb"(?<!\xf7)\xfa", lambda _: items, parts, count=1))
    return found


READERS = [
    connect(2, AMQP) + each(2, declare(b"q"), consume(b"q")),
    connect(2, OPEN_MQ_JSON) + step(2, as_json("SUBSCRIBE id:1 destination:/queue/q")),
]
MESSAGES = sends("message-types.txt") + sends("headers-properties.txt")
SEEDS = [
    *(
        IN_MEMORY + replay(it, number % 2)
        for number, it in enumerate(sorted(RECORDINGS.iterdir()))
    ),
    ON_DISK + replay(RECORDINGS / "xa.txt"),
    *(
        IN_MEMORY + reader + connect(0) + step(0, it)
        for reader in READERS
        for it in MESSAGES
    ),
    IN_MEMORY + connect(0, PORT_MAPPER) + step(0, b"101\n"),
    IN_MEMORY + connect(0, 0, NOWHERE) + step(0, b"101\n"),
]
