"""What RabbitMQ 4.3 adds to queues and exchanges, as its source has it."""

import time
from collections import Counter

import pytest
from amqp_clients import QUORUM, await_close, bodies, channel_error, eventually
from pika.exceptions import NackError

HOUR = 3_600_000


def retries(kind, least, most=None):
    arguments = {**QUORUM, "x-delayed-retry-type": kind, "x-delayed-retry-min": least}
    return arguments | ({"x-delayed-retry-max": most} if most else {})


def give_back(c, queue, how):
    channel = c.channel()
    tag = c.get(queue, auto_ack=False, channel=channel).method.delivery_tag
    if how != "close":
        getattr(channel, f"basic_{how}")(tag, requeue=True)
    channel.close()


@pytest.mark.parametrize("how", ["nack", "reject", "close"])
@pytest.mark.parametrize("kind", ["all", "failed", "returned", "disabled"])
def test_beyond_rabbitmq_the_type_says_which_messages_wait(c, api, kind, how):
    queue = c.queue(retries(kind, HOUR))
    c.send(queue, "first", "second")
    give_back(c, queue, how)
    waits = kind in ("all", "returned" if how == "nack" else "failed")
    c.wait_depth(queue, 2 - waits)
    shown = api.poll("queues", "/", queue, until=lambda it: it["messages"] == 2)
    assert shown["messages_delayed"] == waits
    assert bodies(c.drain(queue)) == (["second"] if waits else ["first", "second"])


@pytest.mark.slow
def test_beyond_rabbitmq_the_wait_grows_with_each_failure(c):
    queue = c.queue(retries("all", 200, 500))
    c.send(queue, "m")
    inbox = c.consume(queue).wait(1)
    for count, least in enumerate([0.2, 0.4, 0.5], 1):
        began = time.monotonic()
        inbox.channel.basic_reject(inbox[-1].method.delivery_tag)
        again = inbox.wait(count + 1)[-1]
        assert time.monotonic() - began >= least - 0.01
        assert again.props.headers["x-delivery-count"] == count


def test_beyond_rabbitmq_a_nack_does_not_count_towards_the_limit(c):
    queue = c.queue(retries("all", 1) | {"x-delivery-limit": 1})
    c.send(queue, "m")
    for _ in range(4):
        give_back(c, queue, "nack")
    assert c.get(queue).method.redelivered


def test_beyond_rabbitmq_a_queue_with_a_waiting_message_is_not_empty(c, api):
    queue = c.queue(retries("all", HOUR))
    c.send(queue, "m")
    give_back(c, queue, "reject")
    api.poll("queues", "/", queue, until=lambda it: it["messages_delayed"] == 1)
    with channel_error(406, "not empty"):
        c.channel().queue_delete(queue, if_empty=True)
    assert c.ch.queue_purge(queue).method.message_count == 1


def test_beyond_rabbitmq_operator_policies_lengthen_the_wait_and_decide_on_overflow(
    c, api
):
    queue = c.queue(QUORUM)
    own = {"delayed-retry-type": "failed", "delayed-retry-min": 1, "max-length": 1}
    api.policy(
        "/", f"^{queue}$", own | {"overflow": "drop-head", "initial-cluster-size": 3}
    )
    imposed = {"delayed-retry-type": "all", "delayed-retry-min": HOUR}
    imposed["overflow"] = "reject-publish"
    path = ("operator-policies", "/", api.own("operator-policies", "/", queue))
    api.put(*path, pattern=f"^{queue}$", definition=imposed)
    effective = api.get("queues", "/", queue)["effective_policy_definition"]
    assert imposed.items() <= effective.items()
    c.send(queue, "m")
    give_back(c, queue, "nack")
    api.poll("queues", "/", queue, until=lambda it: it["messages_delayed"] == 1)
    with pytest.raises(NackError):
        c.send(queue, "more")


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_beyond_rabbitmq_a_consumer_has_a_timeout_of_its_own(c, api, kind):
    queue = c.queue({"x-queue-type": kind, "x-consumer-timeout": HOUR})
    c.send(queue, "a", "b")
    patient = c.consume(queue, prefetch=1).wait(1)
    hasty = c.consume(queue, prefetch=1, arguments={"x-consumer-timeout": 100})
    with channel_error(406, "timed out after 100 ms"):
        await_close(hasty.channel)
    assert c.get(queue).method.redelivered
    patient.ack(0)
    (listed,) = api.get("queues", "/", queue)["consumer_details"]
    assert listed["consumer_timeout"] == HOUR
    with channel_error(406, "x-consumer-timeout"):
        c.consume(queue, arguments={"x-consumer-timeout": "soon"})


def spread(c, kind, keys, **props):
    """Which of three queues each message has reached."""
    exchange = c.exchange(kind)
    queues = [c.bound(exchange) for _ in range(3)]
    for key in keys:
        c.publish(exchange, key, key, **props)
    eventually(lambda: sum(map(c.depth, queues)) == len(keys))
    return [Counter(bodies(c.drain(queue))) for queue in queues]


@pytest.mark.parametrize("kind", ["x-random", "x-local-random"])
def test_beyond_rabbitmq_a_random_exchange_spreads_one_key(c, kind):
    assert all(spread(c, kind, ["same"] * 90, headers={"CC": ["other"]}))


def test_beyond_rabbitmq_a_modulus_hash_keeps_each_key_to_one_queue(c):
    queues = spread(c, "x-modulus-hash", [f"key{n}" for n in range(60)] * 2)
    assert all(queue and set(queue.values()) == {2} for queue in queues)
