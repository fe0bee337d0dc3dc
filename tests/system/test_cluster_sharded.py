"""A virtual host whose MQTT subscriptions are kept in shards, and retained messages, which always are."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import neighbour
import pytest
from amqp_clients import QUORUM, channel_error, unique
from cluster import fixtures
from links import Side
from mqtt_clients import Will
from pika.exceptions import NackError
from stomp_clients import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]
running, cluster = fixtures({"cluster.shard_sessions_at": 0})


@pytest.fixture
def name():
    return unique("c")


def queue_of(client_id):
    return f"mqtt-subscription-{client_id}qos1"


def offline(node, client_id, *filters, **login):
    client = node.lasting(client_id, **login)
    for it in filters:
        client.subscribe(it, 1)
    client.disconnect()


def test_every_node_routes_a_subscription_from_its_answer_to_its_end(cluster, name):
    publishers = [node.amqp() for node in cluster.nodes]
    assert not any(it.routes("amq.topic", f"{name}.x") for it in publishers)
    subscriber = cluster.nodes[0].mqtt()
    for filter in (f"{name}/x", f"{name}/+", "+/x"):
        subscriber.subscribe(filter, 1)
        assert all(it.routes("amq.topic", f"{name}.x") for it in publishers)
        assert len(subscriber.payloads(3)) == 3
        subscriber.unsubscribe(filter)
        assert not any(it.routes("amq.topic", f"{name}.x") for it in publishers)


def test_every_node_lists_counts_and_exports_the_queues(cluster):
    api = cluster.nodes[0].api()
    vhost, user = api.vhost(), api.user("management")
    api.grant(vhost, user)
    ids = [f"c{it}" for it in range(12)]
    for it in ids:
        login = {"username": f"{vhost}:{user}", "password": "secret"}
        offline(cluster.nodes[0], it, f"t/{it}", **login)
    queues = sorted(map(queue_of, ids))
    for node in cluster.nodes:
        totals = node.api(user, "secret").get("overview")["object_totals"]
        assert totals["queues"] == len(ids)
    for node in cluster.nodes:
        api = node.api()
        assert sorted(it["name"] for it in api.get("queues", vhost)) == queues
        bindings = api.get("exchanges", vhost, "amq.topic", "bindings", "source")
        assert sorted(it["destination"] for it in bindings) == queues
        exported = api.get("definitions", vhost)
        assert sorted(it["name"] for it in exported["queues"]) == queues
    api.post("definitions", vhost, **exported)
    assert len(api.get("queues", vhost)) == len(ids)

    api.delete("vhosts", vhost)
    api.put("vhosts", vhost)
    api.grant(vhost, user)
    assert not cluster.nodes[1].lasting("c0", **login).connack.session_present
    assert api.get("queues", vhost) == []


def test_any_node_reaches_a_sessions_queue_by_its_name(cluster, name):
    first, second, third = cluster.nodes
    for number, node in enumerate([second, third] * 3):
        client_id = f"{name}-{number}"
        queue, client = queue_of(client_id), node.amqp()
        offline(first, client_id, client_id)
        client.send(queue, "by name")
        client.ch.queue_bind(queue, "amq.topic", f"more.{client_id}")
        first.amqp().publish("amq.topic", f"more.{client_id}", "bound")
        assert node.api().get("queues", "/", queue)["messages"] == 2
        assert [it.body for it in client.drain(queue)] == [b"by name", b"bound"]
        with channel_error(406, "can be bound only to 'amq.topic'"):
            client.channel().queue_bind(queue, "amq.fanout")
        node.api().delete("queues", "/", queue)
        assert not first.amqp().routes("amq.topic", client_id)


@pytest.mark.parametrize("way", ["dead letter", "delay", "will", "transaction"])
def test_a_message_waits_for_routes_that_its_node_has_not_loaded(cluster, name, way):
    subscriber = cluster.nodes[0].mqtt()
    subscriber.subscribe(f"{name}/x", 1)
    node, key = cluster.nodes[1], f"{name}.x"
    client = node.amqp()
    if way == "dead letter":
        route = {
            "x-dead-letter-exchange": "amq.topic",
            "x-dead-letter-routing-key": key,
        }
        client.send(client.queue({**QUORUM, **route, "x-message-ttl": 0}), "m")
    elif way == "delay":
        kind = {"x-delayed-type": "fanout"}
        client.ch.exchange_declare(name, "x-delayed-message", arguments=kind)
        client.ch.exchange_bind("amq.topic", name)
        client.publish(name, key, "m", headers={"x-delay": 50})
    elif way == "will":
        node.mqtt(will=Will(f"{name}/x", b"m", qos=1)).close()
    else:
        channel = client.conn.channel()
        channel.tx_select()
        channel.basic_publish("amq.topic", key, b"m")
        channel.tx_commit()
    assert subscriber.payloads(1) == ["m"]


def test_dead_letters_keep_their_order_while_their_routes_are_loaded(cluster, name):
    client = cluster.nodes[1].amqp()
    client.ch.exchange_declare(name, "fanout")
    dying = client.queue({"x-dead-letter-exchange": "amq.topic", "x-message-ttl": 0})
    client.ch.queue_bind(dying, name)
    subscriber = cluster.nodes[0].mqtt()
    subscriber.subscribe(f"{name}/#", 1)
    sent, channel = [str(it) for it in range(200)], client.conn.channel()
    for number, text in enumerate(sent):
        channel.basic_publish(name, f"{name}.{number // 10}", text)
    assert subscriber.payloads(len(sent)) == sent


@pytest.mark.parametrize("way", ["alone", "in a transaction"])
def test_a_dead_letter_that_finds_no_subscription_waits_for_one(cluster, name, way):
    node = cluster.nodes[1]
    client = node.amqp()
    route = {
        "x-dead-letter-exchange": "amq.topic",
        "x-dead-letter-routing-key": name,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }
    client.send(queue := client.queue(QUORUM | route), "m")
    channel = client.conn.channel()
    if way != "alone":
        channel.tx_select()
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)
    if way != "alone":
        channel.tx_commit()
    node.api().poll("queues", "/", queue, until=lambda it: it["messages_dlx"] == 1)
    subscriber = cluster.nodes[0].mqtt()
    subscriber.subscribe(name, 1)
    assert subscriber.payloads(1) == ["m"]


def test_a_limit_of_queues_and_a_policy_hold_for_all_sessions(cluster):
    first, second, _ = cluster.nodes
    api = first.api()
    vhost = api.vhost()
    api.grant(vhost, "guest")
    login = {"username": f"{vhost}:guest", "password": "guest"}
    for number in range(6):
        offline(first, f"c{number}", f"t/{number}", **login)
    client = second.amqp(vhost=vhost)
    keys = [f"t.{it}" for it in range(6)]
    assert all(client.routes("amq.topic", it) for it in keys)
    limit = {"max-length": 1, "overflow": "reject-publish"}
    api.put("policies", vhost, "p", pattern="^mqtt", definition=limit)
    for key in keys:
        with pytest.raises(NackError):
            client.publish("amq.topic", key)
    api.put("vhost-limits", vhost, "max-queues", value=6)
    with channel_error(406, "queue limit"):
        client.channel().queue_declare("seventh", durable=True)


def test_a_deleted_users_subscriptions_keep_its_topic_permissions(cluster, name):
    first, second, third = cluster.nodes
    api = first.api()
    user = api.user()
    api.grant("/", user)
    ids = [f"{name}-{it}" for it in range(6)]
    for it in ids:
        offline(first, it, f"{it}/#", username=user, password="secret")
    rights = {"exchange": "amq.topic", "write": "", "read": "public$"}
    api.put("topic-permissions", "/", user, **rights)
    second.api().delete("users", user)
    client = third.amqp()
    for it in ids:
        assert client.routes("amq.topic", f"{it}.public")
        assert not client.routes("amq.topic", f"{it}.private")


def test_nothing_forbidden_is_routed_as_a_user_who_subscribes_is_deleted(cluster, name):
    first, second, third = cluster.nodes
    api = first.api()
    user = api.user()
    api.grant("/", user)
    rights = {"exchange": "amq.topic", "write": "", "read": r"\.[^.]+\.[^s].*$"}
    api.put("topic-permissions", "/", user, **rights)
    subscriber = second.lasting(name, username=user, password="secret")
    subscribed, client = [], third.amqp()

    def subscribe_until_refused():
        with contextlib.suppress(ConnectionError, AssertionError):
            for number in itertools.count():
                subscriber.subscribe(f"{name}/{number}/+", 1)
                subscribed.append(number)

    with ThreadPoolExecutor() as pool:
        subscribing = pool.submit(subscribe_until_refused)
        eventually(lambda: len(subscribed) > 20, "it has subscribed")
        deleting = pool.submit(api.delete, "users", user)
        while not deleting.done():
            assert not client.routes("amq.topic", f"{name}.0.secret")
        deleting.result()
        subscribing.result()
    for number in subscribed:
        assert client.routes("amq.topic", f"{name}.{number}.public")
    for number in range(len(subscribed) + 1):
        assert not client.routes("amq.topic", f"{name}.{number}.secret")


def test_subscriptions_of_all_nodes_travel_upstream(cluster, name, tmp_path):
    for number, node in enumerate(cluster.nodes):
        offline(node, f"{name}-{number}", f"{name}/{number}")
    with neighbour.ferrymq(tmp_path) as other:
        upstream, here = Side(other.offset), Side(cluster.nodes[0].offset)
        here.federate("amq.topic", upstream)
        for number, node in enumerate(cluster.nodes):
            upstream.await_binding("amq.topic", f"{name}.{number}")
            node.mqtt().subscribe(f"{name}/new/{number}")
            upstream.await_binding("amq.topic", f"{name}.new.{number}")
        here.api.delete("policies", "/", "amq.topic")


def test_subscriptions_and_retained_messages_outlast_each_node(cluster, name):
    ids = [f"{name}-{it}" for it in range(12)]
    for number, it in enumerate(ids):
        client = cluster.nodes[number % 3].lasting(it)
        client.subscribe(f"{name}/{it}", 1)
        # This comes behind the retained messages, so none of those is owed afterwards.
        client.publish(f"{name}/{it}", "first", 1)
        assert client.payloads(1) == ["first"]
        client.disconnect()
    for victim, other in zip(
        cluster.nodes, [*cluster.nodes[1:], cluster.nodes[0]], strict=True
    ):
        publisher = other.mqtt()
        for it in ids:
            publisher.publish(f"{name}/{it}", "before", 1, retain=True)
        victim.kill()
        for it in ids:
            publisher.publish(f"{name}/{it}", "after", 1)
        reader = other.mqtt()
        reader.subscribe(f"{name}/+", 1)
        assert reader.payloads(len(ids)) == ["before"] * len(ids)
        reader.disconnect()
        cluster.start()
    listed = cluster.nodes[0].api().get("mqtt", "sessions", "/")
    assert [len(it["queues"]) for it in listed if it["client_id"] in ids] == [1] * len(
        ids
    )
    for it in ids:
        assert cluster.nodes[0].lasting(it).payloads(6) == ["before", "after"] * 3
