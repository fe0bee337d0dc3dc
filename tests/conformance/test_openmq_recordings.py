"""Plays the client's side of conversations between Open MQ 6.5.2 and its Java client, and expects
what that broker answered.

A line of a recording has a connection's number, who spoke, the packet's name, and the packet in
base64. The logins are left out, since that broker asked for a digest.
"""

import base64
import contextlib
import os
import time
import zlib
from pathlib import Path

import pytest
from api_client import Api
from broker import Broker
from jms_client import (
    DELIVERY_COUNT,
    DELIVERY_TIME,
    PERSISTENT,
    PRODUCER,
    QUEUE,
    REDELIVERED,
    TRANSACTION,
    Jms,
    Kind,
    Packet,
)

RECORDINGS = sorted((Path(__file__).parents[1] / "samples/openmq").glob("*.txt"))
IDS = ("JMQSessionID", "JMQConsumerID", "JMQProducerID", "JMQTransactionID")
LAST, COMPRESSED = 0x20, 0x400
# For a destination that is gone or cannot be made, FerryMQ says 404 where Open MQ says these.
ABSENT = {("ADD_PRODUCER_REPLY", 403), ("CREATE_DESTINATION_REPLY", 500)}
ONCE = (1).to_bytes(4)


@pytest.fixture(autouse=True)
def broker(tmp_path):
    """Each recording starts with no destinations."""
    with Broker(tmp_path) as broker:
        if os.environ.get("CLUSTER"):
            with Api() as api:
                api.delete("vhosts", "/")
                api.put("vhosts", "/")
        else:
            broker.start()
        yield


def sent_at(packet):
    return int.from_bytes(packet.message_id[:8])


def content(message):
    """All that an application can see of it."""
    is_compressed = message.flags & COMPRESSED
    return {
        "kind": message.kind,
        "id": message.message_id,
        "flags": message.flags & (QUEUE | REDELIVERED | PERSISTENT | LAST),
        "priority": message.priority,
        "expires": message.expires,
        "items": {
            kind: value
            for kind, value in message.items.items()
            if kind not in (PRODUCER, TRANSACTION, DELIVERY_COUNT)
        },
        "count": message.items.get(DELIVERY_COUNT, ONCE),
        "properties": message.properties,
        "body": zlib.decompress(message.body) if is_compressed else message.body,
    }


def as_new(message):
    """Open MQ lets a message that is sent on keep the marks of its earlier deliveries."""
    if message.properties.pop("JMSXDeliveryCount", None):
        message.flags &= ~REDELIVERED
        message.items[DELIVERY_COUNT] = ONCE
    return message


class Replay(contextlib.ExitStack):
    def __init__(self, transport):
        super().__init__()
        self.transport, self.lifetimes = transport, {}
        self.connections, self.ids, self.delays = {}, {}, {}

    def play(self, line):
        number, speaker, name, encoded = line.split()
        if number not in self.connections:
            self.connections[number] = self.enter_context(Jms(self.transport)).login()
        data = base64.b64decode(encoded)
        for recorded, ours in self.ids.items():
            data = data.replace(recorded, ours)
        packet, connection = Packet.decode(data), self.connections[number]
        if packet.is_message:
            data = self.update_times(packet, data)
        if speaker == "client":
            self.await_expiries(packet)
            connection.write(data)
        elif packet.is_message:
            recorded = as_new(Packet.decode(data))
            assert content(connection.message(packet.id)) == content(recorded)
        else:
            self.expect_reply(connection, name, packet)

    def update_times(self, message, data):
        """A lifetime or a delay counts from the message's first send in this replay."""
        sent = sent_at(message)
        late = self.delays.setdefault(sent, int(time.time() * 1000) - sent)
        due = int.from_bytes(message.items.get(DELIVERY_TIME, b""))
        for moment in filter(None, (message.expires, due)):
            data = data.replace(moment.to_bytes(8), (moment + late).to_bytes(8))
        self.lifetimes[message.expires] = message.expires and message.expires + late
        return data

    def await_expiries(self, packet):
        """What had expired when the client sent this has to have expired here too."""
        ends = [ours for end, ours in self.lifetimes.items() if end < sent_at(packet)]
        time.sleep(max(0, max(ends, default=0) / 1000 + 0.01 - time.time()))

    def expect_reply(self, connection, name, recorded):
        reply = connection.await_packet(
            lambda it: (it.kind, it.id) == (recorded.kind, recorded.id)
        )
        status = recorded["JMQStatus"]
        assert reply["JMQStatus"] == (404 if (name, status) in ABSENT else status)
        # The client casts each property to its exact type.
        for key in reply.properties.keys() & recorded.properties.keys():
            assert reply.properties[key][0] == recorded.properties[key][0], key
            if key in IDS and reply[key] != recorded[key]:
                self.ids[recorded[key].to_bytes(8)] = reply[key].to_bytes(8)
        if recorded.kind - 1 in (Kind.BROWSE, Kind.RECOVER):
            assert reply.body == recorded.body


@pytest.mark.parametrize("transport", ["tcp", "websocket"])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_a_recorded_conversation_gets_the_same_answers(recording, transport):
    with Replay(transport) as replay:
        for line in recording.read_text().splitlines():
            print(line[:40])
            replay.play(line)
        assert [it.unread for it in replay.connections.values() if it.unread] == []
