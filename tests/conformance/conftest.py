"""Black-box tests that hold for FerryMQ and, unless their names say otherwise, RabbitMQ.

Each file gets a broker with default settings. With OTHER_BROKER=1 they talk instead to
whatever listens on 127.0.0.1 at the standard ports plus PORT_OFFSET. With CLUSTER=1 they
share a cluster of three nodes, and each new connection goes to the next node. With
CLUSTER=sharded, that keeps all MQTT subscriptions in shards.
"""

import os

import pytest
from amqp_clients import AMQP_PORT, PORT_OFFSET, Client
from api_client import HTTP_PORT, Api
from broker import Broker
from cluster import Cluster
from mqtt_clients import MqttClients
from rotation import Rotation
from stomp_clients import Amqp, StompClients

IS_CLUSTER = bool(os.environ.get("CLUSTER"))


@pytest.fixture(scope="session")
def rotation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    is_sharded = os.environ["CLUSTER"] == "sharded"
    settings = {"cluster.shard_sessions_at": 0} if is_sharded else {}
    with Cluster(folder, settings, first_offset=PORT_OFFSET) as cluster:
        with Rotation([node.offset for node in cluster.start().nodes]) as rotation:
            yield rotation
        assert [node.joins for node in cluster.nodes] == [1, 1, 1], "one was expelled"


@pytest.fixture(scope="module", autouse=True)
def broker(tmp_path_factory, request):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        if IS_CLUSTER:
            # The management tests check the port of the connection that their module opens,
            # and only the first node has the standard one.
            request.getfixturevalue("rotation").spared_port = AMQP_PORT
        elif not os.environ.get("OTHER_BROKER"):
            broker.start()
        yield


@pytest.fixture(autouse=IS_CLUSTER)
def in_turn(rotation, request):
    # This test asks the node that answers whether it listens on the first node's port.
    is_local = request.node.name == "test_health_checks"
    rotation.spared_port = HTTP_PORT if is_local else None


@pytest.fixture
def amqp():
    with Amqp() as view:
        yield view


@pytest.fixture
def stomp(amqp):
    with StompClients() as clients:
        yield clients


@pytest.fixture
def mqtt():
    with MqttClients() as clients:
        yield clients


@pytest.fixture
def c():
    with Client() as client:
        yield client


@pytest.fixture
def api():
    with Api() as client:
        yield client
