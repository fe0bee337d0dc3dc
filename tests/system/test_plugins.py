"""`enabled_plugins` and `ferrymq plugins`, on a running broker and a stopped one."""

import json
import os
import shutil
import socket

import pytest
from broker import ferrymq
from stomp_clients import HOST, OFFSET, STOMP_PORT

PORTS = {
    "amqp": 5672,
    "mqtt": 1883,
    "stomp": 61613,
    "web_mqtt": 15675,
    "web_stomp": 15674,
    "management": 15672,
    "prometheus": 15692,
}
ALL = set(PORTS)
PORTS["examples"] = 15670  # off until enabled


def listening():
    def answers(port):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port + OFFSET)) == 0

    return {name for name, port in PORTS.items() if answers(port)}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "enabled_plugins"


@pytest.fixture
def plugins(idle_broker):
    def run(*arguments, code=0):
        done = ferrymq("plugins", *arguments, "--data-dir", idle_broker.data)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


def test_with_no_file_every_plain_listener_is_on(broker):
    assert listening() == ALL


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("[].", set()),
        ("[rabbitmq_management,rabbitmq_mqtt].\n", {"management", "mqtt"}),
        ("[rabbitmq_web_stomp_examples].", {"examples", "web_stomp", "stomp"}),
    ],
)
def test_a_file_decides(idle_broker, file, text, names):
    file.write_text(text)
    idle_broker.start()
    assert listening() == {"amqp", *names}


def test_the_variable_names_the_file(idle_broker, file, tmp_path):
    file.write_text("[rabbitmq_mqtt].")
    (tmp_path / "other").write_text("[rabbitmq_stomp].")
    idle_broker.start(env={"RABBITMQ_ENABLED_PLUGINS_FILE": tmp_path / "other"})
    assert listening() == {"amqp", "stomp"}


def test_a_file_that_is_no_list_stops_the_start(idle_broker, file):
    file.write_text("rabbitmq_mqtt\n")
    assert f"{file} must be one list" in idle_broker.complaint()


def test_what_ferrymq_lacks_is_told_and_stays_in_the_file(idle_broker, file, plugins):
    names = "rabbitmq_mqt,rabbitmq_peer_discovery_k8s,rabbitmq_stream_management"
    file.write_text(f"[{names}].")
    idle_broker.start()
    assert listening() == {"amqp", "management"}
    assert "the nearest is rabbitmq_mqtt" in idle_broker.log
    assert "does not have rabbitmq_stream_management" in idle_broker.log
    assert "k8s" not in idle_broker.log
    plugins("enable", "rabbitmq_stomp")
    assert file.read_text() == f"[{names}].\n".replace("k8s,", "k8s,rabbitmq_stomp,")


def test_a_running_broker_changes_at_once_and_for_good(broker, plugins, stomp, mqtt):
    leaving, staying = stomp(), mqtt()
    report = plugins("disable", "rabbitmq_stomp", "rabbitmq_prometheus")
    assert "rabbitmq_web_stomp is now disabled" in report
    assert listening() == ALL - {"stomp", "web_stomp", "prometheus"}
    assert [it.command for it in leaving.until_closed()] == ["ERROR"]
    plugins("enable", "rabbitmq_web_stomp")
    stomp(web=True).send("/topic/t")
    staying.disconnect()
    broker.restart("kill")
    assert listening() == ALL - {"prometheus"}


def test_management_goes_and_comes_back(broker, plugins):
    with socket.create_connection((HOST, PORTS["management"] + OFFSET)):
        plugins("disable", "--all")
    assert listening() == {"amqp"}
    plugins("enable", "rabbitmq_management")
    assert listening() == {"amqp", "management"}


def test_the_first_change_starts_from_the_default_set(idle_broker, plugins):
    assert "[  ] rabbitmq_web_stomp_examples" in plugins("list")
    assert "next start" in plugins("enable", "rabbitmq_web_stomp_examples")
    plugins("disable", "rabbitmq_web_mqtt")
    idle_broker.start()
    assert listening() == ALL - {"web_mqtt"} | {"examples"}
    assert plugins("list", "-e", "-m", "web_").split()[:2] == [
        "rabbitmq_web_stomp",
        "rabbitmq_web_stomp_examples",
    ]


def test_a_stopped_brokers_file_is_found_without_its_arguments(
    idle_broker, file, plugins
):
    file.write_text("[rabbitmq_mqtt].")
    idle_broker.start().stop()
    assert "no broker is running" in plugins("list", "--online", code=1)
    plugins("enable", "rabbitmq_stomp")
    assert file.read_text() == "[rabbitmq_mqtt,rabbitmq_stomp].\n"


def test_an_offline_change_waits_for_the_next_start(idle_broker, file, plugins):
    file.write_text("[].")
    idle_broker.start()
    plugins("enable", "--offline", "rabbitmq_mqtt")
    plugins("enable", "rabbitmq_stomp")
    assert listening() == {"amqp", "stomp"}
    idle_broker.restart("stop")
    assert listening() == {"amqp", "mqtt", "stomp"}


@pytest.mark.parametrize("is_running", [True, False])
def test_set_leaves_only_what_it_names(idle_broker, file, plugins, is_running):
    file.write_text("[rabbitmq_management,rabbitmq_stream].")
    idle_broker.start()
    if not is_running:
        idle_broker.stop()
    plugins("set", "rabbitmq_stomp", "nonesuch", code=1)
    plugins("is_enabled", "rabbitmq_management", "rabbitmq_event_exchange")
    assert "rabbitmq_management is now disabled" in plugins("set", "rabbitmq_web_mqtt")
    assert file.read_text() == "[rabbitmq_web_mqtt].\n"
    assert listening() == ({"amqp", "mqtt", "web_mqtt"} if is_running else set())
    assert "rabbitmq_stomp is not enabled" in plugins(
        "is_enabled", "rabbitmq_mqtt", "rabbitmq_stomp", code=1
    )
    plugins("set")
    assert file.read_text() == "[].\n"


def test_list_takes_a_regular_expression_and_gives_json(broker, plugins):
    assert plugins("list", "-m", r"^rabbitmq_web_stomp\b") == "rabbitmq_web_stomp\n"
    listed = json.loads(plugins("list", "-v", "_examples$", "--formatter", "json"))
    name = "rabbitmq_web_stomp_examples"
    assert listed["plugins"] == [
        {"name": name, "enabled": "not_enabled", "running": False}
    ]


def test_a_port_in_use_changes_nothing(idle_broker, file, plugins):
    file.write_text("[].")
    idle_broker.start()
    with socket.create_server((HOST, STOMP_PORT)):
        assert "is in use" in plugins(
            "enable", "rabbitmq_mqtt", "rabbitmq_stomp", code=1
        )
    assert (listening(), file.read_text()) == ({"amqp"}, "[].")


@pytest.mark.parametrize("is_running", [True, False])
def test_other_plugins(idle_broker, plugins, is_running):
    if is_running:
        idle_broker.start()
    assert "built in" in plugins("enable", "rabbitmq_consistent_hash_exchange")
    assert "no effect" in plugins("enable", "rabbitmq_peer_discovery_k8s")
    assert "does not have" in plugins("enable", "rabbitmq_stream", code=1)
    assert "nearest is rabbitmq_mqtt" in plugins("disable", "mqtt", code=1)


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs Linux")
def test_a_change_on_one_core_which_has_a_runtime_of_its_own(idle_broker, plugins):
    core = str(min(os.sched_getaffinity(0)))
    idle_broker.start(command=["taskset", "-c", core, *idle_broker.command()])
    plugins("disable", "rabbitmq_mqtt")
    plugins("enable", "rabbitmq_mqtt")
    assert listening() == ALL - {"web_mqtt"}
