"""The admin service with Open MQ's own imqcmd, FerryMQ's stand-in, and a broker that GlassFish runs."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from commands import Commands
from java import JAVA, OPEN_MQ, PATIENCE, RealImqcmd
from jms_client import (
    DESTINATION,
    QUEUE,
    REPLY_TO,
    Jms,
    Kind,
    Packet,
    Refusal,
    place,
)
from networks import Machine
from openmq_clients import HOST, OFFSET, simple
from openmq_services import MAPPER_PORT, WS_PORT, defining, is_open, mapped
from ports import free_port
from stomp_clients import AMQP_PORT, eventually

pytestmark = pytest.mark.timeout(2 * PATIENCE)

CREATE_DESTINATION, HELLO, PURGE_DESTINATION, SHUTDOWN = 10, 28, 32, 38
ONLY_PATH = {"PATH": os.environ["PATH"]}
SAMPLES = Path(__file__).parents[1] / "samples"
REPLIES = "temporary_destination://queue/replies"


class StandIn:
    def __init__(self, commands):
        self._commands = commands

    def __call__(self, *arguments, **options):
        return self._commands(*arguments, "-b", f":{MAPPER_PORT}", **options)

    def fails(self, *arguments):
        return self._commands.fails(*arguments, "-b", f":{MAPPER_PORT}")


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.slow), "stand-in"])
def imqcmd(request, broker, tmp_path):
    if request.param == "real":
        return RealImqcmd(tmp_path, MAPPER_PORT)
    return StandIn(Commands(broker.data).link(tmp_path / "bin", "imqcmd"))


def row(listing, name):
    """The words of the line that starts with `name`."""
    lines = (line.split() for line in listing.splitlines())
    return next((words for words in lines if words[:1] == [name]), None)


def test_a_queue_is_created_queried_purged_and_destroyed(broker, imqcmd, jms):
    orders = ["dst", "-t", "q", "-n", "orders"]
    imqcmd("create", *orders, "-o", "maxNumMsgs=2", "-o", "maxTotalMsgBytes=1k")
    assert "exists already" in imqcmd.fails("create", *orders)
    client = jms()
    client.send("orders", b"one")
    client.send("orders", b"two")
    with pytest.raises(Refusal, match="full"):
        client.send("orders", b"three")
    broker.restart("kill")
    details = imqcmd("query", *orders)
    assert re.search(r"Max Number of Messages +2\n", details)
    assert re.search(r"Max Total Message Bytes +1024\n", details)
    assert re.search(r"Limit Behavior +REJECT_NEWEST\n", details)

    def depth():
        return row(imqcmd("list", "dst"), "orders")[7]

    imqcmd("purge", *orders, stdin="n\n")
    assert depth() == "2"
    imqcmd("purge", *orders, stdin="y\n")
    assert depth() == "0"
    imqcmd("destroy", *orders, "-f")
    assert "there is no queue 'orders'" in imqcmd.fails("query", *orders)


def test_what_cannot_be_honoured_is_refused(imqcmd):
    create = ["create", "dst", "-n", "x", "-t"]
    assert "cannot honour" in imqcmd.fails(*create, "q", "-o", "maxNumProducers=5")
    assert "has no limits" in imqcmd.fails(*create, "t", "-o", "maxNumMsgs=5")
    assert row(imqcmd("list", "dst"), "x") is None


def test_topics_and_their_durable_subscriptions(broker, imqcmd, jms, amqp):
    imqcmd("create", "dst", "-t", "t", "-n", "quiet")
    client = jms()
    client.request(Kind.SET_CLIENT_ID, JMQClientID="a:b")
    for name in "one", "two":
        client.consume("topic:news", JMQDurableName=name)
    client.send("topic:news", b"today")
    assert row(imqcmd("list", "dur"), "one")[1:] == [
        "a:b",
        "news",
        "true",
        "1",
        "ACTIVE",
    ]
    one = ["dur", "-n", "one", "-c", "a:b", "-f"]
    assert "has a consumer" in imqcmd.fails("destroy", *one)

    broker.restart("kill")
    assert row(imqcmd("list", "dst", "-t", "t"), "quiet")
    assert row(imqcmd("list", "dur", "-d", "news"), "one")[-2:] == ["1", "INACTIVE"]
    imqcmd("purge", *one)
    assert row(imqcmd("list", "dur"), "one")[-2] == "0"
    imqcmd("destroy", *one)
    assert "no durable subscription" in imqcmd.fails("destroy", *one)
    other = amqp.queue("news")
    amqp.publish("news", b"kept")
    news = ["dst", "-t", "t", "-n", "news", "-f"]
    imqcmd("purge", *news)
    assert row(imqcmd("list", "dur"), "two")[-2] == "0"
    imqcmd("destroy", *news)
    assert row(imqcmd("list", "dur"), "two") is None
    assert amqp.depth(other) == 1


def test_restart_and_shutdown(broker, imqcmd):
    imqcmd("restart", "bkr", "-f", "-rtm", "3", "-rtr", "60")
    eventually(lambda: broker.log.count("ready") == 2, "it has started again", PATIENCE)
    assert "Successfully shutdown the broker" in imqcmd("shutdown", "bkr", "-f")
    assert broker.wait() == 0


def ask(client, request, body=b"", **properties):
    """The answer of the admin service."""
    client.request(Kind.CREATE_DESTINATION, **place(REPLIES))
    consumer = client.consume(REPLIES)
    properties["JMQMessageType"] = (4, request)
    items = {DESTINATION: b"__JMQAdmin", REPLY_TO: REPLIES.encode()}
    client.ask(Packet(Kind.OBJECT, properties, body, items, QUEUE))
    answer = client.message(consumer)
    client.acknowledge(answer)
    client.cancel(consumer)
    assert answer["JMQMessageType"] == request + 1
    return answer


def test_it_takes_the_tag_administrator_at_each_request(broker, api, jms):
    user = api.user("administrator")
    api.grant("/", user)
    client = jms(user=user, password="secret")
    assert ask(client, HELLO)["JMQStatus"] == 200
    api.put("users", user, "tags", tags="monitoring")
    with pytest.raises(Refusal, match="lacks the tag administrator"):
        ask(client, SHUTDOWN)


def test_a_broker_that_will_stop_takes_no_logins(broker, jms):
    ask(jms(), SHUTDOWN, JMQTime=(4, 600))
    with Jms() as client, pytest.raises(Refusal, match="is stopping"):
        client.login()


def test_it_is_not_on_other_services(idle_broker):
    port = free_port() - OFFSET
    idle_broker.start(command=defining(idle_broker, {"imq.admin.tcp.port": port}))
    assert mapped()[1]["admin"] == ("tcp", port + OFFSET)
    for transport in "tcp", "ws":
        with (
            Jms(transport) as client,
            pytest.raises(Refusal, match="not have the admin"),
        ):
            ask(client.login().start(), HELLO)
    with Jms(port=port + OFFSET) as client:
        assert ask(client.login().start(), HELLO)["JMQStatus"] == 200


def test_bad_requests_are_answered(broker, jms):
    client = jms()
    evil = b"\xac\xed\0\x05\x73\x72\0\x04Evil" + bytes(8) + b"\x02\0\0\x78\x70"
    for request, body, cause in [
        (CREATE_DESTINATION, evil, "not a DestinationInfo"),
        (CREATE_DESTINATION, bytes(100_000), "may have 65536 bytes"),
        (72, b"", "does not have this command"),
    ]:
        assert cause in ask(client, request, body)["JMQErrorString"]


def test_a_queue_is_purged_during_an_alarm(broker, jms, amqp):
    jms().send("orders", b"one")
    broker.stop()
    broker.start("vm_memory_high_watermark.absolute = 1MB")
    assert ask(jms(), PURGE_DESTINATION, **place("orders"))["JMQStatus"] == 200
    assert amqp.depth("orders") == 0


@pytest.fixture
def managed(tmp_path):
    """Starts an instance as GlassFish does."""
    link = Commands(tmp_path).link(tmp_path / "bin", "imqbrokerd")
    started = []

    def start(name, port, *start_arguments, wrapper=(), host=HOST):
        command = [*wrapper, link.program, "-javahome", "/java", *start_arguments]
        command += [
            "-varhome",
            tmp_path,
            "-startRmiRegistry",
            "-rmiRegistryPort",
            "8686",
        ]
        command += ["-Dimq.imqcmd.user=admin", "-save", "-name", name, "-port", port]
        command += ["-ttyerrors", "-managed", "-read-stdin"]
        command += ["--bind", host, "--port-offset", OFFSET]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(map(str, command), env=ONLY_PATH, **pipes))
        with started[-1].stdin as properties:
            properties.write("imq.jmsra.managed=true\nimq.imqcmd.password=admin\n")
        assert "is ready" in started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def test_glassfishs_administrator_gets_in_only_by_jms(managed, api):
    settings = ["imq.service.activelist=jms,admin,wsjms", "listeners.tcp.default=5672"]
    settings += ["management.tcp.port=15672", "ums.tcp.port=8888"]
    process = managed("one", 7676, *(f"-D{it}" for it in settings))
    assert is_open(AMQP_PORT)
    with Jms("ws") as client, pytest.raises(Refusal, match="password is wrong"):
        client.login("admin", "admin")
    with Jms() as client, pytest.raises(Refusal, match="password is wrong"):
        client.login("admin", "other")
    assert api.status("GET", "whoami", auth=("admin", "admin")) == 401
    assert simple("login", user="admin", password="admin").status_code != 200
    with Jms() as client:
        ask(client.login("admin", "admin").start(), SHUTDOWN, JMQRestart=True)
    assert process.wait(PATIENCE) == 255


@pytest.mark.slow
def test_glassfishs_administrator_gets_in_only_from_loopback(managed, tmp_path):
    def log_in(machine, host):
        java = machine.enter + JAVA
        tool = RealImqcmd(tmp_path, MAPPER_PORT, "admin", "admin", host, java)
        return tool.run("list", "dst")

    with Machine() as machine:
        neighbour = machine.neighbour("192.0.2.1", "192.0.2.2")
        managed("one", 7676, wrapper=machine.enter, host="0.0.0.0")
        assert "Successfully listed" in log_in(machine, HOST).stdout
        assert "check your username" in log_in(neighbour, "192.0.2.1").stdout


def test_two_instances_of_glassfish_do_not_fight_over_ports(managed, tmp_path):
    services = "-Dimq.service.activelist=jms,admin,wsjms"
    second_port = free_port()
    managed("one", 7676, services)
    managed("two", second_port - OFFSET, services)
    assert mapped()[1]["wsjms"] == ("ws", WS_PORT)
    assert set(mapped(second_port)[1]) == {"portmapper", "jms", "admin"}
    assert "imq.wsjms.ws.port" in (tmp_path / "instances/two/log/log.txt").read_text()
    assert not any(is_open(port) for port in (AMQP_PORT, 8888 + OFFSET, 15672 + OFFSET))


@pytest.mark.parametrize(
    "file",
    [
        OPEN_MQ / "lib/props/broker/default.properties",
        OPEN_MQ / "lib/props/broker/install.properties",
        SAMPLES / "glassfish-config.properties",
        SAMPLES / "open-mq-defaults.properties",
    ],
    ids=lambda file: file.name,
)
def test_the_stock_files_start(idle_broker, file):
    idle_broker.start(command=[*idle_broker.command(), "--properties", file])
    with Jms(port=mapped()[1]["jms"][1]) as client:
        client.login().send("orders", b"one")
