"""The same objects on FerryMQ and on the real RabbitMQ, and all that their API, metrics and
commands say of them. Only what the docs list may be absent."""

import re

import neighbour
import pytest
from commands import Commands
from comparison import (
    api_shapes,
    covers,
    intended_absences,
    missing_from_api,
    missing_from_metrics,
    samples,
)
from scene import HEAD_TIMESTAMP, VHOST, scene
from stomp_clients import eventually
from transcript import transcript

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

ROUTES = 'io:format("~s", [lists:join(" ", [P || {P, _, _} <- rabbit_mgmt_dispatcher:dispatcher()])]).'
GROUPS = [
    "queue_coarse_metrics",
    "queue_consumer_count",
    "queue_metrics",
    "queue_delivery_metrics",
    "queue_exchange_metrics",
    "exchange_metrics",
    "channel_metrics",
    "channel_exchange_metrics",
    "channel_queue_metrics",
    "channel_queue_exchange_metrics",
    "channel_process_metrics",
    "connection_metrics",
    "connection_coarse_metrics",
    "connection_churn_metrics",
    "node_metrics",
    "node_coarse_metrics",
    "node_persister_metrics",
    "auth_attempt_metrics",
    "vhost_status",
    "exchange_bindings",
    "exchange_names",
]
VIEWS = ["", "/per-object", "/memory-breakdown"]
VIEWS += [f"/detailed?family={group}" for group in GROUPS]

# A sample's name after `rabbitmq_`, some of its labels, and the sum of all that have those.
FIGURES = [
    ("auth_attempts_failed_total", {"protocol": "amqp091"}, 1),
    ("channel_messages_published_total", {"exchange": "orders"}, 10),
    ("channel_messages_confirmed_total", {"exchange": "orders"}, 10),
    ("channel_messages_unroutable_returned_total", {"exchange": "orders"}, 1),
    ("channel_messages_unroutable_dropped_total", {"exchange": "orders"}, 1),
    ("channel_messages_delivered_ack_total", {"queue": "work"}, 5),
    ("channel_messages_delivered_total", {"queue": "replicated"}, 8),
    ("channel_messages_redelivered_total", {"queue": "work"}, 1),
    ("channel_messages_acked_total", {"queue": "work"}, 3),
    ("channel_get_total", {"queue": "work"}, 1),
    ("channel_get_ack_total", {"queue": "work"}, 1),
    ("channel_get_empty_total", {"queue": "own"}, 1),
    ("channel_consumers", {}, 2),
    ("channel_messages_unacked", {}, 2),
    ("channel_messages_unconfirmed", {}, 0),
    ("channel_messages_uncommitted", {}, 1),
    ("consumer_prefetch", {}, 3),
    ("exchange_messages_confirmed_total", {"exchange": "orders"}, 10),
    ("queue_head_message_timestamp", {"queue": "waiting"}, HEAD_TIMESTAMP),
    ("queue_head_message_timestamp", {"queue": "work"}, HEAD_TIMESTAMP + 4),
    ("queue_messages_persistent", {"queue": "work"}, 4),
    ("queue_messages_persistent_bytes", {"queue": "waiting"}, 40),
    ("queue_consumer_utilisation", {"queue": "replicated"}, 1),
    ("queue_consumer_utilisation", {"queue": "waiting"}, 0),
    ("queue_info", {"queue_type": "rabbit_classic_queue", "vhost": VHOST}, 3),
    ("global_consumers", {"protocol": "amqp091"}, 2),
    ("global_messages_delivered_total", {"queue_type": "rabbit_quorum_queue"}, 8),
    ("global_messages_acknowledged_total", {"queue_type": "rabbit_classic_queue"}, 3),
]


@pytest.fixture(scope="module")
def ferrymq(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ferrymq")
    with neighbour.ferrymq(folder) as broker, scene(broker):
        broker.ctl = Commands(folder / "data").link(folder / "bin", "rabbitmqctl")
        yield broker


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rabbitmq")
    settings = "collect_statistics_interval = 200\n"
    with neighbour.rabbitmq(folder, settings) as broker, scene(broker):
        broker.ctl = Commands(folder, neighbour.RABBITMQ / "rabbitmqctl")
        broker.ctl.env = broker.env
        yield broker


def wrong_figures(broker):
    def total(name, labels):
        named = [it for it in found if it.name == f"rabbitmq_{name}"]
        values = [it.value for it in named if labels.items() <= it.labels.items()]
        return sum(values) if values else None

    found = samples(broker, "/per-object")
    totals = [(*figure, total(*figure[:2])) for figure in FIGURES]
    return [figure for figure in totals if figure[-1] != figure[-2]]


def has_settled(broker):
    """RabbitMQ's figures lag, and both brokers say since when an object is idle only later."""
    queues = broker.api("GET", "queues", "detailed")
    channels = broker.api("GET", "channels")
    return (
        not wrong_figures(broker)
        and all("messages" in it for it in queues)
        and any("idle_since" in it for it in queues)
        and sum("idle_since" in it for it in channels) >= 3
        and any("message_stats" in it for it in channels)
    )


def missing_from_commands(theirs, ours):
    def verbs(tool):
        return set(re.findall(r"(?m)^ {2,3}([a-z_]+)(?= |$)", tool("help")))

    # Aliases are not listed, but have help of their own.
    unlisted = verbs(theirs) - verbs(ours)
    missing = {it for it in unlisted if ours.run("help", it).returncode}
    shared = verbs(theirs) - missing
    compared = {word for command, *_ in transcript() for word in command.split()}
    # Tests of their own stop brokers and nodes, and close what only one broker names so.
    elsewhere = {"help", "stop", "shutdown", "forget_cluster_node", "close_connection"}
    missing |= {
        f"{it} is not in the transcript" for it in shared - compared - elsewhere
    }
    for verb in (it for it in shared if it.startswith("list_")):
        for columns in re.findall(r"must be one of (.*)", theirs("help", verb)):
            columns = columns.strip().split(", ")
            missing |= {
                f"{verb}.{it}" for it in columns if ours.run(verb, it).returncode
            }
    return missing


def test_the_figures_are_right(ferrymq):
    assert not wrong_figures(ferrymq)


@neighbour.needs_rabbitmq
def test_all_that_is_absent_is_on_the_list_and_all_on_the_list_is_absent(
    ferrymq, rabbitmq
):
    for broker in (rabbitmq, ferrymq):
        eventually(lambda broker=broker: has_settled(broker), "settled", seconds=60)
    routes = rabbitmq.ctl("eval", ROUTES).removesuffix("ok\n").split()
    assert len(routes) > 100
    missing = missing_from_api(
        api_shapes(rabbitmq, routes), api_shapes(ferrymq, routes)
    )
    for view in VIEWS:
        missing |= missing_from_metrics(samples(rabbitmq, view), samples(ferrymq, view))
    missing |= missing_from_commands(rabbitmq.ctl, ferrymq.ctl)

    listed = intended_absences()
    unlisted = [it for it in missing if not any(covers(name, it) for name in listed)]
    present = [name for name in listed if not any(covers(name, it) for it in missing)]
    assert not unlisted, " ".join(sorted(unlisted))
    assert not present
