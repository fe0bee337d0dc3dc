"""MQTT bridges, to the real Mosquitto and to another FerryMQ."""

import contextlib
import getpass
import subprocess

import neighbour
import pytest
from certificates import authority
from commands import Commands
from links import RECOVERY, Side, Traffic, mqtt_client
from mosquitto_site import is_listening
from mqtt_clients import MQTT_PORT, RETAIN_AS_PUBLISHED
from ports import free_port
from stomp_clients import HOST, WAIT, eventually, unique

pytestmark = pytest.mark.timeout(180)
VERSIONS = ["mqttv31", "mqttv311", "mqttv50"]


class Mosquitto(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder, self.port, self._process = folder, free_port(), None
        folder.mkdir()

    def __exit__(self, *_):
        self.stop()

    def start(self, settings=""):
        config = self.folder / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\nlog_dest none\nallow_anonymous true\nmax_queued_messages 0\n"
            f"persistence true\npersistence_location {self.folder}/\nlistener {self.port} {HOST}\n{settings}"
        )
        self._process = subprocess.Popen(["mosquitto", "-c", config])
        eventually(lambda: is_listening(self.port), "Mosquitto listens")

    def stop(self):
        if process := self._process:
            self._process = None
            process.terminate()
            process.wait(WAIT)

    def kill_and_start(self):
        """SIGKILL would have it lose what it has acknowledged itself."""
        self.stop()
        self.start()


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as peer:
        yield peer


@pytest.fixture
def other_ferrymq(tmp_path):
    (tmp_path / "other").mkdir()
    with neighbour.ferrymq(tmp_path / "other") as running:
        running.port = 1883 + running.offset
        yield running


@pytest.fixture(params=["mosquitto", "other_ferrymq"])
def far(request):
    peer = request.getfixturevalue(request.param)
    if request.param == "mosquitto":
        peer.start()
    return peer


@pytest.fixture
def here(broker):
    return Side()


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(port, topic_filter=None, client_id=None, **options):
            client = stack.enter_context(
                contextlib.closing(mqtt_client(port, client_id, **options))
            )
            if topic_filter:
                client.subscribe(topic_filter, 2, RETAIN_AS_PUBLISHED)
            return client

        yield connect


def bridge(side, port, *topics, name="b", **keys):
    side.set(
        "mqtt-bridge", name, {"address": f"{HOST}:{port}", "topic": topics, **keys}
    )


def take(client):
    message = client.receive(timeout=RECOVERY)
    return message.topic, message.payload.decode()


def take_until(client, last):
    texts = [take(client)[1]]
    while texts[-1] != last:
        texts.append(take(client)[1])
    return texts


@pytest.mark.parametrize("version", VERSIONS)
def test_messages_go_both_ways_with_prefixes_and_no_echo(here, far, connect, version):
    near, remote = connect(MQTT_PORT, "#"), connect(far.port, "#")
    bridge(
        here,
        far.port,
        "# both 2 site/ plant/7/",
        "orders/# in 0",
        "logs/# out 1",
        bridge_protocol_version=version,
    )
    here.link("b")
    for qos in (0, 1, 2):
        near.publish("site/a", "out", qos)
        assert (take(near), take(remote)) == (("site/a", "out"), ("plant/7/a", "out"))
        remote.publish("plant/7/b", "in", qos)
        assert (take(remote), take(near)) == (("plant/7/b", "in"), ("site/b", "in"))
    for sender, receiver, stays, goes in (
        (near, remote, "orders/1", "logs/1"),
        (remote, near, "logs/2", "orders/2"),
    ):
        sender.publish(stays, "stays", 2)
        sender.publish(goes, "goes", 2, content_type="text/plain")
        message = receiver.receive()
        assert (message.topic, message.qos) == (goes, 1 if sender is near else 0)
        assert "user" not in message.props
        assert version != "mqttv50" or message.props["content_type"] == "text/plain"
        take_until(sender, "goes")
    here.link("b", forwarded=8, pending=0, last_error=None)


def test_retained_messages_from_before_the_first_connection_cross(here, far, connect):
    connect(MQTT_PORT).retain("up/a", "from here")
    connect(far.port).retain("down/a", "from there")
    bridge(here, far.port, "up/# out", "down/# in")
    here.link("b", pending=0, forwarded=2)
    for port, topic, text in (
        (far.port, "up/a", "from here"),
        (MQTT_PORT, "down/a", "from there"),
    ):
        message = connect(port, topic).receive()
        assert (message.payload.decode(), message.retain) == (text, True)


def test_the_state_is_published_on_both_sides(broker, here, far, connect):
    topic = "$SYS/broker/connection/edge/state"
    near, remote = connect(MQTT_PORT, topic), connect(far.port, topic)
    bridge(here, far.port, "#", remote_clientid="edge")
    assert take_until(near, "1") == ["0", "1"]
    assert take(remote) == (topic, "1")
    broker.restart("kill")
    assert take_until(remote, "1") == ["0", "1"]
    broker.stop()
    assert take(remote) == (topic, "0")


def test_what_is_to_go_out_waits_on_disk_from_mosquitto_conf(site, mosquitto, connect):
    lines = (
        f"allow_anonymous true\nconnection centre\naddress {HOST}:{free_port()} {HOST}:{mosquitto.port}\n"
        'topic # out 1 "" edge/\ncleansession true\nremote_username edge\nremote_password a #b\n'
    )
    mosquitto.start()
    connect(
        mosquitto.port, "edge/#", "reader", clean=False, session_expiry=600
    ).disconnect()
    mosquitto.stop()
    site.start(lines)
    publisher = site.client()
    for number in range(100):
        publisher.publish("t", number, 1)
    site.ferrymq.kill()
    site.start(lines)
    mosquitto.start()
    reader = connect(mosquitto.port, None, "reader", clean=False, session_expiry=600)
    assert [take(reader) for _ in range(100)] == [
        ("edge/t", str(it)) for it in range(100)
    ]
    assert [it["state"] for it in site.commands.json("list_links")] == ["running"]
    site.stop()
    site.start("allow_anonymous true\n")
    assert site.client().publish("t", "for nobody", 1).reason == 0x10


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("topic #\n", "topic must be below a connection line"),
        ("connection a\ntopic #\n", "the bridge a: it needs an address"),
        ("connection a\naddress h\ntopic a/#/b\n", "valid topic filter"),
        ("connection a\naddress h\ntopic #\nbridge_cafile absent.pem\n", "absent.pem"),
        ("connection a\naddress h\ntopic #\nbridge_psk 00\n", "pre-shared keys"),
        (
            "".join(
                f"connection {it}\naddress h\ntopic #\nclientid c\n" for it in "ab"
            ),
            "local_clientid",
        ),
    ],
)
def test_a_bridge_that_cannot_work_stops_the_start(site, lines, cause):
    assert cause in site.complaint(lines)


def test_tls_is_verified_and_a_client_certificate_is_shown(here, mosquitto, tmp_path):
    trusted, stranger, port = authority(tmp_path), authority(tmp_path), free_port()
    server, own = (
        trusted.issue("/CN=centre", "DNS:centre.test"),
        trusted.issue("/CN=edge"),
    )
    mosquitto.start(
        f"listener {port} {HOST}\ncafile {trusted.certificate}\ncertfile {server.certificate}\n"
        f"keyfile {server.key}\nrequire_certificate true\n"
    )
    identity = {"bridge_certfile": str(own.certificate), "bridge_keyfile": str(own.key)}
    for trust, is_insecure in ((stranger, True), (trusted, False)):
        bridge(
            here,
            port,
            "#",
            bridge_cafile=str(trust.certificate),
            bridge_insecure=is_insecure,
            **identity,
        )
        assert "certificate" in here.link("b", "down")["last_error"]["text"]
    bridge(
        here,
        port,
        "#",
        bridge_cafile=str(trusted.certificate),
        bridge_insecure=True,
        **identity,
    )
    here.link("b")


def test_a_line_that_goes_ends_its_subscription_and_a_deletion_both_sessions(
    here, other_ferrymq
):
    there = Side(other_ferrymq.offset)

    def filters():
        sessions = (it.api.get("mqtt", "sessions") for it in (here, there))
        return [
            [each["filter"] for it in listed for each in it["subscriptions"]]
            for listed in sessions
        ]

    for pattern in ("a/#", "b/#"):
        bridge(here, other_ferrymq.port, f"{pattern} both")
        here.link("b")
        assert filters() == [[pattern], [pattern]]
    here.api.delete("parameters", "mqtt-bridge", "/", "b")
    for side in (here, there):
        side.api.poll("mqtt", "sessions", until=lambda it: it == [])


def test_brokers_that_bridge_each_other_do_not_loop(here, other_ferrymq, connect):
    there = Side(other_ferrymq.offset)
    clients = [connect(MQTT_PORT, "#"), connect(other_ferrymq.port, "#")]
    for side, port in ((here, other_ferrymq.port), (there, MQTT_PORT)):
        bridge(side, port, "# out 1")
        side.link("b")
    for number, sender in enumerate(clients * 2):
        sender.publish("t", number, 1)
        assert [take(it) for it in clients] == [("t", str(number))] * 2


def test_a_ring_of_three_does_not_loop(broker, connect):
    sides = [Side(vhost=name) for name in "abc"]
    clients = [connect(MQTT_PORT, "#", username=f"{it.vhost}:guest") for it in sides]
    for side, following in zip(sides, sides[1:] + sides[:1], strict=True):
        bridge(
            side, MQTT_PORT, "#", username=f"{following.vhost}:guest", password="guest"
        )
        side.link("b")
    for number, sender in enumerate(clients * 2):
        sender.publish("t", number, 2)
        assert [take(it) for it in clients] == [("t", str(number))] * 3


def test_an_alarm_holds_what_comes_in(broker, here, far, connect):
    ferrymq, near, remote = (
        Commands(broker.data),
        connect(MQTT_PORT, "in"),
        connect(far.port),
    )
    bridge(here, far.port, "in in 1")
    here.link("b")
    ferrymq("set_vm_memory_high_watermark", "absolute", "1")
    remote.publish("in", "held", 1)
    assert "low on memory" in here.link("b", "blocked")["last_error"]["text"]
    near.assert_quiet()
    ferrymq("set_vm_memory_high_watermark", "0.6")
    assert take(near) == ("in", "held")
    here.link("b")


@pytest.mark.slow
@pytest.mark.parametrize("qos", [1, 2])
def test_nothing_is_lost_while_either_side_is_killed(broker, here, far, connect, qos):
    flows = [(MQTT_PORT, "up", far.port), (far.port, "down", MQTT_PORT)]
    lasting = {"client_id": unique(), "clean": False, "session_expiry": 600}
    for _, topic, port in flows:
        connect(port, topic, **lasting).disconnect()
    bridge(here, far.port, "up out 2", "down in 2")
    here.link("b")
    with contextlib.ExitStack() as stack:
        traffic = [
            stack.enter_context(Traffic.of_mqtt(port, topic, qos))
            for port, topic, _ in flows
        ]
        for fault in (lambda: broker.restart("kill"), far.kill_and_start, lambda: None):
            here.link("b")
            for each in traffic:
                each.await_more()
            fault()
        for (_, _, port), each in zip(flows, traffic, strict=True):
            each.finish()
            each.check(take_until(connect(port, **lasting), "end"))


def test_a_retained_message_crosses_once_and_an_old_one_does_not_come_back(
    here, mosquitto, connect
):
    near = connect(MQTT_PORT)
    bridge(here, free_port(), "t both 2")
    for text in "123":
        near.retain("t", text, 2)
    mosquitto.start()
    remote = connect(mosquitto.port, "t")
    bridge(here, mosquitto.port, "t both 2")
    assert take_until(remote, "3") == ["1", "2", "3"]
    here.link("b", pending=0)
    mosquitto.stop()
    here.link("b", "down")
    near.retain("t", "4", 2)
    near.subscribe("t", 2)
    mosquitto.start()
    here.link("b")
    connect(mosquitto.port).publish("t", "end", 2)
    assert take_until(near, "end") == ["4", "end"]


def test_a_message_that_is_too_large_for_this_broker_stays_at_the_far_side(
    idle_broker, mosquitto, connect
):
    idle_broker.start("max_message_size = 1024\n")
    mosquitto.start()
    here, near, remote = Side(), connect(MQTT_PORT, "t"), connect(mosquitto.port)
    here.queue("q", "amq.topic", "t")
    bridge(here, mosquitto.port, "t in 2")
    here.link("b")
    for size, qos in ((2000, 1), (3 << 20, 0), (3 << 20, 1), (4 << 20, 2)):
        remote.publish("t", "x" * size, qos)
    remote.publish("t", "end", 2)
    assert take(near) == ("t", "end")
    assert (
        "too large"
        in here.link("b", "blocked", forwarded=1, pending=0)["last_error"]["text"]
    )
    idle_broker.stop()
    idle_broker.start()
    sizes = [len(it) for it in here.texts("q", "x" * (4 << 20))]
    assert sizes == [len("end"), 2000, 3 << 20, 4 << 20]


def refused(side, until):
    messages = side.receive("mqtt-bridge-refused.b", until)
    return [(method.routing_key, text) for method, _, text in messages]


@pytest.mark.parametrize("qos", [1, 2])
def test_what_the_far_side_will_never_take_is_kept_and_holds_no_other_up(
    broker, here, other_ferrymq, connect, qos
):
    there = Side(other_ferrymq.offset)
    user = there.api.user()
    there.api.grant("/", user)
    there.api.put(
        "topic-permissions", "/", user, exchange="amq.topic", write="^allowed$", read=""
    )
    remote, near = connect(other_ferrymq.port, "#"), connect(MQTT_PORT)
    keys = {"username": user, "password": "secret", "notifications": False}
    keys["bridge_max_packet_size"] = 8 << 20
    # The first four have more than the bridge keeps copies of.
    texts = [it * (6 << 20) for it in "abcd"] + ["e"]
    bridge(here, free_port(), "# out 2")
    near.publish("allowed", "x" * (9 << 20), qos)
    for text in texts:
        near.publish("forbidden", text, qos)
    near.publish("allowed", "m", qos)
    bridge(here, other_ferrymq.port, "# out 2", **keys)
    assert take(remote) == ("allowed", "m")
    here.api.poll(
        "queues", "/", "mqtt-bridge-refused.b", until=lambda it: it["messages"] >= 6
    )
    assert "not authorized" in here.link("b", pending=0)["last_error"]["text"]
    broker.restart("kill")
    assert refused(here, "e") == [("allowed", "x" * (9 << 20))] + [
        ("forbidden", it) for it in texts
    ]


def test_what_this_broker_will_never_take_is_kept(here, mosquitto, connect):
    mosquitto.start()
    near, remote = connect(MQTT_PORT, "#"), connect(mosquitto.port)
    bridge(here, mosquitto.port, "former in")
    here.link("b")
    bridge(here, mosquitto.port, "a/# in 2", bridge_attempt_unsubscribe=False)
    here.link("b")
    here.api.put(
        "topic-permissions",
        "/",
        "guest",
        exchange="amq.topic",
        write="yes|SYS",
        read=".*",
    )
    for topic, qos in (("former", 1), ("a/no", 1), ("a/no", 2), ("a/yes", 2)):
        remote.publish(topic, qos, qos)
    assert take(near) == ("a/yes", "2")
    assert refused(here, "2") == [("a.no", "1"), ("a.no", "2")]


def test_a_session_at_a_far_side_that_is_down_is_ended_later(
    broker, here, other_ferrymq
):
    there = Side(other_ferrymq.offset)
    bridge(here, other_ferrymq.port, "t in")
    here.link("b")
    with other_ferrymq.killed():
        here.api.delete("parameters", "mqtt-bridge", "/", "b")
        broker.restart("kill")
    eventually(
        lambda: there.api.get("mqtt", "sessions") == [], "it has ended", RECOVERY
    )


def test_a_full_queue_blocks_a_bridge_and_order_is_kept(here, other_ferrymq, connect):
    there, near = Side(other_ferrymq.offset), connect(MQTT_PORT)
    there.queue(
        "q",
        "amq.topic",
        "t",
        **{"x-max-length-bytes": 10, "x-overflow": "reject-publish"},
    )
    texts = ["first", "second and", "3"]
    bridge(here, free_port(), "t")
    for text in texts:
        near.publish("t", text, 1)
    bridge(here, other_ferrymq.port, "t")
    here.link("b", "blocked")
    assert there.texts("q", "3") == texts


def test_a_bridge_goes_back_to_its_first_address_once_that_lets_it_in(
    here, mosquitto, other_ferrymq
):
    mosquitto.start()
    first, second = (f"{HOST}:{it.port}" for it in (other_ferrymq, mosquitto))
    bridge(
        here, 0, "t", address=f"{first} {second}", username="edge", password="secret"
    )
    since = here.link("b", destination=second)["since"]
    eventually(
        lambda: here.link("b")["last_error"], "the first is tried again", RECOVERY
    )
    assert here.link("b")["since"] == since
    there = Side(other_ferrymq.offset)
    there.api.put("users", "edge", password="secret", tags="")
    there.api.grant("/", "edge")
    here.link("b", destination=first)


def test_a_session_goes_with_its_id_unless_another_bridge_has_that(here, other_ferrymq):
    there = Side(other_ferrymq.offset)

    def sessions():
        return [it["client_id"] for it in there.api.get("mqtt", "sessions")]

    for client_id in ("one", "two"):
        bridge(here, other_ferrymq.port, "t in", remote_clientid=client_id)
        eventually(lambda wanted=client_id: sessions() == [wanted], "it alone is there")
    with other_ferrymq.killed():
        bridge(
            here,
            other_ferrymq.port,
            "t in",
            name="new",
            remote_clientid="two",
            restart_timeout=600,
        )
        here.link("new", "down")
        here.api.delete("parameters", "mqtt-bridge", "/", "b")
    there.publish("amq.topic", "t", "waiting")
    here.queue("q", "amq.topic", "t")
    bridge(here, other_ferrymq.port, "t in", name="new", remote_clientid="two")
    assert here.texts("q", "waiting") == ["waiting"]
