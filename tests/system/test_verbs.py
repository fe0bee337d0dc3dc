"""The commands that operate a broker, under the binary's own name."""

import json
import os
import pty
import re
import signal
import stat
import subprocess
import termios
import unicodedata

import pytest
from amqp_clients import (
    AMQP_PORT,
    Client,
    await_close,
    bodies,
    connect,
    connection_error,
    eventually,
    refusal,
)
from broker import Broker
from commands import Commands

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202e\tb"


@pytest.fixture
def ferrymq(idle_broker):
    return Commands(idle_broker.data)


def assert_inert(text):
    obeyed = [it for it in text if unicodedata.category(it) in ("Cc", "Cf")]
    assert set(obeyed) <= {"\n"}


def test_status_describes_the_broker(broker, ferrymq):
    with Client() as client:
        client.queue()
        status, shown = ferrymq.json("status"), ferrymq("status")
    totals = {"connection_count": 1, "queue_count": 1, "virtual_host_count": 1}
    assert status["totals"] == totals
    assert status["alarms"] == []
    assert status["memory"]["total"]["rss"] > 0
    assert f"port: {AMQP_PORT}, protocol: amqp, purpose: " in shown
    os.kill(status["pid"], signal.SIGTERM)
    assert broker.wait() == 0


def test_checks_fail_when_the_broker_hangs_or_is_gone(broker, ferrymq):
    assert ferrymq("health") == "Health check passed\n"
    broker.signal(signal.SIGSTOP)
    try:
        assert "no answer within 1 s" in ferrymq.fails("health", "--timeout", "1")
    finally:
        broker.signal(signal.SIGCONT)
    broker.kill()
    for verb in ("health", "ping"):
        assert f"no broker is running on {broker.data}" in ferrymq.fails(verb)


def test_await_startup_and_stop_return_when_they_are_true(idle_broker, ferrymq):
    ferrymq.fails("await_startup", "--timeout", "1")
    with ferrymq.spawn("await_startup") as waiting:
        idle_broker.start()
        assert waiting.wait() == 0
    ferrymq("stop")
    assert subprocess.call(["flock", "--nonblock", idle_broker.data, "true"]) == 0
    assert idle_broker.wait() == 0


def test_the_folder_may_be_too_long_for_a_socket_address(tmp_path):
    (folder := tmp_path / ("long" * 40)).mkdir()
    with Broker(folder) as broker:
        broker.start()
        elsewhere = Commands(tmp_path / "elsewhere")
        assert elsewhere("--data-dir", broker.data, "ping") == "Ping succeeded\n"


@pytest.mark.parametrize("typed", ["pä ss", "pä ss\n", "\ufeffpä ss\r\nmore\r\n"])
def test_a_password_can_come_from_standard_input(broker, ferrymq, typed):
    assert "ss" not in ferrymq("add_user", "ann", "-q", stdin=typed)
    ferrymq("set_permissions", "ann", ".*", ".*", ".*")
    connect("ann", "pä ss").close()
    assert "no password was given" in ferrymq.fails("change_password", "ann")


def test_a_password_is_not_echoed_at_a_terminal(broker, ferrymq):
    keyboard, terminal = pty.openpty()
    session = {"preexec_fn": lambda: os.login_tty(terminal)}
    with (
        ferrymq.spawn("change_password", "guest", **session) as asking,
        open(keyboard, "r+b", buffering=0) as user,
    ):
        assert user.read(100) == b"Password: "
        eventually(lambda: not termios.tcgetattr(keyboard)[3] & termios.ECHO)
        user.write(b"typed\n")
        assert asking.wait() == 0
        assert b"typed" not in user.read(4096)
    os.close(terminal)
    connect(password="typed").close()


def test_a_new_password_keeps_the_tags_and_new_tags_the_password(broker, ferrymq):
    ferrymq("change_password", "guest", "--", "-new")
    assert ferrymq.json("list_users") == [{"user": "guest", "tags": ["administrator"]}]
    ferrymq("set_user_tags", "guest")
    assert "403" in refusal()
    connect(password="-new").close()


def test_a_table_is_aligned_and_json_is_typed(broker, ferrymq):
    with connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("jobs", durable=True)
        channel.queue_declare("注文の列")
        for _ in range(12):
            channel.basic_publish("", "jobs", "m")
    assert ferrymq("list_queues", "name", "messages", "durable").splitlines() == [
        "name      messages  durable",
        "jobs            12  true",
        "注文の列         0  false",
    ]
    assert ferrymq.json("list_queues", "messages", "policy", "arguments")[0] == {
        "messages": 12,
        "policy": None,
        "arguments": {"x-queue-type": "classic"},
    }


@pytest.mark.parametrize(
    ("verb", "may_be_empty"),
    [
        ("list_vhosts", ""),
        (
            "list_queues",
            "policy operator_policy head_message_timestamp leader members online",
        ),
        ("list_exchanges", "policy"),
        ("list_bindings", ""),
        ("list_channels", ""),
        ("list_consumers", ""),
        (
            "list_connections",
            "ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer peer_cert_validity",
        ),
    ],
)
def test_every_column_that_is_offered_has_a_value(broker, ferrymq, verb, may_be_empty):
    columns = ferrymq.fails(verb, "nonesuch").split(" only ")[1].strip().split(", ")
    with Client() as client:
        client.consume(client.queue(exclusive=True), exclusive=True)
        row = ferrymq.json(verb, *columns)[0]
    assert {name for name in columns if row[name] is None} == set(may_be_empty.split())


def test_a_name_stays_text_in_tables_and_complaints(broker, ferrymq):
    with connect() as connection:
        connection.channel().queue_declare(HOSTILE)
    assert ferrymq.json("list_queues", "name") == [{"name": HOSTILE}]
    for formatter in ("pretty_table", "table", "json"):
        assert_inert(ferrymq("list_queues", "name", "--formatter", formatter))
    assert_inert(ferrymq.fails("list_queues", "-p", HOSTILE))
    assert_inert(ferrymq("delete_queue", HOSTILE))


def test_queues_are_purged_and_deleted_under_any_name(broker, ferrymq):
    name = "a/b %2F?#"
    with Client() as client:
        client.ch.queue_declare(name, durable=True)
        client.send(name, "a", "b")
        assert "not empty" in ferrymq.fails("delete_queue", name, "--if-empty")
        ferrymq("purge_queue", name)
        assert "with 0 ready" in ferrymq("delete_queue", name, "--if-empty")
        assert not client.has_queue(name)


def test_an_empty_name_does_not_stand_for_all(broker, ferrymq):
    ferrymq("set_topic_permissions", "guest", "amq.topic", "^a", "^b")
    ferrymq("clear_topic_permissions", "guest", "")
    assert len(ferrymq.json("list_topic_permissions")) == 1
    assert "does not exist" in ferrymq.fails("list_queues", "-p", "")


def test_connections_of_any_protocol_are_closed_by_pid_or_together(
    broker, ferrymq, mqtt, stomp
):
    channel = connect().channel()
    (pid,) = ferrymq("list_connections", "-s", "pid").split()
    sensor, _page = mqtt(), stomp(web=True)
    ferrymq("close_connection", pid, "über time")
    with connection_error(320, "über time"):
        await_close(channel)
    eventually(lambda: len(ferrymq.json("list_connections")) == 2)
    assert "Closed 2" in ferrymq("close_all_connections", "--global", "bye")
    assert sensor.until_closed()


def test_definitions_go_out_and_in_as_editors_save_them(broker, ferrymq, tmp_path):
    file = tmp_path / "definitions.json"
    ferrymq("add_vhost", "shop", "--description", "Orders")
    ferrymq("set_global_parameter", "region", '"eu"')
    ferrymq("export_definitions", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    exported = file.read_text()
    assert json.loads(ferrymq("export_definitions", "-")) == json.loads(exported)
    for saved in (exported, "\ufeff" + exported.replace("\n", "\r\n")):
        ferrymq("delete_vhost", "shop")
        ferrymq("import_definitions", stdin=saved)
        shop = {"name": "shop", "description": "Orders"}
        assert shop in ferrymq.json("list_vhosts", "name", "description")
    assert {"name": "region", "value": "eu"} in ferrymq.json("list_global_parameters")
    assert "line 1" in ferrymq.fails("import_definitions", stdin="{")
    assert "64 MiB" in ferrymq.fails("import_definitions", "/dev/zero")
    assert "absent.json" in ferrymq.fails(
        "import_definitions", tmp_path / "absent.json"
    )


def test_publish_reaches_mqtt_and_amqp_and_is_stored(broker, ferrymq, mqtt):
    with connect() as connection:
        channel = connection.channel()
        channel.queue_declare("readings", durable=True)
        channel.queue_bind("readings", "amq.topic", "sensor.*")
    subscriber = mqtt.subscriber("sensor/+")
    ferrymq("publish", "sensor/1", "-3.5", "-H", "unit=°=C", "--content-type", "a/b")
    assert subscriber.payloads(1) == ["-3.5"]
    ferrymq("publish", "--queue", "readings", stdin=b"\x00\xff\n")
    ferrymq("publish", "--queue", "readings", "--transient", "lost")
    ferrymq("publish", "-e", "amq.topic", "sensor.2", "--lines", stdin="a\r\n\nb")
    broker.restart("kill")
    with Client() as client:
        first, binary, *lines = client.drain("readings")
    assert (first.props.headers, first.props.content_type) == ({"unit": "°=C"}, "a/b")
    assert (binary.body, bodies(lines)) == (b"\x00\xff\n", ["a", "", "b"])


def test_publish_says_when_a_message_went_nowhere(broker, ferrymq):
    done = ferrymq.run("publish", "nobody/listens", "m")
    assert (done.returncode, "No queue or subscriber" in done.stderr) == (0, True)
    assert "no queue 'absent'" in ferrymq.fails("publish", "--queue", "absent", "m")
    assert "no exchange 'absent'" in ferrymq.fails("publish", "-e", "absent", "k", "m")
    assert "no exchange 'absent'" in ferrymq.fails("tail", "-e", "absent")


def test_tail_shows_what_passes_and_takes_nothing(broker, ferrymq, mqtt):
    with (
        Client() as client,
        ferrymq.spawn("tail", "sensor/+", "--count", "3") as plain,
        ferrymq.spawn("tail", "--formatter", "json", "-c", "1") as as_json,
    ):
        queue = client.bound("amq.topic", "sensor.*")
        assert all("Watching" in it.stderr.readline() for it in (plain, as_json))
        client.publish("amq.topic", "other", "m", message_id="id")
        for payload in ("21.5", "a\x1b[2J\nb", b"\xff"):
            mqtt().publish("sensor/1", payload, qos=1)
        assert plain.stdout.read().splitlines() == [
            "sensor/1  21.5",
            r"sensor/1  a\u{1b}[2J\nb",
            "sensor/1  base64:/w==",
        ]
        assert json.load(as_json.stdout)["properties"] == {"message_id": "id"}
        assert client.depth(queue) == 3
    eventually(lambda: ferrymq.json("list_bindings") == [])


def test_tail_ends_with_the_broker(broker, ferrymq):
    with ferrymq.spawn("tail") as tail:
        assert "Watching" in tail.stderr.readline()
        broker.stop()
        assert (tail.wait(), "the broker stopped" in tail.stderr.read()) == (1, True)


def test_bash_completes_verbs_and_their_options(ferrymq):
    def complete(*words):
        script = (
            f"{ferrymq('completions', 'bash')}\nCOMP_WORDS=(ferrymq {' '.join(words)})\n"
            f"COMP_CWORD={len(words)}\n_ferrymq ferrymq {words[-1]} ''\n"
            'echo "${COMPREPLY[@]}"'
        )
        return subprocess.check_output(["bash"], input=script, text=True).split()

    assert complete("list_q") == ["list_queues"]
    assert complete("set_policy", "--app") == ["--apply-to"]


def test_every_command_has_help(ferrymq):
    verbs = re.findall(r"(?m)^  (\w+)  ", ferrymq("--help"))
    assert len(verbs) > 50
    for verb in verbs:
        shown = ferrymq("help", verb)
        assert f"Usage: ferrymq {verb}" in shown
        assert not re.search(r"--\w+_", shown)
