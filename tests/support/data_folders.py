"""The data folders that releases have written, and the making of one.

    python tests/support/data_folders.py NAME

A folder that a release has written is never made again. A new kind of entry gets a new folder,
whose name starts with the format's version.
"""

import shutil
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import neighbour
from amqp_clients import QUORUM, STREAM, Client, connect
from api_client import Api
from broker import ROOT, Broker
from commands import Commands
from jms_client import Jms, xid
from jms_client import Kind as JmsKind
from links import Side
from mqtt_clients import NO_LOCAL, RETAIN_AS_PUBLISHED, Kind, MqttClients, Will
from provider import Signer, public_pem
from stomp_clients import StompClients

SAMPLES = ROOT / "tests/samples/data"
FIRST_BATCH, BATCH_HEADER = 28, struct.Struct(">QQII")
DEATHS = ["rejected", "expired", "maxlen", "delivery_limit"]
FIRMWARE = bytes(range(256)) * 4

# Deadlines are stored as absolute times. A delay may last a century at most.
LONGEST_SECONDS = 0xFFFF_FFF0
A_THOUSAND_YEARS = "31536000000000"
THE_YEAR_2120 = 4_733_510_400_000


def batches(journal):
    """The offset and the records of each batch."""
    offset = FIRST_BATCH
    while any(header := journal[offset : offset + BATCH_HEADER.size]):
        start = offset + BATCH_HEADER.size
        yield (
            offset,
            journal[start : (offset := start + BATCH_HEADER.unpack(header)[0])],
        )


def record_tags(records):
    while records:
        tag, size = struct.unpack_from(">BI", records)
        yield tag
        records = records[5 + size :]


def define(api, client):
    api.put("global-parameters", "site", value={"city": "Oslo"})
    api.put("vhosts", "shop", description="The shop", tags="a,b")
    api.put("vhost-limits", "shop", "max-queues", value=7)
    api.put("users", "ann", password="secret", tags="monitoring")
    api.put("user-limits", "ann", "max-channels", value=9)
    api.grant("shop", "ann", "^c", "^w", "^r")
    topics = {"exchange": "amq.topic", "write": "^tw", "read": "^tr"}
    api.put("topic-permissions", "shop", "ann", **topics)
    for kind, length in (("policies", 5), ("operator-policies", 6)):
        api.put(kind, "shop", "short", pattern="^s", definition={"max-length": length})

    channel = client.ch
    channel.exchange_declare("outer", "topic", durable=True)
    channel.exchange_declare("inner", "headers", durable=True, internal=True)
    channel.exchange_bind("inner", "outer", "a.#")
    graveyard = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    queues = {"ranked": {"x-max-priority": 5}, "quorum": QUORUM, "stream": STREAM}
    queues |= {"mortal": graveyard, "classic": {}, "dead": {}, "left": {}, "right": {}}
    for name, arguments in queues.items():
        channel.queue_declare(name, durable=True, arguments=arguments)
    for name in ("left", "right"):
        channel.queue_bind(name, "inner", "", {"kind": 1})


def publish(client, age):
    """Once for the pack, and once for the journal."""
    stored = {"delivery_mode": 2}
    client.send("classic", *(f"{age} {n}" for n in range(3)), **stored)
    for priority in (1, 4):
        client.send("ranked", f"{age} {priority}", priority=priority, **stored)
    client.send("quorum", age)
    client.send("stream", age)
    client.publish("outer", "a.b", age * 2000, headers={"kind": 1}, **stored)
    blind = {"BCC": ["nobody"], "n": 1}
    client.send("mortal", age, expiration=A_THOUSAND_YEARS, headers=blind, **stored)
    later = {"x-delivery-time": THE_YEAR_2120}
    client.send("classic", "delayed", headers=later, **stored)
    with StompClients() as stomp:
        stomp().send("/queue/text", age, persistent="true", n="1")
    with Jms() as jms:
        jms.login().send("jms", age.encode(), properties={"small": (3, 7)})


def prepare_branch(jms):
    """It takes a message from the queue `in`, and sends one to `out`."""
    jms.login().start().send("in", b"taken")
    message, branch = jms.message(jms.consume("in")), xid("branch")
    transaction = jms.begin(branch)
    jms.acknowledge(message, transaction)
    jms.send("out", b"sent", transaction=transaction)
    jms.request(JmsKind.END, branch, JMQXAFlags=(4, 0x0400_0000))
    jms.request(JmsKind.PREPARE, branch)


def leave_unfinished(client, mqtt):
    client.reject("quorum", requeue=True)
    client.reject("mortal")
    with Jms() as jms:
        prepare_branch(jms)

    def lasting(name, **options):
        return mqtt.lasting(client_id=name, session_expiry=LONGEST_SECONDS, **options)

    sender, reader = lasting("sender"), lasting("reader")
    reader.subscribe("m/+", 2, RETAIN_AS_PUBLISHED, subscription_ids=7)
    sender.publish("m/a", "released", 2)
    reader.answer(Kind.PUBREC, reader.receive(ack=False).id)
    reader.expect(Kind.PUBREL)
    sender.write(sender.publish_packet("m/b.c", "in flight", 2, id=77, user=("k", "v")))
    sender.expect(Kind.PUBREC, 77)
    reader.receive(ack=False)
    reader.disconnect()
    sender.publish("m/d", "queued", 2, retain=True, content_type="text/plain")

    for number in range(3):
        sender.retain(f"r/{number}", f"retained {number}")
    slow = lasting("slow", receive_maximum=1)
    slow.subscribe("r/#", 1)
    slow.receive(ack=False)
    will = Will("wills", b"last words", qos=1, props={"will_delay": LONGEST_SECONDS})
    lasting("testator", will=will)


def save(data, target, amend=lambda journal: journal):
    """Leaves out the zeros with which the journal ends."""
    target.mkdir(parents=True)
    for file in (data / "checkpoint", *data.glob("*.pack")):
        shutil.copyfile(file, target / file.name)
    (file,) = data.glob("*.journal")
    journal = file.read_bytes()
    *_, (last, records) = batches(journal)
    end = last + BATCH_HEADER.size + len(records)
    (target / file.name).write_bytes(amend(journal[:end]))


def with_checksums(journal):
    """Makes the checksums of each batch right for the records that it has now."""
    mended, salt = bytearray(journal), int.from_bytes(journal[12:16])
    for start, records in batches(journal):
        fields = journal[start : start + 16] + zlib.crc32(records).to_bytes(4)
        checksum = zlib.crc32(start.to_bytes(8) + fields, salt)
        mended[start : start + BATCH_HEADER.size] = fields + checksum.to_bytes(4)
    return bytes(mended)


def add_topic(journal):
    """Appends the one kind of entry that no client can make, and a closing batch."""
    key = b"\x38\x01/\x04news"
    put = struct.pack(">BIB", 1, 1 + len(key), len(key)) + key
    for records in (put, b""):
        end, salt = len(journal), int.from_bytes(journal[12:16])
        fields = struct.pack(">QQI", len(records), end, zlib.crc32(records))
        checksum = zlib.crc32(end.to_bytes(8) + fields, salt)
        journal += fields + checksum.to_bytes(4) + records
    return journal


def make_version_1(scratch, target):
    settings = f"mqtt.max_session_expiry_interval_seconds = {LONGEST_SECONDS}"
    with Broker(scratch).start(settings) as broker:
        client, mqtt = Client(), MqttClients()
        define(Api(), client)
        publish(client, "old")
        leave_unfinished(client, mqtt)
        broker.restart("stop")
        with Client() as client:
            publish(client, "new")
            client.get("classic")
            client.get("classic", auto_ack=False)
    save(broker.data, target, add_topic)


def make_migrated(scratch, target):
    """It has a queue whose expiry is held."""
    (scratch / "old").mkdir()
    with neighbour.ferrymq(scratch / "old") as old, Broker(scratch).start() as broker:
        arguments = {"x-expires": 3000}
        old.api("PUT", "queues", "/", "migrated", durable=True, arguments=arguments)
        Commands(broker.data)("migrate", old.url())
        broker.restart("stop")
    save(broker.data, target)


def make_rights(scratch, target):
    """It has bindings and a dead-letter route that go by the rights of those who made them."""
    signer = Signer()
    (scratch / "key.pem").write_bytes(public_pem(signer.key))
    settings = (
        "auth_backends.1 = internal\nauth_backends.2 = oauth2\n"
        "auth_oauth2.resource_server_id = rabbitmq\n"
        f"auth_oauth2.signing_keys.one = {scratch}/key.pem\n"
    )
    own = r"^{username}\."
    with Broker(scratch).start(settings) as broker, Api() as api:
        for user in "ann", "bob":
            api.put("users", user, password="secret")
            api.grant("/", user)
            rule = {"exchange": "amq.topic", "write": own, "read": own}
            api.put("topic-permissions", "/", user, **rule)
        scopes = "configure:*/* write:*/* read:*/amq.topic/{sub}.*"
        logins = {
            "ann": "secret",
            "bob": "secret",
            "cy": signer.token(scopes, sub="cy"),
        }
        for user, password in logins.items():
            with connect(user, password) as connection:
                channel = connection.channel()
                channel.queue_declare(user, durable=True)
                channel.queue_bind(user, "amq.topic", f"{user}.#")
        with connect("ann", "secret") as connection:
            route = {"x-dead-letter-exchange": "amq.topic", "x-message-ttl": 0}
            connection.channel().queue_declare("dying", durable=True, arguments=route)
        api.delete("users", "bob")
        broker.restart("stop")
    save(broker.data, target)


def make_messages(scratch, target):
    """It has a dead letter of each kind that waits for a route, and a message that names its MQTT client."""
    with Broker(scratch).start() as broker:
        client, mqtt = Client(), MqttClients()
        arguments = {
            **QUORUM,
            "x-dead-letter-strategy": "at-least-once",
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": "dead",
            "x-max-length": 1,
            "x-delivery-limit": 0,
        }
        client.ch.queue_declare("q", durable=True, arguments=arguments)
        client.send("q", "expired", expiration="0")
        client.send("q", "maxlen", "rejected")
        client.reject("q")
        client.send("q", "delivery_limit")
        client.reject("q", requeue=True)
        client.wait_depth("q", 0)
        client.ch.queue_declare("copies", durable=True)
        client.ch.queue_bind("copies", "amq.topic", "m.#")
        device = mqtt()
        device.subscribe("m/+", 1, NO_LOCAL)
        device.subscribe("m/#", 1)
        device.publish("m/a", "signed", qos=1)
        broker.restart("stop")
    save(broker.data, target)


def make_shared(scratch, target):
    """It has references to the shared lane, of which one is partly settled."""
    with Broker(scratch).start() as broker:
        with Client() as client:
            for name in ("ahead", "behind"):
                client.ch.queue_declare(name, durable=True)
                client.ch.queue_bind(name, "amq.fanout")
            for letter in "abc":
                client.publish("amq.fanout", "", letter * 5000, delivery_mode=2)
            client.send("behind", "own", delivery_mode=2)
            client.get("ahead")
        broker.restart("stop")
    save(broker.data, target)


def make_in_flight(scratch, target):
    """It has a large message that is in flight to two sessions."""
    with Broker(scratch).start() as broker:
        mqtt = MqttClients()
        readers = {
            qos: mqtt.lasting(client_id=f"qos{qos}", session_expiry=LONGEST_SECONDS)
            for qos in (1, 2)
        }
        for qos, reader in readers.items():
            reader.subscribe("firmware", qos)
        mqtt().publish("firmware", FIRMWARE, 2)
        for reader in readers.values():
            reader.receive(ack=False)
            reader.disconnect()
        broker.restart("stop")
    save(broker.data, target)


def make_links(scratch, target):
    """It has a shovel that a user has made, and that has moved a stream's first message."""
    with Broker(scratch).start() as broker:
        here = Side()
        here.queue("log", **STREAM)
        here.publish("", "log", "first")
        start = {"x-stream-offset": "first"}
        here.shovel("s", src_queue="log", src_consumer_args=start, dest_queue="moved")
        here.link("s", forwarded=1)
        broker.restart("stop")
    save(broker.data, target)


MAKERS = {
    "1": make_version_1,
    "2-messages": make_messages,
    "2-migrated": make_migrated,
    "2-rights": make_rights,
    "3-shared": make_shared,
    "3-in-flight": make_in_flight,
    "3-links": make_links,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        MAKERS[sys.argv[1]](Path(folder), SAMPLES / sys.argv[1])
