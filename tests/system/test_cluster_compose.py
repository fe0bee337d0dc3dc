"""The settings that the Compose file mounts. No container is run."""

import os
import subprocess

from broker import ROOT, ferrymq

FOLDER = ROOT / "packaging/cluster"


def test_nats_takes_its_settings():
    command = [ROOT / "tests/nats-server", "-t", "--config", FOLDER / "nats.conf"]
    env = os.environ | {"SERVER_NAME": "nats1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_node_takes_its_settings():
    done = ferrymq("config", "check", FOLDER / "rabbitmq.conf")
    assert done.returncode == 0, done.stdout + done.stderr
