"""What is left of a cluster's messages and sessions when nodes and NATS servers go."""

import os
import select
import shutil
import time

import pytest
from amqp_clients import QUORUM, bodies, publish_frames, unique
from api_client import HTTP_PORT
from cluster import Cluster, fixtures, start_together
from commands import Commands
from fault_load import PERSISTENT, has_input, read_all
from member import RECOVERY
from mqtt_clients import Kind, Will
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.spec import Basic, BasicProperties, Connection, Queue
from stomp_clients import HOST, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]
CLASSIC = {"x-queue-type": "classic"}
MIB = 1 << 20
HEARS_BLOCKED = {"capabilities": {"connection.blocked": True}}
# Enough of a kind for each node to own some.
SPREAD = 8
running, cluster = fixtures({"default_queue_type": "quorum"})


def others(cluster, node):
    return [it for it in cluster.nodes if it is not node]


class Holdings:
    """Several of each thing that is replicated."""

    def __init__(self, node):
        self.topic, client = unique(), node.amqp()
        self.names = [unique() for _ in range(SPREAD)]
        self.queues = [client.queue(it) for it in (QUORUM, None) * SPREAD]
        for queue in self.queues:
            client.ch.queue_bind(queue, "amq.topic", self.topic)
        for name in self.names:
            session = node.lasting(name)
            session.subscribe(self.topic, 1)
            session.disconnect()

    def fill(self, node, text):
        mqtt, stomp = node.mqtt(), node.stomp()
        for name in self.names:
            stomp.send(f"/queue/{name}", text)
            mqtt.retain(f"{self.topic}/{name}", text)
        mqtt.publish(self.topic, text, qos=1)

    def take(self, node, text):
        """Nothing that was taken before may come back."""
        client = node.amqp()
        for queue in self.queues + self.names:
            assert bodies(client.drain(queue)) == [text]
        for name in self.names:
            session = node.lasting(name)
            assert session.connack.session_present
            assert session.payloads(1) == [text]
            # Its answer waits for the log, so the acknowledgement before it is stored too.
            session.subscribe(self.topic, 1)
            session.disconnect()
        late = node.mqtt()
        late.subscribe(f"{self.topic}/+")
        assert late.payloads(SPREAD) == [text] * SPREAD


def test_what_is_replicated_outlives_each_node(cluster):
    holdings = Holdings(cluster.nodes[0])
    for node in cluster.nodes:
        holdings.fill(node, str(node))
        node.kill()
        holdings.take(others(cluster, node)[0], str(node))
        node.start()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_restart_of_everything_loses_nothing(cluster, how):
    first, second, third = cluster.nodes
    holdings, client = Holdings(first), first.amqp()
    holdings.fill(second, "kept")
    classic, user = client.queue(CLASSIC), first.api().user("management")
    client.send(classic, "kept", delivery_mode=2)
    for member in reversed(cluster.members):
        getattr(member, how)()
    cluster.start()
    holdings.take(third, "kept")
    assert bodies(third.amqp().drain(classic)) == ["kept"]
    assert second.api(user, "secret").get("whoami")["name"] == user


def test_a_classic_queue_serves_all_nodes_and_is_down_only_with_its_own(cluster):
    home, near, far = cluster.nodes
    queue = home.amqp().queue(CLASSIC)
    home.amqp().send(queue, "taken", delivery_mode=2)
    assert bodies([far.amqp().get(queue)]) == ["taken"]
    # Their confirms wait for a sync, which stores the removal above as well.
    for node in (near, far):
        node.amqp().send(queue, str(node), delivery_mode=2)
    home.kill()
    with pytest.raises(ChannelClosedByBroker):
        near.amqp().get(queue)
    # It must not be made anew elsewhere, which would hide its messages.
    with pytest.raises(ChannelClosedByBroker):
        far.amqp().ch.queue_declare(queue, durable=True, arguments=CLASSIC)
    meanwhile = near.confirming()
    meanwhile.send(*publish_frames(1, queue, b"meanwhile", PERSISTENT))
    home.start()
    was_confirmed = isinstance(meanwhile.method(), Basic.Ack)
    expected = [str(near), str(far)] + ["meanwhile"] * was_confirmed
    assert bodies(far.amqp().drain(queue)) == expected


def test_a_dead_nodes_wills_are_published_once_and_its_messages_return(cluster):
    watching, doomed, living = cluster.nodes
    topic, watcher = unique(), watching.mqtt()
    watcher.subscribe(topic, 1)
    wills = [str(number) for number in range(SPREAD)]
    for text in wills[::2]:
        doomed.mqtt(will=Will(topic, text, qos=1))
    for text in wills[1::2]:
        doomed.lasting(unique(), will=Will(topic, text, qos=1))
    bystanders = [living.mqtt(will=Will(topic, "alive")) for _ in range(SPREAD)]
    client = watching.amqp()
    queues = [client.queue(it) for it in (CLASSIC, QUORUM)]
    for queue in queues:
        client.send(queue, "held")
        doomed.amqp().get(queue, auto_ack=False)
    doomed.kill()
    assert sorted(watcher.payloads(SPREAD)) == wills
    assert all(client.get(queue).method.redelivered for queue in queues)
    doomed.start().mqtt().publish(topic, "back", qos=1)
    assert watcher.payloads(1) == ["back"]
    watcher.assert_quiet()
    for bystander in bystanders:
        bystander.ping()


def test_what_waited_for_a_dead_nodes_consumer_comes_late_only_as_redelivered(cluster):
    home, doomed, _ = cluster.nodes
    client, texts = home.amqp(), [str(number) for number in range(8)]
    queue = client.queue(CLASSIC)
    doomed.amqp().consume(queue)
    inbox = client.consume(queue)
    doomed.kill()
    for text in texts:
        client.send(queue, text)
    assert sorted(bodies(inbox.wait(len(texts)))) == texts
    unflagged = bodies([it for it in inbox if not it.method.redelivered])
    assert unflagged == texts[1::2]


def test_without_a_quorum_nothing_is_acknowledged_and_nothing_is_lost(cluster):
    first, second, third = cluster.nodes
    topic, client, session = unique(), first.amqp(), third.lasting(unique())
    queue, classic = client.queue(QUORUM), client.queue(CLASSIC)
    session.subscribe(topic, 1)
    client.send(queue, "before")
    publishers = [node.confirming(**HEARS_BLOCKED) for node in cluster.nodes]
    declarer, mqtt, stomp = first.confirming(), second.mqtt(), third.stomp()
    for server in cluster.servers[:2]:
        server.kill()

    for publisher in publishers:
        publisher.send(*publish_frames(1, queue, b"during", PERSISTENT))
    declarer.cast(Queue.Declare(queue=unique(), durable=True))
    mqtt.write(mqtt.publish_packet(topic, "during", qos=1))
    stomp.transmit(
        "SEND", body="during", destination=f"/amq/queue/{queue}", receipt="r"
    )
    for publisher in publishers:
        assert has_input(publisher, RECOVERY)
        assert publisher.method().reason == "no quorum"
    waiting = [*publishers, declarer, mqtt.link, stomp.link, session.link]
    assert select.select([it.sock for it in waiting], [], [], 1)[0] == []
    # All nodes are without a quorum together, so none has changed anything.
    second.amqp().send(classic, "local")
    assert bodies([client.get(classic)]) == ["local"]

    cluster.start()
    for publisher in publishers:
        assert has_input(publisher, RECOVERY)
        assert {type(publisher.method()) for _ in range(2)} == {
            Basic.Ack,
            Connection.Unblocked,
        }
    assert isinstance(declarer.method(), Queue.DeclareOk)
    assert mqtt.expect(Kind.PUBACK).reason == 0
    assert stomp.expect("RECEIPT")["receipt-id"] == "r"
    assert bodies(client.drain(queue)) == ["before"] + ["during"] * 4
    assert session.payloads(1) == ["during"]


def test_without_a_quorum_commands_say_so_and_a_node_that_may_be_expelled_confirms_nothing(
    cluster,
):
    first, _, third = cluster.nodes
    client, publisher = first.amqp(), first.confirming(**HEARS_BLOCKED)
    queue, classic = client.queue(QUORUM), client.queue(CLASSIC)
    client.send(queue, "kept")
    for server in cluster.servers[:2]:
        server.kill()
    third.freeze()

    def is_refused():
        """One that comes while an election may be going on waits for its end."""
        wire = first.confirming()
        wire.cast(Queue.Declare(queue=queue, passive=True))
        return has_input(wire, 1) and "no quorum" in str(wire.method())

    eventually(is_refused, "a declaration is refused", RECOVERY)
    with pytest.raises(AMQPError, match="no quorum"):
        first.amqp().queue()
    purge = first.api().request("DELETE", "queues", "/", queue, "contents")
    assert (purge.status_code, "no quorum" in purge.text) == (503, True)
    publisher.send(*publish_frames(1, classic, b"local", PERSISTENT))
    assert publisher.method().reason == "no quorum"
    assert bodies([client.get(classic)]) == ["local"]
    assert not has_input(publisher, 1)
    assert bodies(cluster.start().nodes[0].amqp().drain(queue)) == ["kept"]
    # Each stream has an election of its own, and that of the nodes' records may end last.
    health = ("GET", "health", "checks", "is-in-service")
    eventually(lambda: first.api().status(*health) == 200, "it has a quorum", RECOVERY)


def test_classic_queues_confirm_while_most_nats_servers_are_frozen(cluster):
    first = cluster.nodes[0]
    queue, publisher, joins = (
        first.amqp().queue(CLASSIC),
        first.confirming(),
        first.joins,
    )
    for server in cluster.servers[:2]:
        server.freeze()
    # A node that nobody vouches for gives up after 30 s.
    outlasted = time.monotonic() + 33
    while time.monotonic() < outlasted:
        publisher.send(*publish_frames(1, queue, b"local", PERSISTENT))
        assert has_input(publisher, RECOVERY)
        assert isinstance(publisher.method(), Basic.Ack)
    assert first.joins == joins


def test_a_transaction_leaves_nothing_behind_for_a_node_that_is_gone(tmp_path):
    with Cluster(tmp_path) as cluster:
        first, _, gone = cluster.start().nodes
        client = first.amqp()
        replicated, classic = client.queue(QUORUM), gone.amqp().queue(CLASSIC)

        def commit(body):
            channel = first.amqp().channel()
            channel.tx_select()
            for queue in (replicated, classic):
                channel.basic_publish("", queue, body, BasicProperties(delivery_mode=2))
            channel.tx_commit()

        def stored():
            logs = cluster.servers[0].streams().items()
            return sum(it["state"]["bytes"] for name, it in logs if "LOG" in name)

        gone.kill()
        # The node is not yet known to be down, so its part waits in the shard.
        with pytest.raises(AMQPError):
            commit(b"x" * 12 * MIB)
        with pytest.raises(ChannelClosedByBroker, match="is not committed"):
            commit(b"refused")
        assert b"refused" not in [it.body for it in client.drain(replicated)]
        client.ch.queue_delete(classic)
        Commands(first.data)("forget_cluster_node", gone.name)
        eventually(lambda: stored() < 8 * MIB, "the part is dropped", RECOVERY)


def test_the_wills_of_a_killed_node_are_published_once(cluster):
    victim, other, _ = cluster.nodes
    client, topic, names = other.amqp(), unique(), [unique() for _ in range(300)]
    queue = client.queue(QUORUM)
    other.api().post("bindings", "/", "e", "amq.topic", "q", queue, routing_key=topic)
    devices = [victim.mqtt(it, will=Will(topic, it, 1)) for it in names]
    # The node dies while it publishes the first of them.
    for device in devices[:150]:
        device.close()
    victim.kill()
    other.wait_until(lambda: client.depth(queue) >= len(names), "has all wills")
    for name in names:
        other.mqtt(name).disconnect()
    assert sorted(bodies(client.drain(queue))) == sorted(names)


def test_a_delayed_message_comes_while_the_node_that_took_it_is_down(cluster):
    victim, other, _ = cluster.nodes
    client = other.amqp()
    queue = client.queue(QUORUM)
    due = {"x-delivery-time": int(time.time() * 1000) + 2000}
    properties = b"".join(BasicProperties(delivery_mode=2, headers=due).encode())
    publisher = victim.confirming()
    publisher.send(*publish_frames(1, queue, b"later", properties))
    assert isinstance(publisher.method(), Basic.Ack)
    victim.kill()
    other.wait_until(lambda: client.depth(queue) > 0, "has the message")
    assert bodies(client.drain(queue)) == ["later"]


@pytest.mark.parametrize("harm", ["damaged", "replaced"])
def test_each_nats_server_in_turn_may_be(cluster, harm):
    """After each, the owners die, so that their successors have to read the logs."""
    client = cluster.nodes[0].amqp()
    queues, sent = (
        [client.queue(QUORUM) for _ in range(4)],
        [f"body-{harm}-{it}" for it in range(50)],
    )
    for queue in queues:
        client.send(queue, *sent)
    # Nothing mends damage, so two sound replicas are left only after one turn.
    for server in cluster.servers[: 1 if harm == "damaged" else 3]:
        server.stop()
        if harm == "damaged":
            blocks = [
                it
                for it in server.folder.rglob("*.blk")
                if b"body-damaged" in it.read_bytes()
            ]
            assert blocks
            for block in blocks:
                block.write_bytes(
                    block.read_bytes().replace(b"body-damaged-2", b"body-damaged-9")
                )
        else:
            shutil.rmtree(next(server.folder.rglob("jetstream")))
        server.start()
    for node in cluster.nodes:
        node.kill()
    client = cluster.start().nodes[0].amqp()
    assert [bodies(client.drain(queue)) for queue in queues] == [sent] * 4


def test_a_backlog_beyond_the_memory_budget_outlives_its_owner(cluster):
    client = cluster.nodes[0].amqp()
    queue = client.queue(QUORUM)
    sent = [os.urandom(size) for size in [MIB // 4] * 80 + [16 * MIB] + [MIB // 4] * 80]
    client.send(queue, *sent)
    owner = cluster.owners()[queue]
    owner.kill()
    is_intact = read_all(others(cluster, owner)[0].amqp(), queue) == sent
    assert is_intact


def test_a_log_of_many_small_batches_is_taken_over_in_few_requests(cluster):
    def requests():
        return sum(it.report("jsz")["api"]["total"] for it in cluster.servers)

    client, sent = cluster.nodes[0].amqp(), [str(number) for number in range(1000)]
    queue = client.queue(QUORUM)
    client.send(queue, *sent)
    owner, before = cluster.owners()[queue], requests()
    owner.kill()
    client = others(cluster, owner)[0].amqp()
    client.send(queue, "after")
    assert requests() - before < len(sent) / 2
    assert bodies(client.drain(queue)) == [*sent, "after"]


def test_migration_brings_a_single_brokers_data_into_a_cluster(
    cluster, broker, api, amqp
):
    user, exchange = api.user("management"), amqp.exchange("fanout", durable=True)
    queues = [amqp.queue("", exchange, arguments=it) for it in (QUORUM, CLASSIC)]
    sent = [str(number) for number in range(200)]
    for text in sent:
        amqp.publish("", text, exchange, delivery_mode=2)
    entry, other, _ = cluster.nodes
    Commands(entry.data)("migrate", f"http://guest:guest@{HOST}:{HTTP_PORT}")
    assert [amqp.depth(queue) for queue in queues] == [0, 0]
    client = other.amqp()
    client.publish(exchange, "", "new")
    assert bodies(client.drain(queues[1])) == [*sent, "new"]
    entry.kill()
    assert bodies(client.drain(queues[0])) == [*sent, "new"]
    assert other.api(user, "secret").get("whoami")["name"] == user


def test_a_migrated_queue_expires_on_no_node_before_its_consumer(cluster, broker, amqp):
    lease = {"x-expires": 3000}
    queues = [amqp.queue(arguments=it | lease) for it in (QUORUM, CLASSIC, CLASSIC)]
    for queue in queues:
        amqp.publish(queue, "kept", "", delivery_mode=2)
    entry, other, third = cluster.nodes
    Commands(entry.data)("migrate", f"http://guest:guest@{HOST}:{HTTP_PORT}")
    entry.restart("stop")
    api, clock = other.api(), unique()

    def is_gone(queue):
        return api.status("GET", "queues", "/", queue) == 404

    api.put("queues", "/", clock, arguments={"x-expires": 4000})
    eventually(lambda: is_gone(clock), "a queue that was not migrated expires")
    third.api().delete("queues", "/", queues.pop())
    for queue in queues:
        assert bodies(other.amqp().drain(queue)) == ["kept"]
    eventually(lambda: all(map(is_gone, queues)), "the migrated queues expire")


def test_migration_takes_nothing_for_a_queue_that_is_down(cluster, broker, amqp):
    entry, home, _ = cluster.nodes
    queue = amqp.queue(arguments=CLASSIC)
    amqp.publish(queue, "kept", "", delivery_mode=2)
    home.amqp().ch.queue_declare(queue, durable=True, arguments=CLASSIC)
    home.stop()
    ferrymq, source = Commands(entry.data), f"http://guest:guest@{HOST}:{HTTP_PORT}"
    assert "the queue here is down" in ferrymq.fails("migrate", source)
    eventually(lambda: amqp.depth(queue) == 1, "the source has its message back")
    home.start()
    ferrymq("migrate", source)
    assert bodies(entry.amqp().drain(queue)) == ["kept"]


def assert_got_in_order(inbox, sent):
    """A message that was on its way when its shard moved may come again, with the flag."""
    while sent[-1] not in bodies(inbox):
        inbox.wait(len(inbox) + 1)
    firsts = {}
    for message in inbox:
        assert message.method.redelivered or message.body not in firsts
        firsts[message.body] = message
    assert bodies(firsts.values()) == sent


def test_shards_move_when_a_node_joins_or_stops_and_consumers_stay(tmp_path):
    # With this many, it is next to impossible that a node is dealt no queue.
    with Cluster(tmp_path, {"cluster.shards": 24}) as cluster:
        staying, leaving, joining = cluster.nodes
        start_together(cluster.servers)
        start_together([staying, leaving])
        client, sent = staying.amqp(), []
        exchange, queues = client.exchange("fanout"), []
        for _ in range(48):
            queues.append(client.queue(QUORUM))
            client.ch.queue_bind(queues[-1], exchange)
        inboxes = [client.consume(queue, auto_ack=True) for queue in queues]

        def send_and_see_owners():
            sent.append(str(len(sent)))
            client.publish(exchange, "", sent[-1])
            return set(cluster.owners().values())

        def wait_for_owners(*nodes):
            what = f"the queues are on {nodes}"
            eventually(lambda: send_and_see_owners() == set(nodes), what, RECOVERY)
            for inbox in inboxes:
                assert_got_in_order(inbox, sent)

        wait_for_owners(staying, leaving)
        joining.launch()
        joining.wait_until(
            lambda: send_and_see_owners() and joining.is_ready(), "joins"
        )
        wait_for_owners(staying, leaving, joining)
        leaving.stop()
        wait_for_owners(staying, joining)


def test_a_log_shrinks_after_a_drain_though_a_slow_queue_shares_it(tmp_path):
    with Cluster(tmp_path, {"cluster.shards": 1}) as cluster:

        def sizes():
            logs = [server.streams()["FMQ_LOG_0"] for server in cluster.servers]
            return [log["state"]["bytes"] for log in logs]

        client = cluster.start().nodes[0].amqp()
        slow, busy = client.queue(QUORUM), client.queue(QUORUM)
        kept = [str(number) for number in range(64)]
        for text in kept:
            client.send(slow, text)
            client.send(busy, os.urandom(MIB))
        assert max(sizes()) > 64 * MIB
        assert len(client.drain(busy)) == 64
        eventually(lambda: max(sizes()) < 16 * MIB, "the log has shrunk", RECOVERY)
        owner = cluster.owners()[slow]
        owner.kill()
        client = others(cluster, owner)[0].amqp()
        assert bodies(client.drain(slow)) == kept
        assert client.depth(busy) == 0
