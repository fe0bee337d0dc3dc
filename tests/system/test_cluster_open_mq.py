"""What Open MQ's clients leave on one node of a cluster, they find from another."""

import pytest
from cluster import Cluster
from jms_client import REDELIVERED, Kind, Refusal, place, xid
from openmq_clients import ADMIN, monitor, simple, simple_ok, unique
from rotation import Rotation
from ums_clients import begin


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture
def nodes(shared):
    with shared.lent():
        yield shared.nodes


@pytest.fixture
def name():
    return unique()


def at(node, connect, *arguments, **options):
    with Rotation([node.offset]):
        return connect(*arguments, **options)


def waiting_receive(node, name, sid):
    link = at(node, begin, "receive", sid=sid, destination=name, timeout=60_000)
    node.api().poll("queues", "/", name, until=lambda it: it["consumers"] == 1)
    return link


def test_a_sid_carries_its_transaction_through_every_node(nodes, name):
    body = "ż" * 1_000_000
    sid = at(nodes[0], simple_ok, "login", transacted="true").text
    where = {"sid": sid, "destination": name}
    at(nodes[1], simple_ok, "send", body, **where)
    at(nodes[2], simple_ok, "commit", sid=sid)
    for ending in ("rollback", "commit"):
        for node in nodes:
            listing = at(node, monitor, "queryDestination", destination=name, **ADMIN)
            assert "numOfMsgs=1" in listing.text
        assert at(nodes[1], simple_ok, "receive", **where).text == body
        at(nodes[2], simple_ok, ending, sid=sid)
    at(nodes[1], simple_ok, "close", sid=sid)
    assert nodes[0].api().get("queues", "/", name)["messages"] == 0
    assert "unknown" in at(nodes[2], simple, "send", **where).text


def test_guests_sid_is_of_no_use_to_a_foreign_page_on_any_node(nodes, name):
    where = {"sid": at(nodes[0], simple_ok, "login").text, "destination": name}
    at(nodes[1], simple_ok, "send", "private", **where)
    foreign = {"Origin": "https://elsewhere.example"}
    for node in nodes:
        refusal = at(node, simple, "receive", "", foreign, **where)
        assert "elsewhere.example" in refusal.text
    assert at(nodes[2], simple_ok, "receive", **where).text == "private"


def test_a_caller_who_hangs_up_on_another_node_loses_nothing(nodes, name):
    sid = at(nodes[0], simple_ok, "login").text
    waiting_receive(nodes[1], name, sid).close()
    # This waits for its turn at the sid, which it gets only once the receive is called off.
    at(nodes[2], simple_ok, "send", "kept", sid=sid, destination=name)
    assert at(nodes[2], simple_ok, "receive", sid=sid, destination=name).text == "kept"


def test_a_node_that_dies_while_it_forwards_a_receive_loses_nothing(nodes, name):
    sid = at(nodes[0], simple_ok, "login").text
    at(nodes[0], simple, "receive", destination=name, timeout=1)
    link = waiting_receive(nodes[1], name, sid)
    nodes[1].kill()
    link.close()
    at(nodes[0], simple_ok, "send", "kept", destination=name)
    assert at(nodes[2], simple_ok, "receive", sid=sid, destination=name).text == "kept"


def test_a_client_id_has_one_holder_in_the_cluster(nodes, jms, name):
    first, second = at(nodes[0], jms), at(nodes[1], jms)
    first.request(Kind.SET_CLIENT_ID, JMQClientID=name)
    for shares in (False, True):
        with pytest.raises(Refusal, match="is in use"):
            second.request(Kind.SET_CLIENT_ID, JMQClientID=name, JMQShare=shares)
    first.request(Kind.GOODBYE)
    second.request(Kind.SET_CLIENT_ID, JMQClientID=name)


def test_a_client_id_is_shared_across_nodes(nodes, jms, name):
    for node in nodes[:2]:
        at(node, jms).request(Kind.SET_CLIENT_ID, JMQClientID=name, JMQShare=True)
    with pytest.raises(Refusal, match="is in use"):
        at(nodes[2], jms).request(Kind.SET_CLIENT_ID, JMQClientID=name)


def test_a_subscription_in_use_elsewhere_is_not_replaced(nodes, jms, name):
    terms = {"JMQSharedSubscriptionName": name, "JMQJMSShare": True}
    at(nodes[0], jms).consume(f"topic:{name}", **terms)
    with pytest.raises(Refusal, match="has a consumer"):
        at(nodes[1], jms).consume(f"topic:other.{name}", **terms)


def test_a_client_that_reconnects_elsewhere_gets_all_that_it_held(nodes, jms, name):
    def settle_in(client):
        client.request(Kind.SET_CLIENT_ID, JMQClientID=name)
        temporary = f"temporary_destination://queue/{name}/1/1"
        client.request(Kind.CREATE_DESTINATION, **place(temporary))
        return client.consume(f"topic:{name}", JMQDurableName="d")

    client = at(nodes[0], jms)
    consumer = settle_in(client)
    client.send(f"topic:{name}", b"unacknowledged")
    client.message(consumer)
    for node in nodes[1:]:
        lost, client = client, at(node, jms, JMQConnectionID=client.id)
        message = client.message(settle_in(client))
        assert (message.body, message.flags & REDELIVERED) == (
            b"unacknowledged",
            REDELIVERED,
        )
        with pytest.raises(Refusal, match="taken over"):
            lost.message(consumer)


def test_a_branch_is_prepared_through_another_node(nodes, jms, name):
    worker, manager, branch = at(nodes[2], jms), at(nodes[0], jms), xid(name)
    consumer = manager.consume(name)
    worker.send(name, b"sent", transaction=worker.begin(branch))
    worker.request(Kind.END, branch, JMQXAFlags=(4, 0x0400_0000))
    manager.request(Kind.PREPARE, branch)
    assert manager.recover() == [branch]
    manager.request(Kind.COMMIT, branch)
    assert manager.message(consumer).body == b"sent"


def test_a_prepared_branch_is_decided_while_its_node_is_down(nodes, jms, name):
    preparer, manager, branch = at(nodes[2], jms), at(nodes[0], jms), xid(name)
    consumer = manager.consume(name)
    preparer.send(name, b"sent", transaction=preparer.begin(branch))
    preparer.request(Kind.PREPARE, branch)
    assert manager.recover() == [branch]
    nodes[2].kill()
    assert manager.recover() == [branch]
    manager.request(Kind.COMMIT, branch)
    assert manager.message(consumer).body == b"sent"
    nodes[2].start()
    with pytest.raises(Refusal, match="no such transaction"):
        manager.request(Kind.COMMIT, branch)
