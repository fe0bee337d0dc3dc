"""Each scenario against the best peer that can run it."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .brokers import FERRYMQ, Bench, Report, new_folder

RABBITMQ, FLASHMQ, MOSQUITTO = "RabbitMQ", "FlashMQ", "Mosquitto"
# The only kind of queue that RabbitMQ syncs before it confirms.
QUORUM = ("--queue-type", "quorum")
# The figures of which less is better, and the others that need a name.
COSTS = {
    "p50_us": "p50, µs",
    "p99_us": "p99, µs",
    "rss_bytes_per_connection": "bytes",
    "cpu_s_per_million": "CPU, µs",
    "back_s": "seconds",
}
RATES = {"fill_per_s": "fill", "drain_per_s": "drain", "connects_per_s": "connects"}


@dataclass(frozen=True)
class Heat:
    """One run of the load generator."""

    broker: str
    scenario: str
    options: tuple[str, ...]
    is_pinned: bool


@dataclass(frozen=True)
class Race:
    scenario: str
    peer: str
    figure: str = "msg_per_s"
    options: tuple[str, ...] = ()
    is_pinned: bool = True
    # Where the peer cannot run the same.
    peer_scenario: str = ""

    def heats(self) -> tuple[Heat, Heat]:
        theirs = self.peer_scenario or self.scenario
        return (
            Heat(FERRYMQ, self.scenario, self.options, self.is_pinned),
            Heat(self.peer, theirs, self.options, self.is_pinned),
        )

    def detail(self) -> str:
        return (COSTS | RATES).get(self.figure, "" if self.is_pinned else "unpinned")


RACES = [
    Race("mqtt-qos0", FLASHMQ),
    Race("mqtt-qos1", FLASHMQ),
    Race("mqtt-fanout", FLASHMQ),
    Race("mqtt-fanin", FLASHMQ),
    Race("mqtt-fleet", FLASHMQ, "cpu_s_per_million"),
    Race("mqtt-fleet", FLASHMQ, "p99_us"),
    Race("mqtt-churn", FLASHMQ),
    Race("mqtt-storm", FLASHMQ, "back_s"),
    *(
        Race(scenario, FLASHMQ, figure, peer_scenario="latency-mqtt")
        for scenario in ("latency-mqtt", "latency-amqp")
        for figure in ("p50_us", "p99_us")
    ),
    Race("amqp-transient", RABBITMQ),
    Race("amqp-acked", RABBITMQ),
    Race("amqp-durable", RABBITMQ, options=QUORUM),
    Race("amqp-fanout", RABBITMQ),
    Race("stomp-queue", RABBITMQ),
    Race("stomp-topic", RABBITMQ),
    Race("webstomp-fanout", RABBITMQ),
    Race("mqtt-to-amqp", RABBITMQ),
    Race("backlog", RABBITMQ, "fill_per_s"),
    Race("backlog", RABBITMQ, "drain_per_s"),
    Race("idle-connections", MOSQUITTO, "rss_bytes_per_connection"),
    Race("idle-connections", FLASHMQ, "connects_per_s"),
    *(
        Race(f"mqtt-{it}", FLASHMQ)
        for it in ("1k", "64k", "lockstep", "topics", "properties", "qos2", "tls")
    ),
    Race("mqtt-qos0", FLASHMQ, is_pinned=False),
    Race("latency-flood", FLASHMQ, figure="p99_us"),
    *(Race(f"amqp-{it}", RABBITMQ) for it in ("1k", "64k", "queues", "tls")),
    Race("amqp-lockstep", RABBITMQ, options=QUORUM),
    Race("amqp-acked", RABBITMQ, is_pinned=False),
]


@dataclass
class Result:
    race: Race
    ours: float
    # `None` if the peer is not there, or failed.
    theirs: float | None
    # The least and the greatest lead of all rounds, if there were several.
    spread: tuple[float, float] | None = None

    def lead(self) -> float | None:
        """How many times better FerryMQ is."""
        if not self.theirs:
            return None
        ratio = self.ours / self.theirs
        return 1 / ratio if self.race.figure in COSTS else ratio


def named(names: list[str]) -> list[Race]:
    return [
        race
        for race in RACES
        if not names or {race.scenario, race.scenario.split("-")[0]} & set(names)
    ]


def run(bench: Bench, races: list[Race], rounds: int) -> list[Result]:
    """For each race, the round whose lead is the median."""
    meets: dict[tuple[str, bool, bool], list[Race]] = defaultdict(list)
    for race in races:
        # Memory can only be measured on a broker that has done nothing else.
        is_alone = race.scenario == "idle-connections"
        meets[race.peer, race.is_pinned, is_alone].append(race)
    for name in {name for name, *_ in meets if not bench.has(name)}:
        print(
            f"{name} is left out; give its binary with --{name.lower()}",
            file=sys.stderr,
        )

    results: dict[Race, list[Result]] = defaultdict(list)
    for meet in [*meets.values()] * rounds:
        for result in run_meet(bench, meet):
            results[result.race].append(result)
    return [median_round(results[race]) for race in races if results[race]]


def median_round(rounds: list[Result]) -> Result:
    ranked = sorted(rounds, key=lambda it: it.lead() or it.ours)
    leads = [lead for it in ranked if (lead := it.lead())]
    spread = (leads[0], leads[-1]) if len(leads) > 1 else None
    return replace(ranked[(len(ranked) - 1) // 2], spread=spread)


def run_meet(bench: Bench, races: list[Race]) -> Iterator[Result]:
    """One round against one peer. Both brokers stay up, and each race's two heats follow each other
    at once, because the speed of a shared machine drifts."""
    reports: dict[Heat, Report] = {}
    with contextlib.ExitStack() as stack:
        brokers = {}
        for name in filter(bench.has, (FERRYMQ, races[0].peer)):
            folder = stack.enter_context(new_folder())
            running = bench.running(name, folder, races[0].is_pinned)
            brokers[name] = stack.enter_context(running)
        for heat in dict.fromkeys(heat for race in races for heat in race.heats()):
            if broker := brokers.get(heat.broker):
                reports[heat] = bench.load(broker, heat.scenario, *heat.options)
    sound = {heat: report for heat, report in reports.items() if report["ok"]}
    for race in races:
        ours, theirs = (sound.get(it, {}).get(race.figure) for it in race.heats())
        if ours:
            yield Result(race, ours, theirs)


def times(ratio: float) -> str:
    return (
        f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2f}".rstrip("0").rstrip(".") + "×"
    )


def table(results: list[Result]) -> str:
    def number(value: float | None) -> str:
        if value is None:
            return ""
        decimals = 2 if value < 10 else 1 if value < 100 else 0
        return f"{value:,.{decimals}f}"

    lines = [
        "| Scenario | FerryMQ | Peer | | Lead | Spread |",
        "|---|--:|--:|---|--:|--:|",
    ]
    for result in results:
        race, lead = result.race, result.lead()
        cells = [
            f"`{race.scenario}` {race.detail()}".strip(),
            number(result.ours),
            number(result.theirs),
            race.peer,
            times(lead) if lead else "",
            " to ".join(map(times, result.spread or ())),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
