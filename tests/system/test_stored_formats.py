"""What a release stored opens, whole, in every later one.

The core's own tests see to it that the samples have every kind of entry and message.
"""

import re
import shutil

import pytest
from amqp_clients import Client, bodies, eventually
from broker import ROOT
from commands import Commands
from data_folders import (
    A_THOUSAND_YEARS,
    DEATHS,
    FIRMWARE,
    SAMPLES,
    batches,
    record_tags,
)
from jms_client import Kind as JmsKind
from jms_client import xid
from links import Side
from mqtt_clients import Kind
from openmq_clients import ADMIN, monitor


@pytest.fixture(params=["as it is", "after a checkpoint"])
def version_1(request, idle_broker):
    shutil.copytree(SAMPLES / "1", idle_broker.data)
    idle_broker.start()
    if request.param != "as it is":
        idle_broker.restart("stop")


def test_the_samples_have_every_kind_of_record():
    manual = (ROOT / "docs/storage.md").read_text()
    table = manual.split("| Tag | Record |")[1].split("\n\n")[0]
    journals = [it.read_bytes() for it in SAMPLES.glob("*/*.journal")]
    records = b"".join(it for journal in journals for _, it in batches(journal))
    assert set(record_tags(records)) == set(map(int, re.findall(r"\n\| (\d+) ", table)))


def test_no_message_has_run_out_or_come_due(idle_broker):
    shutil.copytree(SAMPLES / "1", idle_broker.data)
    for _ in range(2):
        assert "sound, with 26 message(s)" in Commands(idle_broker.data)(
            "store", "check"
        )
        idle_broker.start().stop()


@pytest.mark.slow
def test_a_migrated_queue_still_waits_for_its_consumer(idle_broker, api):
    shutil.copytree(SAMPLES / "2-migrated", idle_broker.data)
    idle_broker.start()
    api.put("queues", "/", "clock", arguments={"x-expires": 3500})
    eventually(lambda: api.status("GET", "queues", "/", "clock") == 404)
    assert api.get("queues", "/", "migrated")["arguments"]["x-expires"] == 3000


def test_dead_letters_still_wait_for_their_route(idle_broker):
    shutil.copytree(SAMPLES / "2-messages", idle_broker.data)
    idle_broker.start()
    with Client() as c:
        c.ch.queue_declare("dead", durable=True)
        c.wait_depth("dead", len(DEATHS))
        for letter, death in zip(c.drain("dead"), DEATHS, strict=True):
            assert letter.props.headers["x-last-death-reason"] == death
            assert letter.body.decode() == death


def test_each_queue_has_its_part_of_what_is_shared(idle_broker):
    shutil.copytree(SAMPLES / "3-shared", idle_broker.data)
    idle_broker.start()
    shared = [letter * 5000 for letter in "abc"]
    with Client() as c:
        assert bodies(c.drain("ahead")) == shared[1:]
        assert bodies(c.drain("behind")) == [*shared, "own"]


def test_a_message_that_two_sessions_have_in_flight_is_resent_to_both(
    idle_broker, mqtt
):
    shutil.copytree(SAMPLES / "3-in-flight", idle_broker.data)
    idle_broker.start()
    for qos in (1, 2):
        message = mqtt.lasting(client_id=f"qos{qos}").receive()
        assert (message.payload, message.qos, message.dup) == (FIRMWARE, qos, True)


def test_a_folder_of_version_1_is_closed_to_that_version_once_it_is_used(
    version_1, idle_broker
):
    newest = max(idle_broker.data.glob("*.journal"))
    assert newest.read_bytes()[:12] == b"FerryMQJ\0\0\0\3"


def test_definitions(version_1, api):
    assert api.get("global-parameters", "site")["value"] == {"city": "Oslo"}
    shop = api.get("vhosts", "shop")
    assert (shop["description"], shop["tags"]) == ("The shop", ["a", "b"])
    assert api.get("vhost-limits", "shop")[0]["value"] == {"max-queues": 7}
    assert api.get("user-limits", "ann")[0]["value"] == {"max-channels": 9}
    assert api.get("users", "ann")["tags"] == ["monitoring"]
    Client(user="ann", password="secret", vhost="shop").conn.close()
    rights = api.get("permissions", "shop", "ann")
    assert [rights[it] for it in ("configure", "write", "read")] == ["^c", "^w", "^r"]
    (rights,) = api.get("topic-permissions", "shop", "ann")
    assert (rights["write"], rights["read"]) == ("^tw", "^tr")
    for kind, length in (("policies", 5), ("operator-policies", 6)):
        assert api.get(kind, "shop", "short")["definition"] == {"max-length": length}
    assert api.get("exchanges", "/", "inner")["internal"]
    assert "destination=news\ndomain=topic" in monitor("listDestinations", **ADMIN).text


def test_queues(version_1):
    with Client() as c:
        for kind in (1, 2):
            c.publish("outer", "a.b", f"kind {kind}", headers={"kind": kind})
        for queue in ("left", "right"):
            assert bodies(c.drain(queue)) == ["old" * 2000, "new" * 2000, "kind 1"]
        classic = c.drain("classic")
        assert bodies(classic) == ["old 1", "old 2", "new 0", "new 1", "new 2"]
        assert [it.method.redelivered for it in classic] == [True] + [False] * 4
        assert bodies(c.drain("ranked")) == ["old 4", "new 4", "old 1", "new 1"]
        quorum = c.drain("quorum")
        assert bodies(quorum) == ["old", "new"]
        assert quorum[0].props.headers["x-delivery-count"] == 1
        stream = c.consume("stream", 10, arguments={"x-stream-offset": 1}).exactly(1)
        assert bodies(stream) == ["new"]
        (mortal,), (dead,) = c.drain("mortal"), c.drain("dead")
        assert (mortal.body, mortal.props.headers) == (b"new", {"n": 1})
        assert mortal.props.expiration == A_THOUSAND_YEARS
        (death,) = dead.props.headers["x-death"]
        assert (dead.body, death["reason"]) == (b"old", "rejected")


def test_stomp_and_jms(version_1, stomp, jms):
    reader = stomp()
    reader.subscribe("/queue/text", selector="n = 1")
    assert reader.bodies(2) == ["old", "new"]
    client = jms()
    consumer = client.consume("jms")
    for body in (b"old", b"new"):
        message = client.message(consumer)
        assert (message.body, message.properties["small"]) == (body, (3, 7))
    assert client.recover() == [xid("branch")]
    client.request(JmsKind.COMMIT, xid("branch"))
    with Client() as c:
        assert (bodies(c.drain("in")), bodies(c.drain("out"))) == ([], ["sent"])


def test_mqtt_sessions(version_1, mqtt):
    sender = mqtt.lasting(client_id="sender")
    sender.write(sender.publish_packet("m/b.c", "a double", 2, dup=True, id=77))
    sender.expect(Kind.PUBREC, 77)
    reader = mqtt.lasting(client_id="reader")
    reader.answer(Kind.PUBCOMP, reader.expect(Kind.PUBREL).id)
    flying, queued = reader.receive(ack=False), reader.receive(ack=False)
    assert (flying.topic, flying.payload, flying.dup) == ("m/b.c", b"in flight", True)
    assert flying.props == {"user": [("k", "v")], "subscription_ids": [7]}
    assert (queued.payload, queued.qos, queued.retain) == (b"queued", 2, True)
    assert queued.props["content_type"] == "text/plain"
    reader.assert_quiet()

    retained = {f"retained {number}".encode() for number in range(3)}
    slow = mqtt.lasting(client_id="slow")
    assert {it.payload for it in slow.drain(at_least=3)} == retained
    late = mqtt.subscriber("r/#", 1)
    assert {it.payload for it in late.drain(at_least=3)} == retained

    heir = mqtt.subscriber("wills", 1)
    mqtt(client_id="testator")
    assert heir.payloads(1) == ["last words"]


def test_a_stored_shovel_has_its_maker_and_its_place(idle_broker):
    shutil.copytree(SAMPLES / "3-links", idle_broker.data)
    idle_broker.start()
    here = Side()
    here.link("s", maker="guest")
    here.publish("", "log", "second")
    assert here.texts("moved", "second") == ["first", "second"]
