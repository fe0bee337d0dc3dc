"""Starting each broker alike, and running the load generator on it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/dist"
FERRYMQ = "FerryMQ"
START_SECONDS = 600
MQTT_PORT = 1883
PORTS = (MQTT_PORT, 5672, 15674, 61613)

# No broker may drop a QoS 0 message, and each gets a window of at least 1000 at QoS 1.
RABBITMQ_CONF = """
mqtt.prefetch = 1000
mqtt.mailbox_soft_limit = 0
listeners.ssl.default = 127.0.0.1:{amqps}
mqtt.listeners.ssl.default = 127.0.0.1:{mqtts}
ssl_options.certfile = {folder}/certificate.pem
ssl_options.keyfile = {folder}/key.pem
ssl_options.verify = verify_none
"""
FLASHMQ_CONF = """
thread_count {cores}
allow_anonymous true
log_level error
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 268435456
client_max_write_buffer_size 268435456
listen {{
  protocol mqtt
  inet_protocol ip4
  inet4_bind_address 127.0.0.1
  port {mqtt}
  tcp_nodelay true
}}
listen {{
  protocol mqtt
  inet_protocol ip4
  inet4_bind_address 127.0.0.1
  port {mqtts}
  tcp_nodelay true
  fullchain {folder}/certificate.pem
  privkey {folder}/key.pem
}}
"""
MOSQUITTO_CONF = """
listener {mqtt} 127.0.0.1
allow_anonymous true
set_tcp_nodelay true
sys_interval 0
log_type error
"""

Report = dict[str, Any]


def pinned(index: int) -> list[str]:
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def descendants(pid: int) -> Iterator[int]:
    yield pid
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield from descendants(int(child))


def report_of(loadgen: list[object]) -> Report:
    run = subprocess.run([*map(str, loadgen)], stdout=subprocess.PIPE, check=False)
    print(run.stdout.decode(), end="", file=sys.stderr, flush=True)
    report: Report = json.loads(run.stdout)
    return report


@contextlib.contextmanager
def new_folder() -> Iterator[Path]:
    """With a certificate in it. Not in /tmp, where a sync may cost nothing."""
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        request = """openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=bench
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
            -keyout key.pem -out certificate.pem"""
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
        yield Path(folder)


@dataclass
class Running:
    name: str
    folder: Path
    is_pinned: bool
    # Of the process that does its work.
    pid: int
    seconds_to_start: float


@dataclass
class Bench:
    offset: int
    seconds: float
    # Those of peers that are installed apart. `None` for one that is not there.
    binaries: dict[str, str | None]
    has_failed: bool = False
    # Which core a broker is pinned to, and RabbitMQ's further plugins.
    core: int = 0
    plugins: str = ""

    def has(self, name: str) -> bool:
        return self.binaries.get(name, name) is not None

    def offset_of(self, name: str) -> int:
        return self.offset + 10 * [FERRYMQ, "RabbitMQ", *self.binaries].index(name)

    @contextlib.contextmanager
    def running(
        self, name: str, folder: Path, is_pinned: bool = True
    ) -> Iterator[Running]:
        offset = self.offset_of(name)
        if any(is_listening(port + offset) for port in PORTS):
            sys.exit(f"something listens at offset {offset}; choose another")
        command, settings = self._command(name, folder, is_pinned)
        (folder / "conf").write_text(settings)
        ports = (MQTT_PORT,) if name in self.binaries else PORTS
        env = {**os.environ, "RABBIT_STATE": str(folder), "RABBIT_CONF": settings}
        env["RABBIT_PLUGINS"] = self.plugins
        start = time.monotonic()
        with subprocess.Popen(
            (pinned(self.core) if is_pinned else []) + command,
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if name == FERRYMQ else None,
        ) as process:
            try:
                while not all(is_listening(port + offset) for port in ports):
                    waited = time.monotonic() - start
                    if process.poll() is not None or waited > START_SECONDS:
                        sys.exit(f"{name} did not start")
                    time.sleep(waited / 50)
                waited = time.monotonic() - start
                yield Running(name, folder, is_pinned, _worker(process.pid), waited)
            finally:
                process.terminate()

    def load(self, broker: Running, scenario: str, *options: object) -> Report:
        command: list[object] = [*(pinned(1) if broker.is_pinned else [])]
        command += [BUILT / "loadgen", scenario, *options, "--timeout", 900]
        command += ["--peer", broker.name, "--pid", broker.pid]
        command += ["--offset", self.offset_of(broker.name), "--seconds", self.seconds]
        command += ["--authority", broker.folder / "certificate.pem"]
        report = report_of(command)
        self.has_failed |= not report["ok"]
        return report

    def _command(
        self, name: str, folder: Path, is_pinned: bool
    ) -> tuple[list[str], str]:
        """And the text of its settings."""
        # FerryMQ adds the offset by itself.
        offset = 0 if name == FERRYMQ else self.offset_of(name)
        values = {
            "folder": folder,
            "cores": 1 if is_pinned else len(os.sched_getaffinity(0)),
            "mqtt": MQTT_PORT + offset,
            "mqtts": 8883 + offset,
            "amqps": 5671 + offset,
        }
        conf, data = folder / "conf", folder / "data"
        ours = ["serve", "--bind", "127.0.0.1", "--port-offset", self.offset]
        commands: dict[str, tuple[list[object], str]] = {
            FERRYMQ: (
                [BUILT / "ferrymq", *ours, "--config", conf, "--data-dir", data],
                RABBITMQ_CONF,
            ),
            "RabbitMQ": ([ROOT / "bench/rabbitmq", offset], RABBITMQ_CONF),
            "FlashMQ": ([self.binaries["FlashMQ"], "-c", conf], FLASHMQ_CONF),
            "Mosquitto": ([self.binaries["Mosquitto"], "-c", conf], MOSQUITTO_CONF),
        }
        command, settings = commands[name]
        return [*map(str, command)], settings.format(**values)


def _worker(pid: int) -> int:
    """RabbitMQ's is a child of its script."""
    names = {
        Path(f"/proc/{it}/comm").read_text().strip(): it for it in descendants(pid)
    }
    return names.get("beam.smp", pid)
