"""A body that many sockets wait to take is in memory once, and freed memory goes back."""

import contextlib
import re
from pathlib import Path

import pytest
from amqp_clients import Client, Wire, eventually
from callers import CALLERS
from pika.spec import Basic, Queue

MIB = 1 << 20
READERS = 16
# It is longer than what the kernel takes for a socket, and JSON has to escape it.
TEXT = ('a "quoted" line, é\n' * (10 * MIB // 20)).encode()


def resident(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) * 1024


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol", [it for it in CALLERS if it not in ("http", "ums")]
)
def test_slow_readers_share_one_body(broker, protocol):
    def growth_with(count):
        with contextlib.ExitStack() as stack:
            readers = [stack.enter_context(CALLERS[protocol]()) for _ in range(count)]
            for reader in readers:
                reader.connect("guest", "guest", "/")
                reader.subscribe(f"large{count}")
            before = resident(broker)
            publisher.publish("amq.topic", f"large{count}", TEXT)
            # The others have been written to by the time that one has read it all.
            assert readers[-1].receive() == TEXT
            return resident(broker) - before

    with Client() as publisher:
        # The first message also makes the buffers that any message of this size needs.
        growth_with(1)
        assert growth_with(READERS) < 4 * len(TEXT)


@pytest.mark.slow
def test_a_quiet_broker_gives_back_what_a_burst_took(broker):
    before = resident(broker)
    with Wire() as wire:
        queue = wire.open().queue()
        wire.call(Basic.Consume(queue=queue))
        for _ in range(350):
            wire.publish(queue, bytes(100_000))
            wire.method()
            wire.content()
        assert resident(broker) > before + 30 * MIB
        wire.call(Queue.Delete(queue=queue))
    eventually(lambda: resident(broker) < before + 10 * MIB)
