"""A lifetime starts when the message is sent, however late its transaction commits."""

import time

import pytest
from jms_client import Kind, place, xid

pytestmark = pytest.mark.usefixtures("broker")


@pytest.fixture(params=["open", "prepared"])
def late_commit(request, jms, amqp):
    """`q` gets one message that has expired by the commit, and one that has not."""
    amqp.queue(name="dead")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    amqp.queue(name="q", arguments=to_dead)
    client, branch = jms(), xid("b")
    transaction, end = client.begin(branch), int(time.time() * 1000) + 1000
    client.send("q", b"stale", transaction=transaction, expires=end)
    client.send("q", b"fresh", transaction=transaction, expires=end + 600_000)
    if request.param == "prepared":
        client.request(Kind.PREPARE, branch)
    while time.time() * 1000 <= end + 100:
        time.sleep(0.01)
    client.request(Kind.COMMIT, branch)


def by_jms(jms, mq):
    client = jms()
    return client.message(client.consume("q")).body.decode()


def by_stomp(jms, mq):
    client = mq.stomp()
    client.subscribe("/queue/q", {"ack": "client"})
    return client.message().body.decode()


def by_ums(jms, mq):
    return mq.ums().receive("q")


@pytest.mark.parametrize("receive", [by_jms, by_stomp, by_ums])
def test_it_is_dead_lettered_and_not_delivered(late_commit, jms, mq, amqp, receive):
    assert receive(jms, mq) == "fresh"
    properties, body = amqp.get("dead")[-2:]
    assert (body, properties.headers["x-last-death-reason"]) == (b"stale", "expired")


def test_an_expired_message_goes_to_the_dead_message_queue(jms):
    client = jms()
    client.send("orders", b"late", expires=int(time.time() * 1000) + 50)
    letter = client.message(client.consume("mq.sys.dmq"))
    assert letter.body == b"late"
    assert letter["JMS_SUN_DMQ_UNDELIVERED_REASON"] == "EXPIRED"


def test_a_browser_does_not_find_it(late_commit, jms):
    ids = jms().request(Kind.BROWSE, **place("q")).body
    assert len(ids) == 32


def test_amqps_lifetime_of_zero_still_reaches_a_waiting_consumer(jms, amqp):
    client = jms()
    consumer = client.consume("q")
    amqp.publish("q", b"now", exchange="", expiration="0")
    assert client.message(consumer).body == b"now"
