"""Strikes the members of a cluster under load, in an order that a seed decides."""

import random
import re
import time

from history import Fault

BLOWS = ("kill", "freeze", "cut_off")
# A node that is merely silent keeps its shards for 6.5 s, which is the only long pause that it causes.
TAKEOVER_PAUSE = 5
LONGEST_HOLD = 20


def fencings(node):
    return len(re.findall("fenced|expelled", node.log))


class Nemesis:
    def __init__(self, cluster, load, history, seed):
        self._cluster, self._load, self._history = cluster, load, history
        self._random = random.Random(seed)

    def strike_each_way(self):
        """Each blow once at a node and once at a server, held until the rest has taken over."""
        plan = [(it, blow) for it in (self._node, self._server) for blow in BLOWS]
        for strike, blow in self._random.sample(plan, len(plan)):
            strike(blow)

    def strike_blindly(self):
        """A node and a server at once, for a time that may end in the middle of a takeover."""
        choose, cluster = self._random.choice, self._cluster
        victims = choose(cluster.nodes), choose(cluster.servers)
        fault = self._strike({it: choose(BLOWS) for it in victims})
        time.sleep(self._random.uniform(0, LONGEST_HOLD))
        self._recover(fault)

    def _server(self, blow):
        fault = self._strike({self._random.choice(self._cluster.servers): blow})
        self._load.wait_until_flowing()
        self._recover(fault)

    def _node(self, blow):
        """Goes on to the next node if a silent one held nobody up, and so owned no queue."""
        nodes = self._cluster.nodes
        for node in self._random.sample(nodes, len(nodes)):
            fenced, joins = fencings(node), node.joins
            fault = self._strike({node: blow})
            self._load.wait_until_flowing(but=[node])
            was_ousted = blow != "kill" and self._history.pause(fault) > TAKEOVER_PAUSE
            self._recover(fault)
            if was_ousted:
                fault.was_fenced = fencings(node) > fenced and node.joins > joins
            if was_ousted or blow == "kill":
                return
        raise AssertionError("no node seems to own a queue")

    def _strike(self, blows):
        began = time.monotonic()
        for member, blow in blows.items():
            getattr(member, blow)()
        named = {str(member): blow for member, blow in blows.items()}
        self._history.faults.append(Fault(named, began, time.monotonic()))
        return self._history.faults[-1]

    def _recover(self, fault):
        self._cluster.start()
        self._load.wait_until_flowing()
        fault.recovered = time.monotonic()
        pause, length = self._history.pause(fault), fault.recovered - fault.struck
        print(f"{fault.blows}: confirms paused {pause:.1f} s, over in {length:.1f} s")
