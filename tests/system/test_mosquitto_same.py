"""Each test runs on the real Mosquitto too, with the same files and the same expectations."""

import itertools

import pytest
from certificates import TlsLink, authority
from mosquitto_site import SECURED
from mqtt_clients import V5, V31, V311, WEB_MQTT_PORT, Kind, Will
from stomp_clients import OFFSET, Closed, TcpLink, WebSocketLink

pytestmark = pytest.mark.parametrize("which", ["mosquitto", "ferrymq"])

TLS_PORT = 8883 + OFFSET
NOT_AUTHORIZED = {V31: 5, V311: 5, V5: 0x87}
ANYBODY = "allow_anonymous true\n"


@pytest.mark.parametrize(
    ("settings", "admitted"),
    [
        ("", []),
        (ANYBODY, ["right", "old hash", "wrong", "no password", "unknown", "nameless"]),
        (SECURED, ["right", "old hash"]),
        (SECURED + ANYBODY, ["right", "old hash", "nameless"]),
    ],
)
def test_logins(site, which, settings, admitted):
    site.start(settings, which)
    logins = {
        "right": ("home.assistant", "home-secret"),
        "old hash": ("sensor", "sensor-secret"),
        "wrong": ("sensor", "admin-secret"),
        "no password": ("admin", None),
        "unknown": ("guest", "guest"),
        "nameless": (None, None),
    }
    for (case, (user, password)), version in zip(
        logins.items(), itertools.cycle([V5, V311, V31])
    ):
        reason = site.attempt(user, version=version, password=password).connack.reason
        assert reason == (0 if case in admitted else NOT_AUTHORIZED[version]), case


TOPICS = [
    *("public/news", "home", "home/light", "home/alarm/code", "home/alarm/code/x"),
    *("plant/a/temperature", "plant/a/b/temperature", "plant.a/temperature"),
    *("plant/secret", "plant/secret/temperature", "shared/open", "shared/locked"),
    *("users/home.assistant/x", "users/home/assistant/x", "users/sensor", "users//x"),
    *("devices/door/status", "devices/door/command", "devices/a/b/status"),
    *("devices/a/b/command", "devices/other/command"),
]
HOME = ["home", "home/light", "home/alarm/code/x"]
PLANT = ["plant/a/temperature", "plant/a/b/temperature"]


@pytest.mark.parametrize(
    ("user", "client_id", "readable", "writable"),
    [
        ("admin", "door", TOPICS, TOPICS),
        (
            None,
            "door",
            ["public/news", "shared/open", "devices/door/command"],
            ["devices/door/status"],
        ),
        (
            "home.assistant",
            "a/b",
            [
                *HOME,
                *("shared/open", "shared/locked"),
                *("users/home.assistant/x", "devices/a/b/command"),
            ],
            [*HOME, "users/home.assistant/x", "devices/a/b/status"],
        ),
        (
            "sensor",
            "door",
            ["shared/open", "users/sensor", "devices/door/command"],
            [
                *("plant/a/temperature", "plant/secret/temperature"),
                *("users/sensor", "devices/door/status"),
            ],
        ),
        (
            "dashboard",
            "door",
            [*PLANT, "shared/open", "devices/door/command"],
            ["devices/door/status"],
        ),
    ],
)
def test_rules(site, which, user, client_id, readable, writable):
    site.start(SECURED + ANYBODY, which)
    admin = site.subscriber("admin")
    client = site.client(user, client_id)
    reasons = {it: client.publish(it, "x", 1).reason for it in TOPICS}
    assert reasons == {it: 0 if it in writable else 0x87 for it in TOPICS}
    assert site.received(admin, "admin") == writable

    client.subscribe("#", 1)
    for topic in TOPICS:
        admin.retain(topic, "x")
    assert site.received(client, user) == readable
    client.subscribe("#", 1)
    assert sorted(site.received(client, user)) == sorted(readable)


@pytest.mark.parametrize("client_id", ["+", "#", "a+b"])
def test_a_wildcard_in_a_client_id_matches_no_pattern(site, which, client_id):
    site.start(SECURED, which)
    client = site.subscriber("dashboard", client_id=client_id)
    admin = site.client("admin")
    for topic in "devices/door/command", "shared/open", "plant/last":
        admin.publish(topic, "x", 1)
    assert client.receive().topic == "plant/last"


@pytest.mark.parametrize("version", [V311, V5])
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_denied_publication_keeps_the_connection(site, which, version, qos):
    site.start(SECURED, which)
    admin = site.subscriber("admin")
    sensor = site.client("sensor", version=version)
    answer = sensor.publish("home/light", "on", qos, retain=True)
    assert qos == 0 or answer.reason == (0x87 if version == V5 else 0)
    sensor.ping()
    assert site.received(admin, "admin") == []
    assert site.received(site.subscriber("admin"), "admin") == []


def test_a_session_that_another_user_takes_up_gives_only_what_that_one_may_read(
    site, which
):
    site.start(SECURED, which)
    first = site.lasting("admin", "shared-id")
    first.subscribe("#", 1)
    first.disconnect()
    for topic in "plant/secret/code", "plant/open":
        site.client("admin").publish(topic, "x", 1)
    second = site.lasting("dashboard", "shared-id")
    assert site.received(second, "dashboard") == ["plant/open"]


def test_a_will_goes_by_its_clients_rules(site, which):
    site.start(SECURED, which)
    admin = site.subscriber("admin")
    site.client("sensor", "a", will=Will("home/light")).close()
    site.client("sensor", "b", will=Will("devices/b/status")).close()
    assert admin.receive().topic == "devices/b/status"
    assert site.received(admin, "admin") == []


def test_each_listener_may_have_files_of_its_own(site, which):
    (site.folder / "conf.d").mkdir()
    (site.folder / "conf.d/web.conf").write_text(
        f"listener {15675 + OFFSET * (which == 'mosquitto')}\nprotocol websockets\n"
        f"socket_domain ipv4\n{SECURED}"
    )
    (site.folder / "conf.d/web.conf.off").write_text("nonsense")
    settings = "per_listener_settings true\nlistener {port} {host}\n" + ANYBODY
    site.start(settings + "include_dir conf.d\n", which, listener=False)

    def web():
        return WebSocketLink(WEB_MQTT_PORT, ["mqtt"], path="/any/path")

    assert site.attempt(link=web()).connack.reason == 0x87
    dashboard = site.subscriber("dashboard", link=web())
    # This name means nothing on the open listener.
    unchecked = site.client("dashboard", password="any")
    for topic in "plant/secret/code", "plant/open":
        assert unchecked.publish(topic, "x", 1).reason in (0, 0x10)
    assert dashboard.receive().topic == "plant/open"


@pytest.mark.parametrize(
    ("key", "user"),
    [
        ("use_identity_as_username", "door"),
        ("use_subject_as_username", "CN=door,O=Home"),
    ],
)
def test_a_certificate_names_the_user(site, which, key, user):
    ca = authority(site.folder)
    server, door, lost = ca.server(), ca.issue("/O=Home/CN=door"), ca.issue("/CN=lost")
    (site.folder / "crl.pem").write_bytes(ca.revocation_list(lost))
    site.start(
        f"{SECURED}listener {{tls_port}} {{host}}\ncafile {ca.certificate}\n"
        f"certfile {server.certificate}\nkeyfile {server.key}\ncrlfile crl.pem\n"
        f"require_certificate true\n{key} true\n",
        which,
    )
    client = site.client("admin", link=TlsLink(TLS_PORT, ca.trusting(door)))
    assert client.publish(f"users/{user}/x", "x", 1).reason in (0, 0x10)
    assert client.publish("users/admin/x", "x", 1).reason == 0x87
    for refused in None, lost:
        with pytest.raises((Closed, OSError)):
            site.attempt(link=TlsLink(TLS_PORT, ca.trusting(refused)))


def test_client_ids(site, which):
    settings = "clientid_prefixes our-\nauto_id_prefix our-own-\n"
    second = "listener {web_port} {host}\nuse_username_as_clientid true\n"
    site.start(SECURED + ANYBODY + settings + second, which)
    assert site.attempt(None, "theirs").connack.reason == 0x87
    assert (
        site.client(None, "").connack.props["assigned_client_id"].startswith("our-own-")
    )

    assert (
        site.attempt(None, "our-a", link=TcpLink(WEB_MQTT_PORT)).connack.reason == 0x87
    )
    named = site.client("sensor", "our-a", link=TcpLink(WEB_MQTT_PORT))
    assert named.publish("devices/our-a/status", "x", 1).reason == 0x87
    assert named.publish("devices/sensor/status", "x", 1).reason in (0, 0x10)


def test_a_client_id_may_be_needed(site, which):
    site.start(ANYBODY + "allow_zero_length_clientid false\n", which)
    assert site.attempt(None, "", V311).connack.reason == 2


def test_a_listener_may_offer_less(site, which):
    site.start(ANYBODY + "max_qos 1\nretain_available false\nmax_keepalive 30\n", which)
    client = site.client()
    granted = {"maximum_qos": 1, "retain_available": 0, "server_keep_alive": 30}
    assert (
        client.connack.props.items() >= (granted | {"topic_alias_maximum": 10}).items()
    )
    assert client.subscribe_all([("a", 2)]) == [1]
    for options, reason in ({"qos": 2}, 0x9B), ({"retain": True}, 0x9A):
        client = site.client()
        client.write(client.publish_packet("a", "x", **options))
        client.assert_thrown_out(reason)


@pytest.mark.parametrize("qos", [1, 2])
def test_a_full_queue_keeps_its_oldest_and_its_publisher_is_not_held_up(
    site, which, qos
):
    site.start(SECURED + "max_queued_messages 5\n", which)
    away = site.lasting("admin", "away")
    away.subscribe("#", qos)
    away.disconnect()
    publisher = site.client("admin", version=V311)
    numbers = range(1, 13)
    publisher.write(
        b"".join(publisher.publish_packet("a", str(it), 1, id=it) for it in numbers)
    )
    assert [publisher.expect(Kind.PUBACK).id for _ in numbers] == list(numbers)
    back = site.lasting("admin", "away")
    assert back.payloads(5) == list("12345")
    assert site.received(back, "admin") == []


def test_a_limit_spares_a_burst_for_a_subscriber_that_reads(site, which):
    site.start(SECURED + "max_queued_messages 1000\n", which)
    reader, publisher = site.subscriber("admin"), site.client("admin")
    publisher.write(
        b"".join(publisher.publish_packet("a", str(it)) for it in range(5000))
    )
    assert reader.payloads(5000)[-1] == "4999"


def test_sys_obeys_the_rules_and_takes_only_a_bridges_state(site, which):
    site.start(SECURED + "sys_interval 1\n", which)
    everything = site.subscriber("admin")
    dashboard = site.subscriber("dashboard", "$SYS/#", 0)
    assert {dashboard.receive().topic for _ in range(2)} == {"$SYS/broker/uptime"}

    state = "$SYS/broker/connection/edge/state"
    watcher = site.subscriber("admin", "$SYS/broker/connection/#")
    bridge = site.client("admin", "edge")
    for topic in "$SYS/broker/uptime", "$SYS/broker/connection/other/state":
        assert bridge.publish(topic, "0", 1).reason == 0x87
    assert bridge.publish(state, "1", 1, retain=True).reason == 0
    assert watcher.receive().topic == state
    assert site.received(everything, "admin") == []
