"""Clients on any node of a healthy cluster see one broker."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from amqp_clients import QUORUM, bodies, channel_error, refusal, unique
from cluster import fixtures
from mqtt_clients import Kind, Will
from pika.exceptions import ChannelClosedByBroker

ROUNDS = 10
KINDS = pytest.mark.parametrize("arguments", [None, QUORUM], ids=["classic", "quorum"])
running, cluster = fixtures()


@pytest.fixture
def nodes(cluster):
    return cluster.nodes


def in_each_order(items):
    """Enough rounds for a change that spreads late to be caught."""
    return list(itertools.permutations(items)) * 3


def at_once(work, clients):
    barrier = threading.Barrier(len(clients))

    def run(client):
        barrier.wait()
        return work(client)

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(run, clients))


class TestDefinitions:
    @KINDS
    def test_each_change_holds_everywhere_once_answered(self, nodes, arguments):
        for a, b, c in in_each_order([node.amqp() for node in nodes]):
            exchange = a.exchange()
            queue = b.queue(arguments)
            c.ch.queue_bind(queue, exchange, "key")
            assert a.routes(exchange, "key")
            assert b.depth(queue) == 1
            c.ch.queue_unbind(queue, exchange, "key")
            assert not b.routes(exchange, "key")
            a.ch.queue_delete(queue)
            assert not c.routes("", queue)
            b.ch.exchange_delete(exchange)
            assert not a.has_exchange(exchange)

    def test_a_subscription_holds_everywhere_once_answered(self, nodes):
        publishers = {node: node.mqtt() for node in nodes}
        for a, b, c in in_each_order(nodes):
            topic, mqtt, stomp = unique(), a.mqtt(), b.stomp()
            mqtt.subscribe(topic)
            publishers[c].publish(topic, "first", qos=1)
            stomp.subscribe(f"/topic/{topic}")
            publishers[c].publish(topic, "second", qos=1)
            assert mqtt.payloads(2) == ["first", "second"]
            assert stomp.bodies(1) == ["second"]

    def test_users_virtual_hosts_and_policies_are_the_same_everywhere(self, nodes):
        a, b, c = nodes
        vhost, user = a.api().vhost(), b.api().user()
        c.api().grant(vhost, user, configure="^q-")
        a.api().policy(vhost, ".*", {"max-length": 1}, "queues")
        login = {"user": user, "password": "secret", "vhost": vhost}
        for node in nodes:
            client = node.amqp(**login)
            queue = client.queue()
            client.send(queue, "old", "new")
            assert bodies(client.drain(queue)) == ["new"]
            with channel_error(403):
                client.exchange()
        c.api().delete("users", user)
        assert "403" in refusal(port=5672 + a.offset, **login)

    @KINDS
    def test_declaring_one_queue_on_all_nodes_at_once_makes_one(self, nodes, arguments):
        def declare_and_send(client):
            client.ch.queue_declare(queue, durable=True, arguments=arguments)
            client.send(queue, "m")

        clients = [node.amqp() for node in nodes]
        for _ in range(ROUNDS):
            queue = unique()
            at_once(declare_and_send, clients)
            assert [client.depth(queue) for client in clients] == [3, 3, 3]

    def test_of_conflicting_declares_at_once_only_one_wins(self, nodes):
        def declare(client):
            arguments = {"x-max-length": clients.index(client)}
            try:
                client.channel().queue_declare(queue, durable=True, arguments=arguments)
            except ChannelClosedByBroker as closed:
                return closed.reply_code
            return 200

        clients = [node.amqp() for node in nodes]
        for _ in range(ROUNDS):
            queue = unique()
            assert sorted(at_once(declare, clients)) == [200, 406, 406]


class TestMqtt:
    def test_a_session_follows_its_client_from_node_to_node(self, nodes):
        client_id, topic, publisher = unique(), unique(), nodes[0].mqtt()
        old = nodes[0].lasting(client_id)
        old.subscribe(topic, 1)
        for node in nodes[1:] + nodes:
            publisher.publish(topic, "held", qos=1)
            held = old.receive(ack=False)
            new = node.lasting(client_id)
            assert new.connack.session_present
            (last,) = old.until_closed()
            assert (last.kind, last.reason) == (Kind.DISCONNECT, 0x8E)
            again = new.receive()
            assert (again.payload, again.id, again.dup) == (b"held", held.id, True)
            old = new
        old.assert_quiet()

    def test_a_client_id_without_a_session_is_taken_over_too(self, nodes):
        client_id, topic, watcher = unique(), unique(), nodes[2].mqtt()
        watcher.subscribe(topic)
        old = nodes[0].mqtt(client_id, will=Will(topic))
        new = nodes[1].mqtt(client_id)
        old.assert_thrown_out(0x8E)
        assert watcher.payloads(1) == ["gone"]
        new.ping()

    def test_a_qos_2_publish_that_is_repeated_on_another_node_arrives_once(self, nodes):
        client_id, topic, subscriber = unique(), unique(), nodes[2].mqtt()
        subscriber.subscribe(topic, 2)
        for node, dup in ((nodes[0], False), (nodes[1], True)):
            publisher = node.lasting(client_id)
            publisher.write(publisher.publish_packet(topic, "once", 2, dup=dup, id=7))
            publisher.expect(Kind.PUBREC, 7)
        publisher.answer(Kind.PUBREL, 7)
        publisher.expect(Kind.PUBCOMP, 7)
        publisher.publish(topic, "next", qos=2)
        assert subscriber.payloads(2) == ["once", "next"]

    def test_members_of_a_shared_subscription_on_all_nodes_take_turns(self, nodes):
        topic, members = unique(), [node.mqtt(receive_maximum=1) for node in nodes]
        for member in members:
            member.subscribe(f"$share/group/{topic}", 1)
        publisher, sent = nodes[0].mqtt(), [str(number) for number in range(30)]
        for payload in sent:
            publisher.publish(topic, payload, qos=1)
        # Its window is full with one, so each member must have been given its own.
        held = [member.receive(ack=False) for member in members]
        members[0].close()
        members[1].ack(held[1])
        done = [it.payload.decode() for it in held[1:]] + members[1].payloads(28)
        assert sorted(done, key=int) == sent
        members[1].assert_quiet()
