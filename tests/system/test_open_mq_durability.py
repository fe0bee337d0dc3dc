"""What Open MQ's clients were told holds through a restart and through `kill -9`."""

import pytest
from jms_client import DELIVERY_COUNT, REDELIVERED, Kind, Refusal, xid

SUCCESS = (4, 0x0400_0000)
pytestmark = pytest.mark.parametrize("how", ["stop", "kill"])


def move_in_a_branch(client, branch):
    """Takes a message from `in` and sends one to `out`."""
    client.send("in", b"taken")
    message, transaction = client.message(client.consume("in")), client.begin(branch)
    client.acknowledge(message, transaction)
    client.send("out", b"sent", transaction=transaction)
    client.request(Kind.END, branch, JMQXAFlags=SUCCESS)


@pytest.mark.parametrize("decision", [Kind.COMMIT, Kind.ROLLBACK])
def test_a_prepared_branch_waits_for_its_decision(broker, jms, api, how, decision):
    def depths():
        return [api.get("queues", "/", it)["messages"] for it in ("in", "out")]

    client, branch = jms(), xid("b1")
    move_in_a_branch(client, branch)
    client.request(Kind.PREPARE, branch)
    broker.restart(how)
    client = jms()
    assert (client.recover(), depths()) == ([branch], [0, 0])
    client.request(decision, branch)
    broker.restart(how)
    client = jms()
    assert client.recover() == []
    if decision == Kind.COMMIT:
        assert depths() == [0, 1]
        assert client.message(client.consume("out")).body == b"sent"
    else:
        assert depths() == [1, 0]
        message = client.message(client.consume("in"))
        assert (message.body, message.flags & REDELIVERED) == (b"taken", REDELIVERED)
        # After a crash, every message counts as delivered once more.
        assert int.from_bytes(message.items[DELIVERY_COUNT]) == 2 + (how == "kill")


@pytest.mark.parametrize("decision", [Kind.COMMIT, Kind.ROLLBACK])
def test_another_connection_prepares_a_branch(broker, jms, api, how, decision):
    branch = xid("b1")
    move_in_a_branch(jms(), branch)
    jms().request(Kind.PREPARE, branch)
    broker.restart(how)
    jms().request(decision, branch)
    depths = [api.get("queues", "/", it)["messages"] for it in ("in", "out")]
    assert depths == ([0, 1] if decision == Kind.COMMIT else [1, 0])


def test_an_open_branch_is_only_its_users_to_end(broker, jms, api, how):
    api.put("users", "bob", password="b", tags="")
    api.grant("/", "bob")
    client, manager, branch = jms(), jms(), xid("b1")
    client.send("out", b"sent", transaction=client.begin(branch))
    with pytest.raises(Refusal, match="not ended"):
        manager.request(Kind.PREPARE, branch)
    client.request(Kind.END, branch, JMQXAFlags=SUCCESS)
    with pytest.raises(Refusal, match="no such transaction"):
        jms(user="bob", password="b").request(Kind.PREPARE, branch)
    manager.request(Kind.ROLLBACK, branch)
    broker.restart(how)
    assert jms().recover() == []
    assert api.get("queues", "/", "out")["messages"] == 0


def test_a_branch_that_is_not_prepared_leaves_nothing(broker, jms, api, how):
    client = jms()
    client.send("in", b"taken")
    transaction = client.begin(xid("b1"))
    client.acknowledge(client.message(client.consume("in")), transaction)
    client.send("out", b"sent", transaction=transaction)
    broker.restart(how)
    assert jms().recover() == []
    assert [api.get("queues", "/", it)["messages"] for it in ("in", "out")] == [1, 0]


def test_a_branch_is_decided_only_by_its_user(broker, jms, api, how):
    api.put("users", "bob", password="b", tags="")
    api.grant("/", "bob")
    client, branch = jms(), xid("b1")
    move_in_a_branch(client, branch)
    # Its connection goes before the transaction manager has decided.
    client.request(Kind.GOODBYE)
    broker.restart(how)
    bob = jms(user="bob", password="b")
    assert bob.recover() == []
    with pytest.raises(Refusal, match="no such transaction"):
        bob.request(Kind.COMMIT, branch)
    jms().request(Kind.COMMIT, branch, JMQXAFlags=(4, 0x4000_0000))
    assert api.get("queues", "/", "out")["messages"] == 1


def test_a_durable_subscription_keeps_its_selector_and_messages(broker, jms, mq, how):
    terms = {"durable-subscriber-name": "d", "selector": "kind = 'a'"}
    subscriber = mq.stomp({"client-id": "c"})
    subscriber.subscribe("/topic/t", terms)
    subscriber.disconnect()
    for text in ("before", "after"):
        client = jms()
        for kind in "ba":
            client.send("topic:t", text.encode(), properties={"kind": kind})
        broker.restart(how)
    # The same subscription, by the binary protocol.
    client = jms()
    client.request(Kind.SET_CLIENT_ID, JMQClientID="c")
    consumer = client.consume("topic:t", JMQDurableName="d", JMQSelector="kind = 'a'")
    got = [client.message(consumer) for _ in range(2)]
    assert [(it.body, it["kind"]) for it in got] == [(b"before", "a"), (b"after", "a")]
