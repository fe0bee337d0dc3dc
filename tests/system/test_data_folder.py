"""Damage, `store check`, `store repair`, `backup`, newer formats and a really full disk."""

import errno
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from amqp_clients import Client, bodies, eventually
from broker import Broker
from commands import Commands
from crash_load import Load, Publisher, ballast, label, verify
from data_folders import SAMPLES

KINDS = ["checkpoint", "*.journal", "*.pack"]
MIB = 1 << 20


@pytest.fixture
def stopped(idle_broker):
    """On a folder with every kind of entry."""
    shutil.copytree(SAMPLES / "1", idle_broker.data)
    return idle_broker


def contents(folder):
    return {it.name: it.read_bytes() for it in folder.iterdir() if it.is_file()}


def change(folder, kind, old, new):
    """Returns the file, and the first place."""
    (file,) = folder.glob(kind)
    data = file.read_bytes()
    file.write_bytes(data.replace(old, new))
    return file, data.index(old)


def failed_start(broker):
    broker.launch()
    assert broker.wait() == 1
    return broker.log.splitlines()[-1]


def test_a_damaged_batch_is_named_and_only_it_is_lost(stopped):
    ferrymq = Commands(stopped.data)
    file, place = change(stopped.data, "*.journal", b"new 2", b"new ?")
    before = contents(stopped.data)
    report = ferrymq.fails("store", "check")
    assert contents(stopped.data) == before
    offset = int(re.search(f"{file} is damaged at offset (\\d+)", report)[1])
    assert place - 200 < offset < place
    assert "lost: up to 1 message(s) of queue 'classic' in vhost '/'" in report
    complaint = failed_start(stopped)
    assert f"{file} is damaged at offset {offset}" in complaint
    assert "ferrymq store repair" in complaint

    assert "queue 'classic'" in ferrymq("store", "repair")
    (aside,) = stopped.data.glob(f"set-aside-*.{file.name}")
    assert aside.read_bytes() == before[file.name]
    assert "queue 'classic'" in next(stopped.data.glob("*.report.txt")).read_text()
    assert "is sound" in ferrymq("store", "check")
    stopped.start()
    with Client() as client:
        assert bodies(client.drain("classic")) == ["old 1", "old 2", "new 0", "new 1"]


def test_the_messages_of_a_lost_queue_are_rescued(stopped, api):
    change(stopped.data, "checkpoint", b"x-max-priority", b"x-max-pri?rity")
    report = Commands(stopped.data)("store", "repair")
    assert "lost: queue 'ranked' in vhost '/'" in report
    stopped.start()
    (queue,) = api.get("queues", "rescued")
    api.grant("rescued", "guest")
    with Client(vhost="rescued") as client:
        found = sorted(bodies(client.drain(queue["name"])))
    assert found == ["new 1", "new 4", "old 1", "old 4"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "4"))))
def test_a_broker_works_on_whatever_a_repair_leaves(stopped, kind, seed):
    chance, ferrymq = random.Random(seed), Commands(stopped.data)
    (file,) = stopped.data.glob(kind)
    data = bytearray(file.read_bytes())
    while ferrymq.run("store", "check").returncode == 0:
        # Behind the version, and before the batches that end the journal.
        place = chance.choice([at for at in range(12, len(data) - 200) if data[at]])
        size = chance.choice([1, 8, 100])
        data[place : place + size] = chance.randbytes(size)
        file.write_bytes(data)
    assert f"{file} is damaged at offset" in ferrymq("store", "repair")
    assert "is sound" in ferrymq("store", "check")
    stopped.start()
    ferrymq("add_user", "rescuer", "secret")
    ferrymq("set_permissions_globally", "rescuer", ".*", ".*", ".*")
    for vhost in (it["name"] for it in ferrymq.json("list_vhosts")):
        with Client(user="rescuer", password="secret", vhost=vhost) as client:
            for queue in ferrymq.json("list_queues", "-p", vhost, "name", "messages"):
                start = (
                    {"x-stream-offset": "first"} if queue["name"] == "stream" else {}
                )
                client.consume(queue["name"], 100, arguments=start).wait(
                    queue["messages"]
                )


@pytest.mark.parametrize("kind", KINDS)
def test_a_newer_format_is_refused_untouched(stopped, tmp_path, kind):
    (file,) = stopped.data.glob(kind)
    header = file.read_bytes()[:12]
    change(stopped.data, kind, header, header[:11] + b"\x04")
    before = contents(stopped.data), stopped.data.stat().st_mtime_ns
    ferrymq = Commands(stopped.data)
    for refusal in (
        stopped.complaint(),
        ferrymq.fails("store", "check"),
        ferrymq.fails("store", "repair"),
        ferrymq.fails("backup", tmp_path / "copy"),
    ):
        assert f"{file} has format version 4" in refusal
    assert (contents(stopped.data), stopped.data.stat().st_mtime_ns) == before
    assert not (tmp_path / "copy").exists()


def test_the_commands_refuse_what_they_cannot_do(broker, tmp_path):
    for verb in ("check", "repair"):
        assert "stop the broker first" in Commands(broker.data).fails("store", verb)
        assert "holds no data" in Commands(tmp_path).fails("store", verb)
        assert "cannot open" in Commands(tmp_path / "none").fails("store", verb)
    for target in (tmp_path, broker.data, tmp_path / "log"):
        assert "not a new or empty" in Commands(broker.data).fails("backup", target)


def test_a_sound_folder_is_copied_and_not_repaired(stopped, tmp_path):
    before, ferrymq = contents(stopped.data), Commands(stopped.data)
    summary = ferrymq("store", "repair").split(" is sound")[1]
    assert ferrymq("backup", tmp_path / "copy").endswith(summary)
    assert contents(stopped.data) == before


@pytest.mark.timeout(180)
def test_backups_under_load_have_all_that_was_acknowledged(broker, tmp_path):
    def segment():
        return min(int(it.stem) for it in broker.data.glob("*.journal"))

    load, copies = Load(), []
    load.start()
    eventually(load.is_under_way)
    for number in range(3):
        eventually(lambda now=segment(): segment() > now)  # noqa: B008
        copy = Broker(tmp_path / f"copy{number}")
        acknowledged, settled = load.acknowledged(), set(load.settled)
        Commands(broker.data)("backup", copy.data)
        copies.append((copy, acknowledged, set(load.seen), settled))
    load.stop(broker.kill)
    for copy, *told in copies:
        with copy.start():
            verify(*told)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 160 MiB, mounted in a namespace of its own."""
    script = 'mount -t tmpfs -o size=160m small "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare"):
        pytest.skip("this needs Linux's unshare")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not make a namespace")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def fill(disk):
    with open(disk / "filler", "ab", buffering=0) as filler:
        for size in (MIB, 4096):
            with pytest.raises(OSError) as full:
                while True:
                    filler.write(bytes(size))
            assert full.value.errno == errno.ENOSPC


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_broker_starts_on_a_full_disk_and_consumers_free_it(
    small_disk, tmp_path, how
):
    broker, padding = Broker(tmp_path), "." * 100_000
    broker.data = small_disk / "data"
    with broker.start():
        with Client() as client:
            client.ch.queue_declare("q", durable=True)
            client.send("q", *(f"{n}{padding}" for n in range(600)), delivery_mode=2)
        for _ in range(2):
            fill(small_disk)
            broker.restart(how)
        eventually(lambda: "No space left" in broker.log)
        with Client() as client:
            inbox = client.consume("q", prefetch=10)
            for number in range(600):
                assert (
                    inbox.wait(number + 1)[number].body.decode() == f"{number}{padding}"
                )
                inbox.ack(number)
        eventually(lambda: "has space again" in broker.log)
        (small_disk / "filler").unlink()
        with Client() as client:
            client.send("q", "after", delivery_mode=2)
        broker.restart("kill")
        with Client() as client:
            assert bodies(client.drain("q")) == ["after"]


def test_publishers_that_fill_the_disk_wait_while_consumers_free_it(
    small_disk, tmp_path
):
    broker = Broker(tmp_path)
    broker.data = small_disk / "data"
    with broker.start("disk_free_limit.absolute = 0"), Client() as client:
        client.ch.queue_declare("ballast", durable=True)
        publisher = Publisher(ballast, 0, pause=0)
        publisher.start()
        eventually(lambda: "low on disk" in broker.log)
        fill(small_disk)
        # More than the disk holds, so the publisher must have gone on.
        inbox = client.consume("ballast", prefetch=20)
        for number in range(1500):
            assert label(inbox.wait(number + 1)[number].body) == (
                "ballast-0",
                number + 1,
            )
            inbox.ack(number)
        assert publisher.failure is None
        broker.kill()
        publisher.join()
