"""Topic permissions hold whichever node a subscriber, its queue and the publisher are on."""

import pytest
from amqp_clients import bodies, unique
from cluster import Cluster

NO_SECRETS = r"^(?!secret\.)"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture
def nodes(running):
    with running.lent():
        yield running.nodes


@pytest.fixture
def user(nodes):
    name, api = unique("u"), nodes[0].api()
    api.put("users", name, password="secret")
    api.grant("/", name)
    return name


def limit(node, user, read):
    rule = {"exchange": "amq.topic", "read": read, "write": r"^own\."}
    node.api().put("topic-permissions", "/", user, **rule)


def test_a_binding_and_a_dead_letter_route_go_by_their_maker(nodes, user):
    limit(nodes[0], user, NO_SECRETS)
    client, guest = nodes[1].amqp(user=user, password="secret"), nodes[2].amqp()
    hers, everything = client.bound("amq.topic", "#"), guest.bound("amq.topic", "#")
    dying = client.queue({"x-dead-letter-exchange": "amq.topic", "x-message-ttl": 0})
    client.ch.queue_bind(dying, "amq.fanout")
    guest.publish("amq.topic", "secret.door", "secret")
    for key in "foreign.x", "own.x":
        guest.publish("amq.fanout", key, key)
    assert bodies(client.consume(hers).exactly(1)) == ["own.x"]
    assert bodies(guest.consume(everything).exactly(2)) == ["secret", "own.x"]
    client.ch.queue_delete(dying)


def test_a_member_is_passed_over_as_its_permissions_change(nodes, user):
    other = nodes[0].lasting(unique("c"))
    other.subscribe("$share/g/#", 1)
    other.disconnect()
    limit(nodes[0], user, NO_SECRETS)
    member, publisher = nodes[1].mqtt(username=user, password="secret"), nodes[2].mqtt()
    member.subscribe("$share/g/#", 1)
    for topic in "secret/a", "open/a":
        publisher.publish(topic, topic, 1)
    assert member.payloads(1) == ["open/a"]
    limit(nodes[0], user, r"^(?!open\.)")
    publisher.publish("open/b", "open/b", 1)
    assert member.payloads(1) == ["secret/a"]
    member.assert_quiet()
    assert nodes[2].lasting(other.client_id).payloads(1) == ["open/b"]
