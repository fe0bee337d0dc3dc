"""A publisher learns whether a queue on another node took its message."""

import pytest
from cluster import Cluster
from jms_client import Refusal
from mqtt_clients import V5, V311, Kind
from rotation import Rotation

ROOM_FOR_ONE = {"x-max-length": 1, "x-overflow": "reject-publish"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start().nodes


@pytest.fixture
def queue(nodes):
    """A queue of the first node, which is also bound to the topic of its name."""
    owner = nodes[0].amqp()
    name = owner.queue(ROOM_FOR_ONE)
    owner.channel().queue_bind(name, "amq.topic", name)
    with Rotation([nodes[1].offset]):
        yield name
    assert [it.body for it in owner.drain(name)] == [b"taken"]
    nodes[0].close_clients()


@pytest.mark.parametrize("qos", [1, 2])
def test_mqtt_5_is_told_of_a_refusal(queue, mqtt, qos):
    client = mqtt(V5)
    assert client.publish(queue, "taken", qos).reason == 0
    assert client.publish(queue, "refused", qos).reason == 0x83


@pytest.mark.parametrize(("qos", "answer"), [(1, Kind.PUBACK), (2, Kind.PUBREC)])
def test_mqtt_3_gets_no_acknowledgement_of_a_refusal(queue, mqtt, qos, answer):
    client = mqtt(V311)
    client.write(
        client.publish_packet(queue, "taken", qos, id=1)
        + client.publish_packet(queue, "refused", qos, id=2)
        + client.publish_packet("elsewhere", "", qos, id=3)
    )
    client.expect(answer, 1)
    client.expect(answer, 3)


def test_stomp_ends_at_a_refusal(queue, stomp):
    client = stomp()
    for body in ("taken", "refused"):
        client.transmit(
            "SEND", body=body, destination=f"/amq/queue/{queue}", receipt=body
        )
    assert client.expect("RECEIPT")["receipt-id"] == "taken"
    error = client.error()
    assert (error["message"], error["receipt-id"]) == ("precondition_failed", "refused")


def test_jms_is_told_of_a_refusal(queue, jms):
    client = jms()
    client.send(queue, b"taken")
    with pytest.raises(Refusal, match="full"):
        client.send(queue, b"refused")
