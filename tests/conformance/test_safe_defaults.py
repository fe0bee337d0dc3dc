"""What a broker with no settings must not lose, leak or get wrong. These are FerryMQ's own rules."""

import time

import pytest
import requests
from amqp_clients import QUORUM, Client, eventually, unique
from api_client import Api
from mqtt_clients import V5, V311, Kind
from pika.exceptions import ChannelClosedByBroker
from stomp_clients import HOST, OFFSET

ELSEWHERE = "https://elsewhere.example"


@pytest.fixture
def amqp(c):
    return c


def reader(api, pattern):
    """A user who may do everything, except read topics that the pattern does not allow."""
    user = api.user()
    api.grant("/", user)
    api.put(
        "topic-permissions", "/", user, exchange="amq.topic", write=".*", read=pattern
    )
    return user


def topics_heard(mqtt, user, topic_filter, topics, at_least=0):
    """Refusing the subscription is as good as filtering it."""
    client = mqtt(username=user, password="secret")
    if client.subscribe_all([(topic_filter, 1)])[0] >= 0x80:
        return []
    for topic in topics:
        mqtt().publish(topic, "x", qos=1)
    messages = client.drain(at_least=at_least)
    return [it.topic for it in messages if it.kind == Kind.PUBLISH]


# Leaks


@pytest.mark.parametrize("origin", [ELSEWHERE, "null"])
def test_a_foreign_page_is_not_guest(stomp, origin):
    answer = stomp.web(headers=[f"Origin: {origin}"]).login()
    assert answer.command == "ERROR"
    assert "origin" in (answer["message"] + answer.text).lower()


def test_a_page_on_localhost_is_guest(stomp):
    assert (
        stomp.web(headers=["Origin: http://localhost:3000"]).login().command
        == "CONNECTED"
    )


def test_a_real_user_logs_in_from_any_page(stomp, api):
    user = api.user()
    api.grant("/", user)
    client = stomp.web(headers=[f"Origin: {ELSEWHERE}"])
    assert client.login(login=user, passcode="secret").command == "CONNECTED"


def test_a_foreign_page_takes_nothing_by_ums(amqp):
    queue = amqp.queue()
    amqp.send(queue, "private")
    url = f"http://{HOST}:{8888 + OFFSET}/ums/simple?service=receive&destination={queue}&timeout=200"
    assert (
        "private"
        not in requests.post(url, headers={"Origin": ELSEWHERE}, timeout=10).text
    )
    assert amqp.depth(queue) == 1


def test_a_foreign_host_name_is_not_guest(api):
    assert api.status("GET", "whoami", headers={"Host": "elsewhere.example"}) in (
        401,
        403,
    )


def test_a_name_in_a_pattern_is_a_whole_level(mqtt, api):
    user = reader(api, r"^users\.{username}\.")
    own = [f"users/{user}/a"]
    assert topics_heard(mqtt, user, f"users/{user}/#", own, at_least=1) == own
    assert (
        topics_heard(mqtt, user, f"users/{user}.smith/#", [f"users/{user}.smith/a"])
        == []
    )


def test_a_wildcard_reads_nothing_that_is_forbidden(mqtt, api):
    user = reader(api, r"^(?!secret\.)")
    assert "secret/door" not in topics_heard(mqtt, user, "#", ["secret/door"])


def test_a_user_put_without_a_password_has_none(api):
    user = api.user("management")
    api.put("users", user, tags="management")
    assert Api(user, "secret").status("GET", "whoami") == 401


# Losses


def test_an_at_least_once_dead_letter_waits_for_its_queue(amqp):
    graveyard = amqp.queue_name()
    queue = amqp.queue(
        {
            **QUORUM,
            "x-overflow": "reject-publish",
            "x-dead-letter-strategy": "at-least-once",
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": graveyard,
        }
    )
    amqp.send(queue, "kept")
    amqp.reject(queue)
    time.sleep(0.3)
    amqp.ch.queue_declare(graveyard, durable=True)
    amqp.wait_depth(graveyard, 1)


def test_a_limit_that_nobody_set_destroys_nothing(api):
    with Client(vhost=api.vhost()) as client:
        queue = client.queue(QUORUM)
        client.send(queue, "poison")
        for _ in range(21):
            client.reject(queue, requeue=True)
        eventually(lambda: client.has_queue("mq.sys.dmq"))
        assert client.get("mq.sys.dmq").props.headers["x-first-death-queue"] == queue


def test_a_session_lasts_as_long_as_its_client_asks(mqtt):
    month = 30 * 86_400
    assert (
        mqtt.lasting(V5, session_expiry=month).connack.props.get(
            "session_expiry", month
        )
        == month
    )


def test_a_refused_send_is_an_error_without_a_receipt_too(stomp, amqp):
    queue, client = (
        amqp.queue({"x-max-length": 1, "x-overflow": "reject-publish"}),
        stomp(),
    )
    for _ in range(2):
        client.transmit("SEND", {"destination": f"/amq/queue/{queue}"}, "x")
    error = client.error()
    assert queue in error["message"] + error.text


def test_a_delivery_time_in_microseconds_is_refused(amqp):
    with pytest.raises(ChannelClosedByBroker, match="x-delivery-time"):
        amqp.send(
            amqp.queue(), "x", headers={"x-delivery-time": time.time_ns() // 1000}
        )


# Wrong results


def test_prefetch_is_each_consumers_for_every_client():
    with Client(client_properties={"product": "py-amqp"}) as client:
        channel, got = client.channel(prefetch=1), []
        for queue in (client.queue(), client.queue()):
            client.send(queue, "x")
            channel.basic_consume(queue, lambda *delivery: got.append(delivery))
        eventually(lambda: client.conn.process_data_events() or len(got) == 2)


def test_a_topic_always_matches_the_filter_that_brought_it(mqtt, amqp):
    root = unique()
    client = mqtt.subscriber(f"{root}/v1.2/+", version=V311)
    amqp.publish("amq.topic", f"{root}.v1.2.x")
    assert [it.topic for it in client.drain()] in ([], [f"{root}/v1.2/x"])


def test_not_in_is_never_true_of_another_type(amqp):
    queue = amqp.queue()
    amqp.send(queue, "number", headers={"colour": 0})
    amqp.send(queue, "text", headers={"colour": "blue"})
    inbox = amqp.consume(
        queue, arguments={"x-selector": "colour NOT IN ('red', 'green')"}
    )
    inbox.exactly(1)
    assert amqp.depth(queue) == 1
