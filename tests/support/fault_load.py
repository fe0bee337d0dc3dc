"""Confirmed publishers and acknowledging consumers on every node, which record a history."""

import contextlib
import itertools
import select
import socket
import threading
import time

from amqp_clients import QUORUM, Wire, publish_frames
from history import Delivery, Disconnect, Publish
from member import RECOVERY
from pika.spec import Basic, Confirm
from stomp_clients import eventually

# Two queues each, so that most shards have one.
LANES = [f"lane{number}" for number in range(5)]
WINDOW, PACE = 20, 0.05
PREFETCH, ACK_EVERY, IDLE = 20, 5, 0.3
PERSISTENT = b"\x10\x00\x02"


def label(body):
    publisher, number = body.decode().split()
    return publisher, int(number)


def has_input(wire, seconds):
    return bool(select.select([wire.sock], [], [], max(seconds, 0))[0])


class Worker(threading.Thread):
    """Stays with one node. It connects again, under a new name, whenever it is thrown out."""

    def __init__(self, history, node, lane):
        super().__init__(name=f"{type(self).__name__}-{node}-{lane}", daemon=True)
        self.history, self.node, self.lane = history, node, lane
        self.is_connected = False
        self._wire, self._stopped = None, threading.Event()

    def run(self):
        for attempt in itertools.count():
            name = f"{self.name}-{attempt}"
            try:
                with Wire(5672 + self.node.offset) as self._wire:
                    # Clients of a frozen node must still be there when it wakes.
                    self._wire.sock.settimeout(None)
                    self._wire.open(capabilities={"consumer_cancel_notify": True})
                    self.work(self._wire, name)
            except Exception as error:  # noqa: BLE001 (the history's checks judge it)
                self.is_connected = False
                if not self._stopped.is_set():
                    event = name, str(self.node), time.monotonic(), repr(error)
                    self.history.disconnects.append(Disconnect(*event))
            if self._stopped.wait(0.2):
                return

    def stop(self):
        self._stopped.set()
        with contextlib.suppress(OSError, AttributeError):
            self._wire.sock.shutdown(socket.SHUT_RDWR)


class Publisher(Worker):
    def __init__(self, *place):
        super().__init__(*place)
        self.is_publishing, self.unanswered = True, {}
        self.newest_confirmed = 0
        """When the last message to be confirmed had been sent."""

    def work(self, wire, name):
        self.unanswered = {}
        assert isinstance(wire.call(Confirm.Select()), Confirm.SelectOk)
        self.is_connected = True
        numbers = itertools.count(1)
        while True:
            if self.is_publishing and len(self.unanswered) < WINDOW:
                self._send(wire, name, next(numbers))
            due = time.monotonic() + PACE
            while has_input(wire, due - time.monotonic()):
                self._note(wire.method())

    def _send(self, wire, name, number):
        publish = Publish(name, number, str(self.node), time.monotonic())
        self.unanswered[number] = publish
        self.history.publishes.append(publish)
        body = f"{name} {number}".encode()
        wire.send(*publish_frames(1, "", body, PERSISTENT, exchange=self.lane))

    def _note(self, answer):
        assert isinstance(answer, Basic.Ack | Basic.Nack), answer
        last = answer.delivery_tag
        earlier = [it for it in self.unanswered if it < last and answer.multiple]
        for number in (*earlier, last):
            publish = self.unanswered.pop(number)
            if isinstance(answer, Basic.Ack):
                publish.confirmed = time.monotonic()
                self.newest_confirmed = publish.sent


class Consumer(Worker):
    """Acknowledges late, so that each fault finds it holding messages."""

    def work(self, wire, name):
        assert isinstance(wire.call(Basic.Qos(prefetch_count=PREFETCH)), Basic.QosOk)
        answer = wire.call(Basic.Consume(queue=f"{self.lane}-worked"))
        assert isinstance(answer, Basic.ConsumeOk), answer
        self.is_connected = True
        while True:
            held = []
            while len(held) < ACK_EVERY and has_input(wire, IDLE):
                method = wire.method()
                assert isinstance(method, Basic.Deliver), method
                (body,) = wire.content()[1]
                held.append(Delivery(name, label(body), method.redelivered))
                self.history.deliveries.append(held[-1])
            if held:
                wire.cast(Basic.Ack(method.delivery_tag, multiple=True))
            for delivery in held:
                delivery.is_acknowledged = True


class Load:
    def __init__(self, cluster, history):
        self._nodes, self._history = cluster.nodes, history
        places = [(history, node, lane) for node in cluster.nodes for lane in LANES]
        self._publishers = [Publisher(*place) for place in places]
        self._workers = [*self._publishers, *(Consumer(*place) for place in places)]

    def __enter__(self):
        with self._nodes[0].amqp() as client:
            for lane in LANES:
                client.ch.exchange_declare(lane, "fanout", durable=True)
                for queue in (f"{lane}-worked", f"{lane}-kept"):
                    arguments = {**QUORUM, "x-delivery-limit": -1}
                    client.ch.queue_declare(queue, durable=True, arguments=arguments)
                    client.ch.queue_bind(queue, lane)
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            worker.stop()

    def wait_until_flowing(self, but=()):
        """Until all clients are connected, and each publisher has had a new message confirmed."""
        now = time.monotonic()

        def stuck():
            late = [it for it in self._publishers if it.newest_confirmed <= now]
            away = [it for it in self._workers if not it.is_connected]
            return [it.name for it in late + away if it.node not in but]

        _wait_for_none(stuck, "these clients are stuck")

    def finish(self):
        """Lets the consumers catch up, and reads the queues that had none."""
        for publisher in self._publishers:
            publisher.is_publishing = False
        _wait_for_none(
            lambda: [it.name for it in self._publishers if it.unanswered],
            "these publishers have messages that were never answered",
        )
        # What is still missing then is for the history's checks to report.
        with contextlib.suppress(AssertionError):
            eventually(
                lambda: not self._history.unsettled(), "all is settled", RECOVERY
            )
        with self._nodes[0].amqp() as client:
            for lane in LANES:
                self._history.kept += map(label, read_all(client, f"{lane}-kept"))


def read_all(client, queue):
    """The bodies in a queue, up to a mark that is put at its end."""
    client.send(queue, "the end")
    inbox = client.consume(queue, auto_ack=True)
    while not inbox or inbox[-1].body != b"the end":
        inbox.wait(len(inbox) + 1)
    inbox.cancel()
    return [message.body for message in inbox[:-1]]


def _wait_for_none(find, complaint):
    deadline = time.monotonic() + RECOVERY
    while found := find():
        assert time.monotonic() < deadline, f"{complaint}: {found}"
        time.sleep(0.05)
