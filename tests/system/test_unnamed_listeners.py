"""Plain listeners that no setting names, and no plugins file enables, follow AMQP's."""

import socket

import pytest
from broker import ferrymq
from certificates import authority, tls_settings
from stomp_clients import HOST, OFFSET

OTHERS = {1883, 61613, 15675, 15674, 7676, 7670, 8888, 15672, 15692}
OFF = "listeners.tcp = none\n"
LOCAL = "listeners.tcp.default = 127.0.0.2:5672\n"


@pytest.fixture
def places(tmp_path):
    """The addresses and ports that a start would open. Nothing is opened."""

    def check(settings, *arguments, **env):
        conf = tmp_path / "rabbitmq.conf"
        conf.write_text(settings)
        folder = ("--data-dir", tmp_path / "data")
        done = ferrymq("config", "check", conf, *folder, *arguments, env=env)
        assert done.returncode == 0, done.stderr
        rows = (row[14:].split("://")[-1] for row in done.stdout.splitlines()[2:])
        pairs = (row.split("/")[0].split()[0].rsplit(":", 1) for row in rows)
        return {(address, int(port)) for address, port in pairs}

    return check


def on(address, ports):
    return {(address, port) for port in ports}


def listening():
    def answers(port):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port + OFFSET)) == 0

    return set(filter(answers, OTHERS | {5671, 5672}))


def test_with_mutual_tls_alone_no_plain_port_opens(idle_broker, tmp_path):
    ca = authority(tmp_path)
    idle_broker.start(
        OFF + "listeners.ssl.default = 5671\n" + tls_settings(ca.server(), ca)
    )
    assert listening() == {5671}
    assert "listeners.tcp = none" in idle_broker.log


@pytest.mark.parametrize(
    ("named", "addresses"),
    [
        (["5000"], ["[::]"]),
        (["127.0.0.2:5000", "127.0.0.2:5001"], ["127.0.0.2"]),
        (["127.0.0.2:5000", "::1:5000"], ["127.0.0.2", "[::1]"]),
        (["127.0.0.2:5000", "5001"], ["[::]"]),
        (["127.0.0.2:5000", "0.0.0.0:5001", "::1:5000"], ["0.0.0.0", "[::1]"]),
        (["127.0.0.2:5000", ":::5001"], ["[::]"]),
    ],
)
def test_they_take_amqps_addresses(places, named, addresses):
    lines = (f"listeners.tcp.{number} = {it}\n" for number, it in enumerate(named))
    others = {it for it in places("".join(lines)) if it[1] in OTHERS}
    assert others == {(address, port) for address in addresses for port in OTHERS}


def test_they_follow_the_variable_too(places):
    found = places("", RABBITMQ_NODE_IP_ADDRESS="127.0.0.2")
    assert found == on("127.0.0.2", OTHERS | {5672})


def test_the_variable_of_the_port_keeps_the_files_address(places):
    found = places(LOCAL, RABBITMQ_NODE_PORT="5000")
    assert found == on("127.0.0.2", OTHERS | {5000})


def test_bind_places_them_and_opens_none(places):
    bind = ("--bind", "127.0.0.3")
    assert places(LOCAL, *bind) == on("127.0.0.3", OTHERS) | {("127.0.0.2", 5672)}
    assert places(OFF, *bind) == set()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mqtt.listeners.tcp.1 = 1999", on("[::]", [1999])),
        ("management.tcp.ip = 127.0.0.3", on("127.0.0.3", [15672])),
        ("management.listener.port = 15672", on("[::]", [15672])),
        (
            "management.tcp.ip = 127.0.0.3\nmanagement.listener.port = 7000",
            on("127.0.0.3", [7000]),
        ),
        (
            "ums.tcp.ip = 127.0.0.3\nums.tcp.listener = 7000",
            on("127.0.0.3", [7000]),
        ),
        ("ums.tcp.port = 8888", on("[::]", [8888])),
        ("imq.wsjms.ws.port = 7000", on("[::]", [7000])),
        ("imq.portmapper.port = 7000", on("[::]", [7000])),
        ("imq.hostname = 127.0.0.3", on("127.0.0.3", [7676, 7670])),
        ("imq.service.activelist = jms", on("[::]", [7676])),
        ("mqtt.allow_anonymous = false", set()),
        ("imq.autocreate.queue = false", set()),
        ("prometheus.path = /figures", set()),
    ],
)
def test_only_a_setting_of_the_listener_itself_opens_it(places, line, expected):
    assert places(OFF + line) == expected


def test_a_plugins_file_opens_what_it_enables_and_no_more(places, tmp_path):
    (tmp_path / "enabled_plugins").write_text("[rabbitmq_web_mqtt].")
    assert places(OFF + "imq.autocreate.queue = false") == on("[::]", [1883, 15675])


def test_a_first_change_of_plugins_asks_for_no_others(places, tmp_path):
    places(LOCAL)
    where = ("--config", tmp_path / "rabbitmq.conf", "--data-dir", tmp_path / "data")
    for change in (("disable", "rabbitmq_prometheus"), ("enable", "rabbitmq_mqtt")):
        assert ferrymq("plugins", *change, *where).returncode == 0
    following = OTHERS - {1883, 15692} | {5672}
    assert places(LOCAL) == on("127.0.0.2", following) | {("[::]", 1883)}


def test_enabling_a_plugin_opens_its_port_alone(idle_broker):
    idle_broker.start(OFF + "ums.tcp.port = 8888")
    done = ferrymq("plugins", "enable", "rabbitmq_mqtt", "--data-dir", idle_broker.data)
    assert (done.returncode, listening()) == (0, {1883, 8888})
    idle_broker.restart("stop")
    assert listening() == {1883, 8888}
