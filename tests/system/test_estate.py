"""Real tools and libraries that were written for RabbitMQ."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from amqp_clients import AMQP_PORT, HOST, eventually
from api_client import HTTP_PORT
from broker import ROOT
from commands import Commands
from nameko.exceptions import RemoteError
from nameko.standalone.rpc import ClusterRpcProxy

URL = f"amqp://guest:guest@{HOST}:{AMQP_PORT}/"
TOOLS = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=200, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_go_service(broker):
    assert run(ROOT / "target/go-client", URL) == "done\n"


def test_nameko_calls_and_events(broker):
    command = [TOOLS / "nameko", "run", "--broker", URL, "nameko_services"]
    with subprocess.Popen(command, cwd=ROOT / "tests/support") as services:
        try:
            ferrymq = Commands(broker.data)
            eventually(lambda: len(ferrymq.json("list_consumers")) == 3)
            with ClusterRpcProxy({"AMQP_URI": URL}, timeout=20) as rpc:
                assert rpc.orders.place("tea") == "placed tea"
                with pytest.raises(RemoteError, match="needs an item"):
                    rpc.orders.place("")
                eventually(lambda: rpc.audit.heard() == ["tea"])
        finally:
            services.kill()


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_ansible_sets_a_broker_up_and_then_finds_nothing_to_change(
    broker, api, tmp_path
):
    links = Commands(broker.data).link(tmp_path / "bin", "rabbitmqctl")
    env = links.env | {"HOME": str(tmp_path), "LANG": "C.UTF-8"}
    env["PATH"] = os.pathsep.join([str(tmp_path / "bin"), env["PATH"]])
    playbook = Path(__file__).with_name("estate.yml")
    variables = f"port={HTTP_PORT} ansible_python_interpreter={sys.executable}"
    command = [TOOLS / "ansible-playbook", "-e", variables, playbook]
    run(*command, env=env, stdin=subprocess.DEVNULL)
    queue = api.get("queues", "shop", "jobs")
    assert queue["effective_policy_definition"] == {"max-length": 5}
    assert api.get("users", "ann")["limits"]["max-connections"] == 5
    again = run(*command, env=env, stdin=subprocess.DEVNULL)
    assert "changed=0" in again, again


@pytest.mark.parametrize(
    "check",
    [
        "aliveness",
        "connections",
        "objects",
        "overview",
        "partition",
        "server",
        "watermark",
    ],
)
def test_nagios_finds_nothing_wrong(broker, check):
    # These ask for the node rabbit@ and the machine's name.
    is_of_node = check in ("partition", "server", "watermark")
    node = ["--node", socket.gethostname()] if is_of_node else []
    said = run(f"check_rabbitmq_{check}", "-H", HOST, "--port", str(HTTP_PORT), *node)
    assert " OK" in said
