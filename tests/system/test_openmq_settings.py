"""Open MQ's properties: which services listen where, and whom they let in."""

import socket
import subprocess
import time

import pytest
from broker import ferrymq
from jms_client import Jms, Refusal
from openmq_clients import HOST, OFFSET, UMS_PORT, WAIT
from openmq_services import (
    MAPPER_PORT,
    WS,
    WS_PORT,
    StompAt,
    defining,
    is_open,
    mapped,
    round_trip,
    status,
)

SAMPLE = """\
imq.instanceconfig.version=300
imq.service.activelist=jms,admin,wsjms
imq.wsjms.ws.port=7671
imq.wsjms.services=mqjms,mqstomp
imq.wsjms.allowedOrigins=http://localhost,https://dashboard.example
"""
USUAL = {
    "portmapper": ("tcp", MAPPER_PORT),
    "jms": ("tcp", MAPPER_PORT),
    "admin": ("tcp", MAPPER_PORT),
    "wsjms": ("ws", WS_PORT),
}


@pytest.fixture
def start(idle_broker):
    return lambda settings, *more: idle_broker.start(
        command=defining(idle_broker, settings, *more)
    )


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.properties"


@pytest.fixture
def check(file, tmp_path):
    def run(content, *more):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ferrymq("config", "check", file, "--data-dir", tmp_path, *more)

    return run


def test_with_nothing_set_the_plain_services_are_on(broker):
    assert mapped() == ("imqbroker", USUAL)
    round_trip(WS)


def test_a_file_is_read_and_a_definition_beats_it(start, file):
    file.write_text(SAMPLE)
    broker = start({"imq.wsjms.ws.port": 7670}, "--properties", file)
    assert mapped()[1] == USUAL
    assert status(f"{WS}/mqstomp", origin="https://dashboard.example") == 101
    assert status(f"{WS}/mqstomp", origin="https://other.example") == 404
    assert status(f"{WS}/mqjsonstomp") == 404
    assert "config.properties:" not in broker.log


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + SAMPLE.replace("\n", "\r\n")).encode(),
        SAMPLE.encode("utf-16"),
        ("# café C:\\users\n" + SAMPLE).encode("latin-1"),
        SAMPLE.replace("=", "\t: ").replace("\n", " \n\n! note\n").encode(),
        SAMPLE.replace("=", " ").replace(",", ", \\\n    ").encode(),
        SAMPLE.replace("7671", "\\u0037671").upper().replace("\\U", "\\u").encode(),
    ],
    ids=["windows", "utf16", "latin1", "colons", "continued", "upper"],
)
def test_a_file_means_the_same_however_it_was_saved(check, content):
    clean, saved = check(SAMPLE), check(content)
    assert ":7671/wsjms" in clean.stdout
    assert (saved.stdout, saved.stderr) == (clean.stdout, "")


@pytest.mark.parametrize(
    ("encoding", "read_as", "is_warned"),
    [
        ("latin-1", "café", True),
        ("utf-8", "cafÃ©", True),
        ("utf-8-sig", "café", False),
        ("utf-16", "café", False),
    ],
)
def test_a_file_with_no_byte_order_mark_is_latin_1(check, encoding, read_as, is_warned):
    text = "imq.service.activelist=wssjms\nimq.keystore.file.name=café\n"
    said = check(text.encode(encoding)).stderr
    assert f"{read_as} needs imq.keystore.password" in said
    assert (":2: the line is not ASCII" in said) == is_warned


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("imq.service.activlist=jms", "the nearest key is imq.service.activelist"),
        ("imq.wsjms.allowedOrigin=*", "the nearest key is imq.wsjms.allowedOrigins"),
        ("imq.wsjsm.allowedOrigins=*", "the nearest service is wsjms"),
        ("imq.service.activelist=jms,wsjsm", "the nearest service is wsjms"),
        ("imq.service.activelist=jms wsjms", "must be up to 64 names with commas"),
        ("imq.wsjms.ws.port=70000", "must be a whole number from 0 to 65535"),
        ("imq.wsjms.services=stomp", "must be a list of mqjms"),
        ("imq.wsjms.allowedOrigins=example.com", "must be a list of origins"),
        ("imq.wsjms.allowedOrigins=", "must be a list of origins"),
        ("imq.wsjms.wss.requireClientAuth=true", "the protocol of wsjms is ws"),
        ("imq.wsjms.ws.requireClientAuth=true", "the protocol of wsjms is ws"),
        ("imq.authentication.basic.user_repository=ldap", "cannot be honoured"),
        ("imq.portmapper.tls.enabled=true", "the port mapper has no TLS"),
        ("imq.jms.accesscontrol.file.filename=mine", "cannot be honoured"),
        ("imq.keystore.file.dirpath=${imq.nowhere}", "a key that is not set"),
        ("imq.keystore.file.dirpath=${imq.keystore.file.dirpath}", "reference"),
    ],
)
def test_a_fault_names_its_line_and_its_cause(check, file, line, cause):
    done = check(f"# first\n\n{line}\n")
    assert done.returncode == 1
    assert f"{file}:3: " in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "imq.jms.max_threads=2000",
        "imq.persist.store=jdbc",
        "imq.primaryowner.name=Operations",
        "imq.broker.adminDefinedRoles.count=1",
        "imq.admincreate.topic.sharedConsumerFlowLimit=5",
        "imq.txn.reapLimit=500",
        "imq.selector.convertTypes=true",
        "imq.portmapper.reuseAddress=true",
        "imq.imqcmd.service=ssladmin",
        "imq.authentication.type=digest",
        "imq.wsjms.tcp.port=1",
        "imq.wsjms.services=mqstomp,amqp",
        "imq.service.activelist=jms,httpjms",
    ],
)
def test_what_means_nothing_here_gets_one_warning(check, file, line):
    done = check(line)
    (warning,) = done.stderr.splitlines()
    assert warning.startswith(f"warning: {file}:1: {line.split('=')[0]} ")
    assert done.returncode == 0


def test_services_under_other_names_each_have_their_own_path_and_rules(start):
    start(
        {
            "imq.service.list": "jms,admin,wsjms,Shop,idle",
            "imq.service.activelist": "jms, wsjms, Shop",
            "imq.Shop.protocoltype": "ws",
            "imq.Shop.ws.port": 0,
            "imq.Shop.services": "MQSTOMP",
            "imq.Shop.allowedOrigins": "https://shop.example",
            "imq.jms.tcp.port": 0,
        }
    )
    services = mapped()[1]
    shop = f"ws://{HOST}:{services['Shop'][1]}"
    round_trip(f"{shop}/Shop", origin="https://shop.example")
    assert status(f"{shop}/Shop/mqstomp", origin="https://other.example") == 404
    assert status(f"{shop}/Shop/mqjms") == 404
    assert status(f"{shop}/wsjms/mqstomp") == 404
    assert status(f"ws://{HOST}:{WS_PORT}/Shop/mqstomp") == 404
    assert services["jms"][1] != MAPPER_PORT
    assert is_open(services["jms"][1])


def test_the_port_mappers_port_serves_jms_only_while_that_is_active(start):
    start({"imq.service.activelist": "wsjms"})
    assert set(mapped()[1]) == {"portmapper", "wsjms"}
    with Jms() as client, pytest.raises(Refusal, match="only the port mapper"):
        client.login()


def test_with_only_the_admin_service_that_port_takes_no_other_user(start, api):
    start({"imq.service.activelist": "wsjms,admin"})
    assert set(mapped()[1]) == {"portmapper", "wsjms", "admin"}
    user = api.user("monitoring")
    api.grant("/", user)
    with Jms() as client, pytest.raises(Refusal, match="tag administrator"):
        client.login(user, "secret")


def test_a_services_own_host_name_beats_the_common_one(start):
    start({"imq.hostname": "127.0.0.2", "imq.wsjms.ws.hostname": "localhost"})
    assert [is_open(MAPPER_PORT), is_open(MAPPER_PORT, "127.0.0.2")] == [False, True]
    assert [is_open(WS_PORT), is_open(WS_PORT, "127.0.0.2")] == [True, False]


def test_which_origins_are_let_in(start):
    start({"imq.wsjms.allowedOrigins": "https://App.example:8443/ui, http://b.example"})
    expected = {
        "https://app.example": 101,
        "http://b.example:8080": 101,
        f"http://{HOST}:9": 101,
        "http://app.example": 404,
        "https://app.example.org": 404,
        "https://sub.app.example": 404,
        "null": 404,
    }
    for kind in ("mqstomp", "mqjsonstomp", "mqjms"):
        url = f"{WS}/{kind}"
        assert {it: status(url, origin=it) for it in expected} == expected
        assert status(url, suppress_origin=True) == 101
        assert status(url, origin="http://c.example", host="c.example") == 404


@pytest.mark.parametrize(("off", "on"), [("queue", "topic"), ("topic", "queue")])
def test_auto_creation_is_switched_for_each_domain(start, off, on):
    start({f"imq.autocreate.{off}": "false"})
    with StompAt(WS) as client:
        client.send(f"/{on}/made", "x")
        client.refused("SEND", {"destination": f"/{off}/missing"}, "x")


@pytest.mark.parametrize(
    "port", [MAPPER_PORT, WS_PORT, UMS_PORT], ids=["jms", "ws", "ums"]
)
def test_a_taken_port_that_nothing_asked_for_gets_a_warning(idle_broker, port):
    with socket.create_server((HOST, port)):
        idle_broker.start()
    assert f"starting without a listener: port {port}" in idle_broker.log
    assert f":{port}" not in idle_broker.banner
    assert all(map(is_open, {MAPPER_PORT, WS_PORT, UMS_PORT} - {port}))


@pytest.mark.parametrize(
    ("setting", "port", "advice"),
    [
        ("imq.service.activelist = wsjms", WS_PORT, "imq.wsjms.ws.port"),
        ("imq.wsjms.ws.port = 7670", WS_PORT, "imq.wsjms.ws.port"),
        ("imq.service.activelist = jms", MAPPER_PORT, "imq.portmapper.port"),
    ],
    ids=["active", "port", "jms"],
)
def test_a_taken_port_that_was_asked_for_stops_the_start(
    idle_broker, setting, port, advice
):
    with socket.create_server((HOST, port)):
        line = idle_broker.complaint(setting)
    assert f"port {port} " in line
    assert line.endswith(advice)


def test_a_default_listener_gives_way_to_one_that_was_asked_for(idle_broker):
    idle_broker.start("management.tcp.port = 7670")
    assert f"Management  http://{HOST}:{WS_PORT}" in idle_broker.banner
    assert "wsjms" not in mapped()[1]


def test_rabbitmqs_list_of_plugins_opens_no_new_port_unless_asked(
    idle_broker, tmp_path
):
    def listening():
        return [is_open(port) for port in (MAPPER_PORT, WS_PORT, UMS_PORT)]

    (tmp_path / "enabled_plugins").write_text("[rabbitmq_management].")
    idle_broker.start("imq.autocreate.queue = true")
    assert listening() == [True, True, False]
    idle_broker.stop()
    idle_broker.start()
    assert listening() == [False] * 3
    ferrymq("plugins", "enable", "ferrymq_open_mq", "--data-dir", idle_broker.data)
    assert (listening(), mapped()[1]) == ([True] * 3, USUAL)


def test_switching_another_plugin_leaves_them_on(broker):
    ferrymq("plugins", "disable", "rabbitmq_mqtt", "--data-dir", broker.data)
    broker.restart("stop")
    assert (mapped()[1], is_open(1883 + OFFSET)) == (USUAL, False)


def test_a_client_gets_through_an_http_proxy(broker, tmp_path):
    port, settings = 7671 + OFFSET, tmp_path / "tinyproxy.conf"
    settings.write_text(f"Listen {HOST}\nPort {port}\nConnectPort {WS_PORT}\n")
    command = ["tinyproxy", "-d", "-c", settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            deadline = time.monotonic() + WAIT
            while not is_open(port):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            through = {"http_proxy_host": HOST, "http_proxy_port": port}
            round_trip(WS, http_no_proxy=["nothing.invalid"], **through)
        finally:
            proxy.terminate()
        assert f"CONNECT {HOST}:{WS_PORT}" in proxy.stdout.read()
