"""A mosquitto.db that the real Mosquitto has written, and what each broker makes of it."""

import re

import pytest
from api_client import Api
from mosquitto_site import SECURED
from mqtt_clients import NO_LOCAL, V311, Kind

STORING = (
    SECURED
    + "persistence true\npersistence_location {folder}\nmax_inflight_messages 3\n"
)
PROPERTIES = {"content_type": "text/plain", "user": [("a", "1"), ("a", "2")]}


@pytest.fixture
def storing(site):
    return STORING.format(folder=site.folder)


@pytest.fixture
def database(site, storing):
    site.start(storing, "mosquitto")
    admin = site.client("admin")
    admin.retain("home/v1.2/light", "on", 2, message_expiry=600, **PROPERTIES)
    admin.retain("plant/image", bytes(range(256)) * 1000, 0)

    old = site.client("dashboard", "old", V311, clean=False)
    old.subscribe("plant/+/temperature", 1)
    old.subscribe("plant/secret/#", 1)
    old.disconnect()
    new = site.lasting("home.assistant", "new")
    new.subscribe("home/door", 2, NO_LOCAL, subscription_ids=7)
    new.subscribe("home/jobs", 1)
    # These two stay in flight, and the next is one that the client has not released.
    admin.publish("home/door", "sent", 1)
    admin.publish("home/door", "received", 2)
    sent, received = new.receive(ack=False), new.receive(ack=False)
    new.answer(Kind.PUBREC, received.id)
    new.expect(Kind.PUBREL)
    new.disconnect()
    half = site.lasting("sensor", "half")
    half.write(half.publish_packet("plant/a/temperature", "unreleased", 2, id=9))
    half.expect(Kind.PUBREC)
    half.disconnect()

    for number in range(30):
        admin.publish("plant/a/temperature", str(number), 2)
    admin.publish("home/door", "queued", 2, **PROPERTIES)
    site.stop()
    return {"path": site.folder / "mosquitto.db", "ids": (sent.id, received.id)}


@pytest.mark.parametrize("which", ["mosquitto", "ferrymq", "ferrymq after a crash"])
def test_everything_is_there(site, storing, database, which):
    site.start(storing, which.split()[0])
    if which.endswith("crash"):
        site.ferrymq.kill()
        site.start(storing)

    retained = site.subscriber("admin", qos=2)
    light, image = sorted(
        (retained.receive() for _ in range(2)), key=lambda it: it.topic
    )
    assert (light.topic, light.payload, light.qos) == ("home/v1.2/light", b"on", 2)
    assert light.retain and light.props.items() >= PROPERTIES.items()
    assert 500 < light.props["message_expiry"] <= 600
    assert (image.payload, image.qos) == (bytes(range(256)) * 1000, 0)
    retained.disconnect()

    half = site.lasting("sensor", "half")
    half.answer(Kind.PUBREL, 9)
    assert half.expect(Kind.PUBCOMP, 9).reason == 0
    old = site.client("dashboard", "old", V311, clean=False)
    assert old.connack.session_present
    assert old.payloads(31) == [*map(str, range(30)), "unreleased"]

    new = site.lasting("home.assistant", "new")
    sent_id, received_id = database["ids"]
    new.answer(Kind.PUBCOMP, new.expect(Kind.PUBREL, received_id).id)
    sent, queued = new.receive(), new.receive()
    assert (sent.payload, sent.id, sent.qos) == (b"sent", sent_id, 1)
    assert sent.props == {"subscription_ids": [7]}
    assert (queued.payload, queued.qos) == (b"queued", 2)
    assert queued.props == PROPERTIES | {"subscription_ids": [7]}

    new.publish("home/door", "own", 1)
    admin = site.client("admin")
    for topic in "plant/secret/code", "plant/b/temperature", "home/jobs":
        admin.publish(topic, topic, 1)
    assert old.payloads(1) + new.payloads(1) == ["plant/b/temperature", "home/jobs"]


def test_it_is_read_once_and_left_untouched(site, storing, database):
    before = database["path"].read_bytes()
    site.start(storing)
    assert "retained messages: 2, sessions: 3, subscriptions: 4" in site.ferrymq.log
    site.client("admin").retain("home/v1.2/light", "")
    site.stop()
    site.start(storing)
    assert site.received(site.subscriber("admin"), "admin") == ["plant/image"]
    assert database["path"].read_bytes() == before


def test_a_limit_drops_nothing_that_is_imported(site, storing, database):
    site.start(storing + "max_queued_messages 5\n")
    assert len(site.client("dashboard", "old", V311, clean=False).payloads(31)) == 31


def test_a_damaged_one_stops_the_start_and_nothing_is_imported(site, storing, database):
    whole = database["path"].read_bytes()
    database["path"].write_bytes(whole[:-3])
    complaint = site.complaint("listener {port}\n" + storing)
    offset = int(re.search(r"mosquitto.db: at byte (\d+), the file ends", complaint)[1])
    assert len(whole) - 100 < offset < len(whole)
    assert "a first start would stop" in site.check(storing).stderr

    database["path"].unlink()
    site.start(storing)
    assert site.received(site.subscriber("admin"), "admin") == []
    assert not site.lasting("dashboard", "old").connack.session_present


def test_without_persistence_it_is_not_read_and_all_is_stored(site, storing, database):
    settings = storing + "persistence false\n"
    site.start(settings)
    assert "persistence has no effect: FerryMQ always stores" in site.ferrymq.log
    away = site.lasting("admin", "away")
    away.subscribe("a", 1)
    away.disconnect()
    admin = site.client("admin")
    # Mosquitto's default would keep 1,000.
    for number in range(1, 1201):
        admin.write(admin.publish_packet("a", str(number), 1, retain=True, id=number))
    admin.publish("b", "last", 2)
    site.ferrymq.kill()
    site.start(settings)
    assert site.lasting("admin", "away").payloads(1200)[-1] == "1200"
    assert site.received(site.subscriber("admin"), "admin") == ["a"]


def test_a_message_for_many_sessions_is_stored_once(site, storing):
    site.start(storing, "mosquitto")
    for number in range(100):
        device = site.lasting("admin", f"device-{number}")
        device.subscribe("firmware", 1)
        device.disconnect()
    site.client("admin").publish("firmware", bytes(1 << 20), 1)
    site.stop()
    site.start(storing)
    assert len(site.lasting("admin", "device-99").receive().payload) == 1 << 20
    assert sum(it.lstat().st_size for it in site.ferrymq.data.rglob("*")) < 50 << 20


def test_nothing_is_imported_to_collect_messages_for_ever(site, storing):
    bridge = "connection cloud\naddress {host}:{tls_port}\nremote_clientid edge\ntopic # out 1\n"
    site.start(storing + bridge, "mosquitto")
    admin = site.client("admin")
    admin.publish("a", "waits", 1)
    site.client("admin", "brief", clean=False).subscribe("#", 1)
    site.client("admin", "old", V311, clean=False).subscribe("#", 1)
    site.stop()

    site.start(storing + "persistent_client_expiration 1h\n")
    site.commands("open_console", "owner", "secret")
    with Api("owner", "secret") as api:
        sessions = {it["client_id"]: it for it in api.get("mqtt", "sessions")}
    assert sorted(sessions) == ["local.edge", "old"]
    assert sessions["local.edge"]["subscriptions"] == []
    assert sessions["old"]["expiry_interval"] == 3600
