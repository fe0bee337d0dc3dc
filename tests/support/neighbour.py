"""A second broker beside the one under test: another FerryMQ, or the real RabbitMQ."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import pika
import pytest
import requests
from broker import ROOT, Broker
from certificates import authority, tls_settings
from ports import STANDARD_PORTS, free_offset
from stomp_clients import HOST

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
RABBITMQ = Path(os.environ.get("RABBIT_PREFIX", CACHE / "peers/rabbitmq")) / "bin"
EPMD_PORT = 4369
DISTRIBUTION_PORT = 25672
PORTS = (*STANDARD_PORTS, EPMD_PORT, DISTRIBUTION_PORT)
BOOT_SECONDS = 120


def _why_rabbitmq_is_missing():
    failure = Path(f"{RABBITMQ.parent}.failed")
    if failure.exists():
        return failure.read_text().strip()
    return "RabbitMQ is not installed; `bench/rabbitmq install` installs it"


needs_rabbitmq = pytest.mark.skipif(
    not (RABBITMQ / "rabbitmq-server").exists(), reason=_why_rabbitmq_is_missing()
)


class Neighbour:
    """It also listens with TLS, for clients that have a certificate from its authority."""

    def __init__(self, folder):
        self.offset = free_offset(PORTS)
        self.authority = authority(folder)
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.auth = ("guest", "guest")
        # RabbitMQ closes an idle connection within seconds, and may do so as a request leaves.
        self.http.headers["Connection"] = "close"

    def settings(self, offset):
        return (
            f"listeners.ssl.default = {HOST}:{5671 + offset}\n"
            f"management.ssl.ip = {HOST}\nmanagement.ssl.port = {15671 + offset}\n"
            f"prometheus.tcp.ip = {HOST}\nprometheus.tcp.port = {15692 + offset}\n"
        ) + "".join(
            tls_settings(
                self.authority.server(),
                self.authority,
                family,
                fail_if_no_peer_cert="true",
            )
            for family in ("ssl_options", "management.ssl")
        )

    @contextlib.contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def kill_and_start(self):
        self.kill()
        self.start()

    def url(self, login="guest:guest", tls=False):
        scheme, port = ("https", 15671) if tls else ("http", 15672)
        return f"{scheme}://{login}@{HOST}:{port + self.offset}"

    def api(self, verb, *path, **body):
        tail = "/".join(quote(segment, safe="") for segment in path)
        url = f"http://{HOST}:{15672 + self.offset}/api/{tail}"
        response = self.http.request(verb, url, json=body or None, timeout=60)
        assert response.ok, f"{verb} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def connect(self, vhost):
        where = pika.ConnectionParameters(HOST, 5672 + self.offset, vhost, heartbeat=0)
        return pika.BlockingConnection(where)


@contextlib.contextmanager
def ferrymq(folder):
    neighbour = Neighbour(folder)
    with Broker(folder) as broker, neighbour.http:
        settings = neighbour.settings(0) + "management.tcp.port = 15672\n"
        command = broker.command(settings, neighbour.offset)
        broker.start(command=command)

        neighbour.kill, neighbour.start = (
            broker.kill,
            lambda: broker.start(command=command),
        )
        yield neighbour


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def rabbitmq(folder, settings="", plugins=()):
    """It has an epmd and a home folder of its own, so that it leaves nothing behind."""
    neighbour = Neighbour(folder)
    offset, log = neighbour.offset, folder / "rabbitmq.log"
    neighbour.env = {
        "PATH": f"{RABBITMQ}:{os.environ['PATH']}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(EPMD_PORT + offset),
        "RABBITMQ_NODENAME": f"reference{offset}@localhost",
        # Erlang's schedulers would otherwise spin while they wait, at the cost of other tests.
        "ERL_FLAGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        "RABBIT_PREFIX": str(RABBITMQ.parent),
        "RABBIT_STATE": str(folder / "rabbitmq"),
        "RABBIT_CONF": neighbour.settings(offset) + settings,
        "RABBIT_PLUGINS": ",".join(["rabbitmq_prometheus", *plugins]),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(_running([RABBITMQ / "epmd"], env=neighbour.env))
        stack.enter_context(neighbour.http)
        server = None

        def start():
            nonlocal server
            output = stack.enter_context(log.open("w"))
            streams = {"stdout": output, "stderr": output}
            command = [ROOT / "bench/rabbitmq", str(offset)]
            # The script and Erlang's process get a group of their own, to be killed together.
            server = stack.enter_context(
                _running(command, env=neighbour.env, process_group=0, **streams)
            )
            deadline = time.monotonic() + BOOT_SECONDS
            while "completed with" not in log.read_text():
                is_coming = server.poll() is None and time.monotonic() < deadline
                assert is_coming, log.read_text()
                time.sleep(0.2)

        def kill():
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()

        start()
        neighbour.kill, neighbour.start = kill, start
        yield neighbour


def fixtures(plugins=()):
    """A module's `rabbitmq` and `other_ferrymq`, and a fixture that gives each in turn."""

    @pytest.fixture(scope="module", name="rabbitmq")
    def real(tmp_path_factory):
        with rabbitmq(tmp_path_factory.mktemp("rabbitmq"), plugins=plugins) as running:
            yield running

    @pytest.fixture(scope="module")
    def other_ferrymq(tmp_path_factory):
        with ferrymq(tmp_path_factory.mktemp("ferrymq")) as running:
            yield running

    @pytest.fixture(
        params=["other_ferrymq", pytest.param("rabbitmq", marks=needs_rabbitmq)]
    )
    def either(request):
        return request.getfixturevalue(request.param)

    return real, other_ferrymq, either
