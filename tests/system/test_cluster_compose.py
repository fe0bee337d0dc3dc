"""The settings that the Compose file mounts, and those of the docs. No container is run."""

import os
import re
import subprocess

import pytest
from broker import ROOT, ferrymq
from member import Member
from networks import Machine

FOLDER = ROOT / "packaging/cluster"
PASSWORD = "0123456789abcdef"


def variable(name):
    """As Compose gives it to a NATS server."""
    text = (FOLDER / "compose.yaml").read_text()
    found = re.search(rf"^  {name}: (?:'(.*)'|>-((?:\n    .*)+))", text, re.MULTILINE)
    value = " ".join((found[1] or found[2]).split())
    return re.sub(r"\$\{NATS_PASSWORD.*?\}", PASSWORD, value)


def of_compose():
    variables = {it: variable(it) for it in ("NATS_PASSWORD", "NATS_ROUTES")}
    return (FOLDER / "nats.conf").read_text(), variables | {"SERVER_NAME": "nats1"}


def of_docs():
    text = (ROOT / "docs/cluster.md").read_text()
    return re.search("```text\n(server_name.*?)```", text, re.DOTALL)[1], {}


class Server(Member):
    def __init__(self, folder, config):
        super().__init__(folder)
        self._config = folder / "nats.conf"
        self._config.write_text(re.sub("/data|/var/lib/nats", str(folder), config))

    def command(self):
        return [ROOT / "tests/nats-server", "--config", self._config]

    def is_ready(self):
        return "Server is ready" in self.log and "route connections" in self.log


@pytest.mark.parametrize("sample", [of_compose, of_docs])
def test_nats_takes_its_settings_and_asks_everybody_for_a_login(tmp_path, sample):
    config, variables = sample()
    with Machine() as machine, Server(tmp_path / "nats", config) as server:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        server.wrapper = [*machine.enter, "env", *assignments]
        server.start()
        for port in (4222, 6222):
            read = f"head -n 1 </dev/tcp/127.0.0.1/{port}"
            greeting = subprocess.check_output([*machine.enter, "bash", "-c", read])
            assert b'"auth_required":true' in greeting


def test_a_node_takes_its_settings():
    env = os.environ | {"NATS_PASSWORD": PASSWORD}
    done = ferrymq("config", "check", FOLDER / "rabbitmq.conf", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
