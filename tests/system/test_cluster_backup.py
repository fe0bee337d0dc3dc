"""`ferrymq backup` of a running cluster, and `ferrymq restore` onto new NATS servers."""

import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from amqp_clients import QUORUM, bodies, connect
from cluster import Cluster, Node, fixtures, start_together
from commands import Commands
from jms_client import Kind, xid
from pika import BasicProperties
from rotation import Rotation

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]

TOKENS = sorted(f"token-{it}" for it in range(300))
running, cluster = fixtures()


@pytest.fixture
def empty(tmp_path):
    """NATS runs, and no node does."""
    with Cluster(tmp_path / "restored") as cluster:
        start_together(cluster.servers)
        yield cluster


def restore_arguments(backup, cluster):
    config = backup.parent / "restore.conf"
    settings = cluster.nodes[0].settings.items()
    config.write_text("".join(f"{key} = {it}\n" for key, it in settings))
    return "restore", backup, "--config", config


def restore(backup, cluster):
    Commands(backup)(*restore_arguments(backup, cluster))
    folders = sorted(it for it in backup.iterdir() if it.is_dir())
    for folder, node in zip(folders, cluster.nodes, strict=False):
        shutil.copytree(folder, node.data)
    start_together(cluster.nodes[: len(folders)])
    return cluster.nodes[0]


def keep_moving(node, queues, stop):
    """Each transaction takes tokens out of some queues, and puts them into others."""
    moves = 0
    with connect(port=5672 + node.offset) as connection:
        channel = connection.channel()
        channel.tx_select()
        while not stop.is_set():
            for queue in random.sample(queues, 3):
                method, _, body = channel.basic_get(queue)
                if method:
                    persistent = BasicProperties(delivery_mode=2)
                    channel.basic_publish("", random.choice(queues), body, persistent)
                    channel.basic_ack(method.delivery_tag)
                    moves += 1
            channel.tx_commit()
    return moves


def test_a_backup_under_load_is_of_one_moment_on_all_nodes_and_shards(
    cluster, empty, tmp_path
):
    client = cluster.nodes[0].amqp()
    queues = [client.queue(QUORUM) for _ in range(6)]
    queues += [node.amqp().queue() for node in cluster.nodes]
    for token in TOKENS:
        client.send(random.choice(queues), token, delivery_mode=2)
    stop = Event()
    with ThreadPoolExecutor(9) as pool:
        movers = [
            pool.submit(keep_moving, it, queues, stop) for it in cluster.nodes * 3
        ]
        try:
            for number, node in enumerate(cluster.nodes * 2):
                Commands(node.data)("backup", tmp_path / f"backup{number}")
        finally:
            stop.set()
    assert all(it.result() > 0 for it in movers)

    node = restore(tmp_path / "backup5", empty)
    client, found = node.amqp(), []

    def has_all():
        for queue in queues:
            found.extend(bodies(client.drain(queue)))
        return len(found) >= len(TOKENS)

    node.wait_until(has_all, "has every token")
    has_all()
    assert sorted(found) == TOKENS


def test_a_backup_has_every_kind_of_thing_though_logs_are_purged_while_it_is_read(
    cluster, empty, tmp_path
):
    first, second, third = cluster.nodes
    Commands(first.data)("add_user", "kept", "password")
    Commands(first.data)("set_permissions", "kept", ".*", ".*", ".*")
    first.mqtt().retain("backup/state", b"retained")
    device = second.lasting("device")
    device.subscribe("backup/commands", 1)
    device.disconnect()
    third.mqtt().publish("backup/commands", b"waiting", 1)
    client = first.amqp()
    large, later = client.queue(QUORUM), client.queue(QUORUM)
    # The first round is purged before the backup, so that the log does not start at 1.
    sent = [f"{it:02}" * (256 << 10) for it in range(40)]
    client.send(large, *sent)
    client.drain(large)
    client.send(large, *sent)
    due = {"x-delivery-time": int(time.time() * 1000) + 10_000}
    client.send(later, "delayed", delivery_mode=2, headers=due)

    backup = tmp_path / "backup"
    with Commands(second.data).spawn("backup", backup) as command:
        while command.poll() is None and not (backup / "logs.new").exists():
            pass
        command.send_signal(signal.SIGSTOP)
        # A log is purged two seconds after its records have become needless.
        churned_enough = time.monotonic() + 4
        while time.monotonic() < churned_enough:
            client.drain(large)
            client.send(large, *sent[:8])
        command.send_signal(signal.SIGCONT)
        assert command.wait(60) == 0, command.stderr.read()
    assert (backup / "logs").stat().st_mode & 0o077 == 0

    node = restore(backup, empty)
    client = node.amqp(user="kept", password="password")
    assert bodies(client.drain(large)) == sent
    assert node.lasting("device").payloads(1) == ["waiting"]
    watcher = node.mqtt()
    watcher.subscribe("backup/state", 1)
    assert watcher.payloads(1) == ["retained"]
    node.wait_until(lambda: client.depth(later) > 0, "has the delayed message")
    assert bodies(client.drain(later)) == ["delayed"]


def test_a_node_that_is_down_is_named_and_the_rest_is_backed_up(
    cluster, empty, tmp_path
):
    first, _, down = cluster.nodes
    down.amqp().queue()
    queue = (client := first.amqp()).queue(QUORUM)
    client.send(queue, "kept")
    down.stop()
    backup = tmp_path / "backup"
    assert "through a node that runs" in Commands(down.data).fails("backup", backup)
    said = Commands(first.data).fails("backup", backup)
    assert f"classic queues of the nodes that are down: {down.name}" in said

    assert bodies(restore(backup, empty).amqp().drain(queue)) == ["kept"]
    # Its folder is of another time, in which the logs had gone on.
    shutil.copytree(down.data, empty.nodes[2].data, symlinks=True)
    assert "belongs to cluster" in empty.nodes[2].complaint()


def test_a_folder_that_has_run_after_one_restore_fits_no_other(
    cluster, empty, tmp_path
):
    backup = tmp_path / "backup"
    Commands(cluster.nodes[0].data)("backup", backup)
    with Cluster(tmp_path / "rehearsal") as rehearsal:
        start_together(rehearsal.servers)
        used = restore(backup, rehearsal)
        used.restart("stop")
        used.stop()
        shutil.copytree(used.data, empty.nodes[0].data, symlinks=True)
    Commands(backup)(*restore_arguments(backup, empty))
    assert "belongs to cluster" in empty.nodes[0].complaint()


def test_a_backup_that_would_not_fit_is_refused(cluster, tmp_path):
    backup, client = tmp_path / "backup", cluster.nodes[0].amqp()
    client.send(queue := client.queue(QUORUM), "x" * (8 << 20))
    Commands(cluster.nodes[0].data)("backup", backup)
    client.ch.queue_delete(queue)
    with Cluster(tmp_path / "small") as small:
        for server in small.servers:
            server.settings["jetstream"]["max_file_store"] = 6 << 20
        start_together(small.servers)
        said = Commands(backup).fails(*restore_arguments(backup, small))
    assert "max_file_store allows 6 MiB" in said


def test_a_frozen_node_fails_the_backup_and_the_others_go_on(cluster, tmp_path):
    first, _, frozen = cluster.nodes
    queue = (client := first.amqp()).queue()
    frozen.freeze()
    assert "try again" in Commands(first.data).fails("backup", tmp_path / "backup")
    frozen.thaw()
    client.send(queue, "confirmed", delivery_mode=2)
    assert not (tmp_path / "backup").exists()


def test_restore_harms_no_cluster_takes_no_damage_and_can_be_repeated(
    cluster, empty, tmp_path
):
    backup, ferrymq = tmp_path / "backup", Commands(cluster.nodes[0].data)
    queue = (client := cluster.nodes[0].amqp()).queue(QUORUM)
    client.send(queue, "kept")
    ferrymq("backup", backup)
    assert "already" in ferrymq.fails(*restore_arguments(backup, cluster))
    assert "no cluster.nats.servers" in ferrymq.fails("restore", backup)
    assert "no whole backup" in ferrymq.fails("restore", tmp_path)
    assert client.depth(queue) == 1

    logs = backup / "logs"
    sound = logs.read_bytes()
    flipped = sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:]
    harms = {"cut short": sound[:-1], "damaged": flipped, "goes on": sound + b"x"}
    for cause, harmed in harms.items():
        logs.write_bytes(harmed)
        assert cause in ferrymq.fails(*restore_arguments(backup, empty))
    assert not empty.servers[0].streams()

    # The file is read twice, and is cut short only after its check.
    logs.unlink()
    os.mkfifo(logs)
    with ferrymq.spawn(*restore_arguments(backup, empty)) as command:
        with logs.open("wb") as checked:
            logs.unlink()
            logs.write_bytes(sound[:-1])
            checked.write(sound)
        assert command.wait(60) == 1
    logs.write_bytes(sound)
    assert "restore` has not finished" in empty.nodes[0].complaint()
    shutil.rmtree(empty.nodes[0].data)
    assert bodies(restore(backup, empty).amqp().drain(queue)) == ["kept"]


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_a_cluster_is_founded_from_a_single_broker_that_is(empty, tmp_path, jms, state):
    backup, large = tmp_path / "backup", "large" * 20_000
    sent = [f"{it:04}" * 200 for it in range(1000)]
    with Node(tmp_path / "single", {}) as single:
        ferrymq, client = Commands(single.data), single.start().amqp()
        ferrymq("add_user", "kept", "password")
        kinds = (None, QUORUM, {"x-queue-type": "stream"})
        classic, quorum, stream = (client.queue(it) for it in kinds)
        exchange = client.exchange("fanout", durable=True)
        for queue in (classic, quorum, stream):
            client.ch.queue_bind(queue, exchange)
        for text in sent:
            client.publish(exchange, "", text, delivery_mode=2)
        # The first is held, and the second leaves a gap.
        channel = client.channel()
        client.get(quorum, auto_ack=False, channel=channel)
        client.get(quorum)
        later = client.queue(QUORUM)
        due = {"x-delivery-time": int(time.time() * 1000) + 12_000}
        client.send(later, "delayed", delivery_mode=2, headers=due)

        sensor = single.mqtt()
        sensor.retain("state", b"retained")
        devices = [single.lasting(f"device{it}") for it in range(4)]
        for device in devices:
            device.subscribe("commands", 1)
        member = single.lasting("member")
        member.subscribe("$share/group/jobs", 1)
        member.disconnect()
        sensor.publish("commands", large, 1)
        for device in devices:
            device.receive(ack=False)
            device.disconnect()
        sensor.publish("commands", b"waiting", 1)
        sensor.publish("jobs", b"shared", 1)
        with Rotation([single.offset]):
            manager, branch = jms(), xid("branch")
        manager.send("branched", b"prepared", transaction=manager.begin(branch))
        manager.request(Kind.PREPARE, branch)

        if state == "stopped":
            single.stop()
        ferrymq("backup", "--for-cluster", "--shards", "4", backup)

    first = restore(backup, empty)
    other = empty.start().nodes[1]
    assert "already" in Commands(first.data).fails("backup", "--for-cluster", backup)
    client = other.amqp()
    client.publish(exchange, "", "new")
    assert bodies(client.drain(classic)) == [*sent, "new"]

    # All the rest is replicated.
    first.stop()
    assert "kept" in Commands(other.data)("list_users")
    messages = client.drain(quorum)
    assert bodies(messages) == [sent[0], *sent[2:], "new"]
    assert messages[0].method.redelivered
    assert state == "running" or not any(it.method.redelivered for it in messages[1:])
    reader = client.consume(stream, 1000, arguments={"x-stream-offset": 999})
    reader.wait(2)
    assert bodies(reader) == [sent[999], "new"]
    for number in range(4):
        assert other.lasting(f"device{number}").payloads(2) == [large, "waiting"]
    assert other.lasting("member").payloads(1) == ["shared"]
    watcher = other.mqtt()
    watcher.subscribe("state", 1)
    assert watcher.payloads(1) == ["retained"]
    with Rotation([other.offset]):
        manager = jms()
    assert manager.recover() == [branch]
    manager.request(Kind.COMMIT, branch)
    other.wait_until(lambda: client.depth(later) > 0, "has the delayed message")
    assert bodies(client.drain(later)) == ["delayed"]
    first.start()
    assert manager.message(manager.consume("branched")).body == b"prepared"
