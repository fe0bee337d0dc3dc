"""Three NATS servers and three nodes, all real and all on loopback."""

import contextlib

import pytest
from amqp_clients import Client, Wire
from api_client import Api
from broker import Broker
from member import Member
from mqtt_clients import V5, Mqtt
from nats_server import NatsServer
from pika.spec import Confirm
from ports import free_offset, release_offset
from relay import Relay
from stomp_clients import HOST, Stomp, TcpLink

SHARDS = 8


class Node(Member):
    """`settings` is its rabbitmq.conf, and may be changed before a start."""

    def __init__(self, folder, settings, offset=None):
        super().__init__(folder)
        self.settings, self.offset = settings, offset or free_offset()
        self.broker = Broker(folder)
        self.data = self.broker.data
        self._links = []

    def __exit__(self, *_):
        super().__exit__()
        self.close_clients()
        release_offset(self.offset)
        assert not (self.folder / "log").exists() or "panicked" not in self.log

    @property
    def name(self):
        return (self.data / "node").read_text().splitlines()[0]

    @property
    def joins(self):
        """How often this process has joined. Each time it prints a table, between blank lines."""
        return self.output.count("\n\n") // 2

    def is_ready(self):
        return self.is_running and self.joins > 0

    def command(self):
        return self.broker.command(self._config(), self.offset)

    def complaint(self):
        """Runs a start that must fail, and returns its one line."""
        return self.broker.complaint(self._config(), self.offset)

    def _config(self):
        return "".join(f"{key} = {it}\n" for key, it in self.settings.items())

    def amqp(self, **options):
        client = Client(port=5672 + self.offset, heartbeat=0, **options)
        self._links.append(client.conn)
        return client

    def confirming(self, **login):
        """A bare AMQP connection in confirm mode, for when an answer may not come."""
        wire = Wire(5672 + self.offset)
        self._links.append(wire.sock)
        assert isinstance(wire.open(**login).call(Confirm.Select()), Confirm.SelectOk)
        return wire

    def api(self, *login):
        api = Api(*login, port=15672 + self.offset)
        self._links.append(api.http)
        return api

    def mqtt(self, client_id=None, version=V5, **options):
        client = Mqtt(self.link(1883), version)
        assert client.connect(client_id, **options).reason == 0, client.connack
        return client

    def lasting(self, client_id, **options):
        """Starts or resumes an MQTT session that outlives its connection."""
        return self.mqtt(client_id, clean=False, session_expiry=3600, **options)

    def stomp(self, **headers):
        client = Stomp(self.link(61613))
        assert client.login(**headers).command == "CONNECTED", client.connected
        return client

    def link(self, port):
        self._links.append(TcpLink(port + self.offset))
        return self._links[-1]

    def close_clients(self):
        while self._links:
            link = self._links.pop()
            # Each library has its own error for a connection that is gone already.
            with contextlib.suppress(Exception):
                if getattr(link, "is_open", True):
                    link.close()


class Cluster(contextlib.ExitStack):
    """Nothing runs until `start`, and nothing after the `with` block.

    `settings` go to every node. Only with `has_relays` can a member be cut off.
    """

    def __init__(self, folder, settings=None, has_relays=False, first_offset=None):
        super().__init__()
        self._folder, self._has_relays = folder, has_relays
        self._settings = {"cluster.shards": SHARDS, **(settings or {})}
        self.nodes, self.servers = [], []
        for number in range(3):
            server = NatsServer(folder / f"nats{number}")
            self.servers.append(self.enter_context(server))
        for server in self.servers:
            server.route_to([self._route(server, it) for it in self.servers])
        for offset in (first_offset, None, None):
            self.add_node(offset)

    @property
    def members(self):
        return [*self.servers, *self.nodes]

    def add_node(self, offset=None):
        """Does not start it."""
        node = Node(self._folder / f"node{len(self.nodes)}", {}, offset)
        self.nodes.append(self.enter_context(node))
        ports = [self._path(it.port, node) for it in self.servers]
        urls = ",".join(f"nats://{HOST}:{port}" for port in ports)
        node.settings = {
            "cluster.nats.servers": urls,
            # Or it would try port 8222, which may be somebody else's.
            "cluster.nats.monitoring": ",".join(it.monitoring for it in self.servers),
            **self._settings,
        }
        return node

    def start(self):
        """Starts whatever does not run, and undoes every other fault."""
        for members in (self.servers, self.nodes):
            start_together(members)
        return self

    @contextlib.contextmanager
    def lent(self):
        """To one of several tests, which leaves it whole and without clients."""
        yield self
        for node in self.start().nodes:
            node.close_clients()

    def owners(self):
        """The node of each queue in the default virtual host, as the first ready one says."""
        named = {node.name: node for node in self.nodes if node.is_ready()}
        with next(iter(named.values())).api() as api:
            return {it["name"]: named.get(it["node"]) for it in api.get("queues", "/")}

    def _route(self, source, target):
        if source is target:
            return target.route_port
        return self._path(target.route_port, source, target)

    def _path(self, port, *ends):
        """A port that leads to `port` unless one of `ends` is cut off."""
        if not self._has_relays:
            return port
        relay = self.enter_context(Relay(port))
        for end in ends:
            end.relays.append(relay)
        return relay.port


def start_together(members):
    for member in members:
        member.heal()
        if member.is_running:
            member.thaw()
        else:
            member.launch()
    for member in members:
        member.wait_ready()


def fixtures(settings=None):
    """A module's `running` cluster, and `cluster`, which lends that to each of its tests."""

    @pytest.fixture(scope="module")
    def running(tmp_path_factory):
        with Cluster(tmp_path_factory.mktemp("cluster"), settings) as cluster:
            yield cluster.start()

    @pytest.fixture
    def cluster(running):
        with running.lent():
            yield running

    return running, cluster
