"""Dead letters that the broker must keep, when their queues are on several nodes."""

import pytest
from amqp_clients import QUORUM, bodies, eventually
from cluster import Cluster
from openmq_clients import unique
from rotation import Rotation

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]
DMQ = "mq.sys.dmq"
DELIVERIES = 21


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(running):
    """It has no dead message queue."""
    with running.lent():
        running.nodes[0].amqp().ch.queue_delete(DMQ)
        yield running


def owner_first(cluster, queue):
    owner = eventually(lambda: cluster.owners()[queue])
    return [owner, *(it for it in cluster.nodes if it is not owner)]


def wait_for_waiting_letters(node, queue, count):
    node.api().poll("queues", "/", queue, until=lambda it: it["messages_dlx"] == count)


def wait_for_dead_messages(client, count):
    eventually(lambda: client.has_queue(DMQ))
    client.wait_depth(DMQ, count)


def exceed_the_delivery_limit(client, queue, text):
    client.send(queue, text)
    for _ in range(DELIVERIES):
        client.reject(queue, requeue=True)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_letter_with_no_route_outlives_its_node_and_moves_once(cluster, kind):
    client, target = cluster.nodes[0].amqp(), unique()
    queue = client.queue(
        {
            **QUORUM,
            "x-dead-letter-strategy": "at-least-once",
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": target,
        }
    )
    owner, other, _ = owner_first(cluster, queue)
    client, texts = other.amqp(), ["one", "two", "three"]
    for text in texts:
        client.send(queue, text)
        client.reject(queue)
    wait_for_waiting_letters(other, queue, 3)
    # Its confirm means that the shard has committed all that came before.
    client.send(queue, "alive")
    owner.kill()
    client.wait_depth(queue, 1)
    wait_for_waiting_letters(other, queue, 3)

    heir, *rest = owner_first(cluster, queue)
    (declarer,) = [it for it in rest if it is not owner]
    client = declarer.amqp()
    client.ch.queue_declare(target, durable=True, arguments={"x-queue-type": kind})
    wait_for_waiting_letters(declarer, queue, 0)
    client.send(queue, "still alive")
    heir.kill()
    assert bodies(client.drain(queue)) == ["alive", "still alive"]
    wait_for_waiting_letters(declarer, queue, 0)
    letters = client.drain(target)
    assert bodies(letters) == texts
    assert {it.props.headers["x-first-death-reason"] for it in letters} == {"rejected"}


def test_the_default_delivery_limit_makes_the_dead_message_queue(cluster):
    queue = cluster.nodes[0].amqp().queue(QUORUM)
    _, other, third = owner_first(cluster, queue)
    exceed_the_delivery_limit(other.amqp(), queue, "poison")
    client = third.amqp()
    wait_for_dead_messages(client, 1)
    (letter,) = client.drain(DMQ)
    assert letter.body == b"poison"
    assert letter.props.headers["x-first-death-queue"] == queue
    assert letter.props.headers["x-first-death-reason"] == "delivery_limit"
    assert client.drain(queue) == []


def test_a_replicated_message_stays_so_in_the_dead_message_queue(cluster):
    client = cluster.nodes[0].amqp()
    queue = client.queue(QUORUM)
    exceed_the_delivery_limit(client, queue, "poison")
    wait_for_dead_messages(client, 1)
    # These confirms mean that both logs have committed the move.
    for name in (DMQ, queue):
        client.send(name, "confirmed", delivery_mode=2)
    owner, other, _ = owner_first(cluster, DMQ)
    owner.kill()
    other.amqp().wait_depth(DMQ, 2)
    # STOMP declares the queue, and names no type.
    reader = other.stomp()
    reader.subscribe(f"/queue/{DMQ}")
    assert reader.message().body == b"poison"


@pytest.mark.parametrize("kind", ["classic", "quorum"])
@pytest.mark.parametrize("place", [0, 1], ids=["at the owner", "elsewhere"])
def test_open_mqs_nack_makes_the_dead_message_queue(cluster, mq, kind, place):
    client, queue = cluster.nodes[0].amqp(), unique()
    client.ch.queue_declare(queue, durable=True, arguments={"x-queue-type": kind})
    nodes = owner_first(cluster, queue)
    with Rotation([nodes[place].offset]):
        consumer = mq.stomp()
    consumer.send(f"/queue/{queue}", "poison")
    consumer.subscribe(f"/queue/{queue}", {"ack": "client-individual"})
    consumer.request("NACK", {"id": consumer.message().headers["ack"]})
    client = nodes[2].amqp()
    wait_for_dead_messages(client, 1)
    consumer.disconnect()
    with Rotation([nodes[2].offset]):
        reader = mq.stomp()
    reader.subscribe(f"/queue/{DMQ}")
    assert reader.message().body == b"poison"
    assert client.drain(queue) == []


def test_expired_messages_are_held_to_the_cap(cluster, jms):
    node, queue = cluster.nodes[0], unique()
    with node.api() as api:
        policy = api.own("policies", "/", unique())
        api.put("policies", "/", policy, pattern="dmq$", definition={"max-length": 2})
        with Rotation([node.offset]):
            jms().send(queue, b"kept")
        client = node.amqp()
        client.drain(queue)
        client.send(queue, *"abcde", expiration="1", delivery_mode=2)
        eventually(lambda: any("dead_letter_refused" in it.log for it in cluster.nodes))
        wait_for_dead_messages(client, 2)
