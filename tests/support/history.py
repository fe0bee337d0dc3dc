"""What clients did and were told while a cluster suffered faults, and the promises it must keep.

A publisher is one connection, and never repeats a number. Each of its messages goes to a queue
that consumers work on, and to one that is read only at the end. The second shows the stored
order, and any double that a redelivered flag would excuse in the first.
"""

import contextlib
import itertools
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

RESUME_SECONDS = 10


@dataclass
class Publish:
    publisher: str
    number: int
    node: str
    sent: float
    confirmed: float | None = None

    @property
    def label(self):
        return self.publisher, self.number


@dataclass
class Delivery:
    consumer: str
    label: tuple
    is_redelivered: bool
    is_acknowledged: bool = False
    at: float = field(default_factory=time.monotonic)


@dataclass
class Disconnect:
    client: str
    node: str
    at: float
    cause: str


@dataclass
class Fault:
    # What befell each member, such as {"node1": "kill"}.
    blows: dict
    # Just before the blows, and just after them.
    began: float
    struck: float
    recovered: float = math.inf
    # `None` unless a living node lost its shards.
    was_fenced: bool | None = None


@dataclass
class History:
    publishes: list = field(default_factory=list)
    deliveries: list = field(default_factory=list)
    disconnects: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    kept: list = field(default_factory=list)

    def confirmed(self):
        return {it.label for it in self.publishes if it.confirmed is not None}

    def unsettled(self):
        settled = {it.label for it in self.deliveries if it.is_acknowledged}
        return self.confirmed() - settled

    def pause(self, fault):
        """Seconds until each publisher on another node had a new message confirmed."""
        resumed = {}
        for it in self.publishes:
            if it.node not in fault.blows and it.sent <= fault.recovered:
                is_news = it.sent > fault.struck and it.confirmed is not None
                at = it.confirmed if is_news else math.inf
                resumed[it.publisher] = min(at, resumed.get(it.publisher, math.inf))
        gone = {it.client for it in self.disconnects if it.at < fault.struck}
        pauses = [at - fault.struck for it, at in resumed.items() if it not in gone]
        return max(pauses, default=math.inf)

    @contextlib.contextmanager
    def saved_in(self, file):
        """One event a line, whatever ends the block."""
        try:
            yield self
        finally:
            events = itertools.chain(*vars(self).values())
            file.write_text("".join(f"{event}\n" for event in events))

    def violations(self):
        """The first few cases of each promise that was broken."""
        found = {it.__name__: list(itertools.islice(it(self), 10)) for it in CHECKS}
        return {name: cases for name, cases in found.items() if cases}


def lost(history):
    yield from sorted(history.unsettled() | history.confirmed() - set(history.kept))


def invented(history):
    seen = {it.label for it in history.deliveries} | set(history.kept)
    yield from sorted(seen - {it.label for it in history.publishes})


def doubled(history):
    """The delivery without the flag may come last, from a node that was frozen."""
    firsts = [it.label for it in history.deliveries if not it.is_redelivered]
    for labels in (history.kept, firsts):
        yield from (label for label, count in Counter(labels).items() if count > 1)


def reordered(history):
    firsts = defaultdict(list)
    for it in history.deliveries:
        if not it.is_redelivered:
            firsts[it.consumer].append(it.label)
    for reader, labels in {"the end": history.kept, **firsts}.items():
        last = {}
        for publisher, number in labels:
            if number < last.get(publisher, 0):
                yield f"{reader}: {number} of {publisher} after {last[publisher]}"
            last[publisher] = number


def unfenced(history):
    yield from (it for it in history.faults if it.was_fenced is False)


def slow_to_resume(history):
    for fault in history.faults:
        is_kill = list(fault.blows.values()) == ["kill"]
        if is_kill and (pause := history.pause(fault)) > RESUME_SECONDS:
            yield f"{pause:.1f} s after {fault}"


def disconnected(history):
    """Only a fault of a client's own node may cost it its connection."""
    for it in history.disconnects:
        own = (fault for fault in history.faults if it.node in fault.blows)
        if not any(fault.began <= it.at <= fault.recovered for fault in own):
            yield it


CHECKS = [lost, invented, doubled, reordered, unfenced, slow_to_resume, disconnected]
