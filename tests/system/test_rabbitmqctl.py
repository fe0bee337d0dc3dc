"""The links that stand in for RabbitMQ's tools. One transcript must hold for both rabbitmqctls."""

import copy
import json
import re
import shlex
import socket

import neighbour
import pytest
from amqp_clients import AMQP_PORT, connect
from commands import Commands
from transcript import transcript


def fits(lines, expected):
    """Whether each expected line has one of its own among `lines`, and a last "..." the rest."""
    lines = list(lines)
    has_rest = expected[-1:] == ["..."]
    for wanted in sorted(
        expected[: -1 if has_rest else None], key=lambda it: it == "*"
    ):
        pattern = ".*".join(map(re.escape, wanted.split("…")))
        found = [it for it in lines if wanted == "*" or re.fullmatch(pattern, it)]
        if not found:
            return False
        lines.remove(found[0])
    return has_rest or not lines


def replay(rabbitmqctl, open_connection, folder):
    definitions = folder / "definitions.json"
    rabbitmqctl("add_vhost", "scene")
    rabbitmqctl("set_permissions", "-p", "scene", "guest", ".*", ".*", ".*")
    channel = open_connection().channel()
    channel.queue_declare("q1", durable=True, arguments={"x-max-length": 3})
    channel.queue_declare("q2", durable=True)
    channel.queue_bind("q1", "amq.topic", "a.#", {"k": "v"})
    channel.basic_publish("", "q2", "m")
    channel.basic_consume("q1", print, consumer_tag="reader")
    differences = []
    for command, expected, code in transcript():
        words = shlex.split(command)
        tool = copy.copy(rabbitmqctl)
        if words[0] == "rabbitmq-diagnostics":
            tool.program = tool.program.with_name(words.pop(0))
        done = tool.run(*(definitions if it == "FILE" else it for it in words))
        lines = [line for line in done.stdout.splitlines() if line]
        if "json" in command:
            is_same = json.loads(done.stdout) == json.loads("".join(expected))
        else:
            is_same = fits(lines, expected)
        if not is_same or done.returncode != code or bool(done.stderr) != bool(code):
            differences.append(f"$ {command}: {done}")
    assert not differences, "\n".join(differences)


@pytest.fixture
def rabbitmqctl(idle_broker, tmp_path):
    return Commands(idle_broker.data).link(tmp_path / "bin", "rabbitmqctl")


def test_the_transcript_holds_for_the_link(broker, rabbitmqctl, tmp_path):
    replay(rabbitmqctl, lambda: connect(vhost="scene", heartbeat=0), tmp_path)


@neighbour.needs_rabbitmq
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_transcript_holds_for_the_real_tool(tmp_path):
    with neighbour.rabbitmq(tmp_path) as rabbitmq:
        real = Commands(tmp_path, neighbour.RABBITMQ / "rabbitmqctl")
        real.env = rabbitmq.env
        replay(real, lambda: rabbitmq.connect("scene"), tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        "-n rabbit@localhost -l -t 10 -s -p list_users list_exchanges name",
        "-sp list_users list_exchanges name --node=rabbit@localhost",
        "-plist_users --silent list_exchanges name",
        "-q -p / list_exchanges -q --no-table-headers name -p list_users",
    ],
)
def test_options_may_stand_anywhere(broker, rabbitmqctl, arguments):
    rabbitmqctl("add_vhost", "list_users")
    listed = rabbitmqctl(*arguments.split()).splitlines()
    assert listed[0] == ""
    assert "amq.topic" in listed


def test_with_no_broker_the_code_is_that_of_an_absent_node(rabbitmqctl):
    for verb in ("ping", "status", "list_users", "stop"):
        assert "no broker is running" in rabbitmqctl.fails(verb, code=69)


def test_json_has_rabbitmqctls_shapes(broker, rabbitmqctl):
    with connect() as connection:
        connection.channel().queue_declare("q", arguments={"x-max-length": 3})
        (queue,) = rabbitmqctl.json("list_queues", "policy", "arguments")
        assert rabbitmqctl.json("list_connections", "protocol") == [
            {"protocol": [0, 9, 1]}
        ]
    assert queue["policy"] == ""
    assert ["x-max-length", "long", 3] in queue["arguments"]
    status = rabbitmqctl.json("status")
    assert rabbitmqctl("version") == status["rabbitmq_version"] + "\n"


def test_rabbitmq_plugins_takes_that_tools_arguments(broker, tmp_path):
    plugins = Commands(broker.data).link(tmp_path / "bin", "rabbitmq-plugins")
    assert "rabbitmq_stomp" in plugins("-q", "list", "-e", "-m").split()
    plugins("-n", "rabbit", "--online", "disable", "rabbitmq_stomp", "-q")
    assert "rabbitmq_stomp" not in plugins("list", "-E", "-m", "--silent").split()
    assert "nonesuch" in plugins.fails("enable", "nonesuch", code=70)
    plugins.fails("enable", code=64)
    plugins.fails("is_enabled", "rabbitmq_stomp", code=69)


@pytest.fixture
def diagnostics(idle_broker, tmp_path):
    return Commands(idle_broker.data).link(tmp_path / "bin", "rabbitmq-diagnostics")


def test_the_checks_of_probes_pass_only_while_the_broker_runs(broker, diagnostics):
    checks = [
        "-q ping",
        "-n rabbit@localhost status -t 10",
        "-q check_running -q",
        "check_local_alarms --silent",
        "check_port_connectivity",
        f"check_port_listener {AMQP_PORT}",
        "check_protocol_listener mqtt",
    ]
    log = broker.log
    for check in checks:
        diagnostics(*check.split())
    assert str(AMQP_PORT) in diagnostics.json("check_port_connectivity")["message"]
    assert "port 1" in diagnostics.fails("check_port_listener", "1", code=69)
    diagnostics.fails("check_protocol_listener", "amqp/ssl", code=69)
    diagnostics.fails("stop", code=64)
    assert broker.log == log
    broker.stop()
    for check in checks:
        assert "no broker is running" in diagnostics.fails(*check.split(), code=69)


def test_an_alarm_fails_only_its_own_check(idle_broker, diagnostics):
    idle_broker.start("disk_free_limit.absolute = 1000000GB")
    assert "disk" in diagnostics.fails("check_local_alarms", code=69)
    diagnostics("check_running")


def test_links_can_be_made_again_but_replace_nothing(tmp_path):
    ferrymq = Commands(tmp_path)
    made = ferrymq("links", tmp_path / "bin")
    assert ferrymq("links", tmp_path / "bin") == made
    (tmp_path / "rabbitmq-plugins").write_text("the real one")
    assert "rabbitmq-plugins is something else" in ferrymq.fails("links", tmp_path)
    assert (tmp_path / "rabbitmq-plugins").read_text() == "the real one"
    assert not (tmp_path / "rabbitmqctl").exists()


def test_a_command_for_another_machines_node_is_refused(broker, api, tmp_path):
    rabbitmqctl = Commands(broker.data).link(tmp_path, "rabbitmqctl")
    api.put("queues", "/", "jobs")
    deletion = ("delete_queue", "jobs", "-n")
    assert "run it on mq.invalid" in rabbitmqctl.fails(
        *deletion, "rabbit@mq.invalid", code=64
    )
    assert api.status("GET", "queues", "/", "jobs") == 200
    rabbitmqctl(*deletion, f"rabbit@{socket.gethostname().upper()}")
    assert api.status("GET", "queues", "/", "jobs") == 404


def test_feature_flags(broker, rabbitmqctl):
    listed = rabbitmqctl("-q", "list_feature_flags").splitlines()
    assert listed[0] == "name\tstate" and "quorum_queue\tenabled" in listed
    refused = rabbitmqctl.run("enable_feature_flag", "khepri_db")
    assert refused.returncode != 0 and "no feature flag" in refused.stderr
