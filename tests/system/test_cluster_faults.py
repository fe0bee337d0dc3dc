"""A cluster under load while its nodes and NATS servers are killed, frozen and cut off.

FAULT_ROUNDS=10 runs the long form, which also strikes two at once. FAULT_SEED repeats the blows
of an earlier run, though not their timing.
"""

import os
import pprint
import random

import pytest
from cluster import Cluster
from fault_load import Load
from history import Delivery, Disconnect, Fault, History, Publish
from nemesis import Nemesis

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "0"))
BLIND_STRIKES = 4


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.timeout(300 + 600 * ROUNDS)
def test_promises_hold_through_faults(tmp_path):
    seed = int(os.environ.get("FAULT_SEED", random.randrange(10**6)))
    print(f"FAULT_SEED={seed}, history and logs in {tmp_path}")
    with (
        History().saved_in(tmp_path / "history") as history,
        Cluster(tmp_path, has_relays=True) as cluster,
        Load(cluster.start(), history) as load,
    ):
        load.wait_until_flowing()
        nemesis = Nemesis(cluster, load, history, seed)
        nemesis.strike_each_way()
        for _ in range(ROUNDS):
            for _ in range(BLIND_STRIKES):
                nemesis.strike_blindly()
            nemesis.strike_each_way()
        load.finish()
    again = sum(it.is_redelivered for it in history.deliveries)
    print(f"{len(history.confirmed())} confirmed, {again} redelivered")
    violations = history.violations()
    assert not violations, pprint.pformat(violations, width=120)
    assert again, "no fault caught a message on its way"


def sound_history():
    """Node `a` is killed while its consumer holds message 1. Message 4 is never confirmed."""
    return History(
        publishes=[
            Publish("p", 1, "b", sent=0, confirmed=1),
            Publish("p", 2, "b", sent=3, confirmed=7),
            Publish("p", 3, "b", sent=4, confirmed=7),
            Publish("p", 4, "b", sent=30),
        ],
        deliveries=[
            Delivery("on a", ("p", 1), is_redelivered=False),
            Delivery("on b", ("p", 2), is_redelivered=False, is_acknowledged=True),
            Delivery("on b", ("p", 1), is_redelivered=True, is_acknowledged=True),
            Delivery("on b", ("p", 3), is_redelivered=False, is_acknowledged=True),
        ],
        disconnects=[Disconnect("on a", "a", 2, "reset")],
        faults=[Fault({"a": "kill"}, began=2, struck=2, recovered=20)],
        kept=[("p", 1), ("p", 2), ("p", 3)],
    )


def confirm_late(history):
    for publish in history.publishes[1:3]:
        publish.confirmed = 12.5


def deliver_unflagged(history):
    history.deliveries.append(Delivery("on c", ("p", 2), is_redelivered=False))


@pytest.mark.parametrize(
    ("violation", "doctor"),
    [
        ("lost", lambda it: it.kept.pop()),
        ("lost", lambda it: it.deliveries.pop()),
        ("lost", lambda it: it.deliveries.pop(2)),
        ("invented", lambda it: it.kept.append(("p", 5))),
        ("doubled", lambda it: it.kept.append(("p", 3))),
        ("doubled", deliver_unflagged),
        ("reordered", lambda it: it.kept.reverse()),
        ("reordered", lambda it: it.deliveries.reverse()),
        ("unfenced", lambda it: it.faults.append(Fault({}, 40, 40, 60, False))),
        ("slow_to_resume", confirm_late),
        ("disconnected", lambda it: it.disconnects.append(Disconnect("p", "b", 9, ""))),
        (
            "disconnected",
            lambda it: it.disconnects.append(Disconnect("q", "a", 25, "")),
        ),
    ],
)
def test_a_doctored_history_is_caught(violation, doctor):
    history = sound_history()
    assert history.violations() == {}
    doctor(history)
    assert list(history.violations()) == [violation]
