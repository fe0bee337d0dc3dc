"""`ferrymq migrate`, from a second FerryMQ and, where it is installed, from the real RabbitMQ."""

import contextlib
import json
import os
import pty
import signal
import time
from datetime import UTC, datetime
from decimal import Decimal

import neighbour
import pika
import pytest
from amqp_clients import (
    QUORUM,
    STREAM,
    Client,
    Inbox,
    bodies,
    eventually,
    unique,
)
from api_client import Api
from broker import ROOT
from commands import Commands
from mqtt_clients import Mqtt
from stomp_clients import HOST, OFFSET, TcpLink

pytestmark = pytest.mark.timeout(180)
WINDOW = 1000


rabbitmq, other_ferrymq, source = neighbour.fixtures()


class Old:
    """A virtual host of the broker that is being left."""

    def __init__(self, broker):
        self.broker, self.vhost = broker, unique("v/")
        broker.api("PUT", "vhosts", self.vhost)
        everything = dict.fromkeys(("configure", "write", "read"), ".*")
        broker.api("PUT", "permissions", self.vhost, "guest", **everything)
        self.connection = broker.connect(self.vhost)
        self.ch = self.connection.channel()
        self.migration = ("migrate", broker.url(), "-p", self.vhost)

    def fill(self, queue, texts, arguments=None, auto_delete=False, **properties):
        self.ch.queue_declare(
            queue, durable=True, auto_delete=auto_delete, arguments=arguments
        )
        properties = pika.BasicProperties(delivery_mode=2, **properties)
        with self.connection.channel() as channel:
            for text in texts[:-1]:
                channel.basic_publish("", queue, text, properties)
            channel.confirm_delivery()
            channel.basic_publish("", queue, texts[-1], properties)

    def depth(self, queue):
        return self.ch.queue_declare(queue, passive=True).method.message_count


@pytest.fixture
def old(source):
    old = Old(source)
    yield old
    old.connection.close()
    old.broker.api("DELETE", "vhosts", old.vhost)


@pytest.fixture
def ferrymq(broker):
    return Commands(broker.data)


def numbers(count):
    return [str(number) for number in range(count)]


def arrived(old, queue):
    """Reads a queue of the new broker to its end."""
    with Client(vhost=old.vhost, heartbeat=0) as client:
        inbox = client.consume(queue, auto_ack=True)
        client.send(queue, "the end")
        while not inbox or inbox[-1].body != b"the end":
            inbox.wait(len(inbox) + 1)
        return inbox[:-1]


def test_a_message_arrives_as_it_was_and_outlives_a_crash(old, broker, ferrymq):
    old.ch.exchange_declare("orders", "topic", durable=True)
    for queue in ("one", "two"):
        old.ch.queue_declare(queue, durable=True)
        old.ch.queue_bind(queue, "orders", "order.#")
    headers = {
        "a": [1, "x"],
        "b": b"\xff",
        "d": Decimal("1.5"),
        "n": None,
        "t": {"w": 2**40},
    }
    properties = pika.BasicProperties(
        "a/b", "gzip", headers, 2, 3, "c", "r", "3600000", "id", 7, "t", "guest", "app"
    )
    body = os.urandom(300_000)
    old.ch.confirm_delivery()
    old.ch.basic_publish("orders", "order.paid", body, properties)
    assert f"one in {old.vhost}: 1 moved" in ferrymq(*old.migration)
    broker.restart("kill")
    for queue in ("one", "two"):
        (message,) = arrived(old, queue)
        assert (message.method.exchange, message.method.routing_key) == (
            "orders",
            "order.paid",
        )
        assert (vars(message.props), message.body) == (vars(properties), body)
        assert old.depth(queue) == 0


def test_every_kind_of_queue_keeps_its_order(old, ferrymq):
    texts = numbers(2 * WINDOW + 1)
    kinds = {
        "classic": {},
        "quorum": {**QUORUM, "x-delivery-limit": 0},
        "single": {**QUORUM, "x-single-active-consumer": True},
    }
    for queue, arguments in kinds.items():
        old.fill(queue, texts, arguments)
    old.fill("fleeting", texts, auto_delete=True)
    for text, priority in (("low", 1), ("high", 5), ("later", 1)):
        old.fill("ranked", [text], {"x-max-priority": 5}, priority=priority)
    ferrymq(*old.migration)
    assert "Moved 0 " in ferrymq(*old.migration)
    for queue in (*kinds, "fleeting"):
        assert bodies(arrived(old, queue)) == texts
    assert bodies(arrived(old, "ranked")) == ["high", "low", "later"]


def test_a_stream_is_copied_once_however_often_it_runs(old, ferrymq):
    texts = numbers(WINDOW + 500)
    old.ch.queue_declare("empty", durable=True, arguments=STREAM)
    for part in (texts[:-10], texts[-10:]):
        old.fill("log", part, STREAM, headers={"k": "v"})
        assert f"{len(part)} copied" in ferrymq(*old.migration)
    with Client(vhost=old.vhost) as client:
        inbox = client.consume(
            "log", 2 * WINDOW, arguments={"x-stream-offset": "first"}
        )
        assert bodies(inbox.exactly(len(texts))) == texts
        assert inbox[-1].props.headers == {"k": "v", "x-stream-offset": len(texts) - 1}


def test_queues_that_are_in_use_are_left_and_named(old, ferrymq):
    old.fill("busy", numbers(3))
    old.fill("free", numbers(3))
    old.ch.queue_declare("private", exclusive=True)
    channel = old.connection.channel()
    channel.basic_qos(prefetch_count=1)
    Inbox(channel, "busy").wait(1)
    report = ferrymq.fails(*old.migration)
    assert "0 moved, not finished: it has 1 consumer(s) at the source" in report
    assert "Passed over 1 exclusive" in report
    assert bodies(arrived(old, "free")) == numbers(3)
    channel.close()
    eventually(lambda: old.depth("busy") == 3)
    ferrymq(*old.migration)
    assert bodies(arrived(old, "busy")) == numbers(3)


def test_it_ends_and_loses_nothing_while_a_publisher_goes_on(old, ferrymq):
    old.fill("live", ["0"])
    old.ch.confirm_delivery()
    sent = 1
    with ferrymq.spawn(*old.migration) as running:
        while running.poll() is None:
            old.ch.basic_publish("", "live", str(sent))
            sent += 1
    ferrymq(*old.migration)
    assert bodies(arrived(old, "live")) == numbers(sent)


def test_what_is_refused_here_stays_at_the_source(old, broker, ferrymq):
    broker.stop()
    broker.start("max_message_size = 1024\n")
    old.fill("mixed", ["a", "b", "x" * 2000, "c"])
    old.fill("next", ["d"])
    assert "2 moved, not finished: this broker refused" in ferrymq.fails(*old.migration)
    assert bodies(arrived(old, "mixed") + arrived(old, "next")) == ["a", "b", "d"]
    eventually(lambda: old.depth("mixed") == 2)


def test_a_full_queue_here_drops_nothing(old, ferrymq):
    old.fill("short", numbers(3), {"x-max-length": 3})
    ferrymq(*old.migration, "--only", "definitions")
    with Client(vhost=old.vhost) as client:
        client.send("short", "new")
        assert "length limit" in ferrymq.fails(*old.migration, "--only", "messages")
        here = bodies(client.drain("short"))
    ferrymq(*old.migration)
    assert here + bodies(arrived(old, "short")) == ["new", *numbers(3)]


@pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])
@pytest.mark.parametrize("blow", ["interrupt", "kill", "crash"])
def test_it_can_be_cut_short_and_run_again(old, broker, ferrymq, kind, blow):
    texts = numbers(12 * WINDOW)
    old.fill("backlog", texts, kind)
    with ferrymq.spawn(*old.migration) as running:
        eventually(lambda: old.depth("backlog") < len(texts) - WINDOW, interval=0.002)
        if blow == "crash":
            broker.kill()
        else:
            running.send_signal(
                signal.SIGINT if blow == "interrupt" else signal.SIGKILL
            )
        assert running.wait() != 0
        report = running.stdout.read()
    if blow == "crash":
        broker.start()
    (here,) = ferrymq.json("list_queues", "-p", old.vhost)
    eventually(lambda: here["messages"] + old.depth("backlog") >= len(texts))
    assert old.depth("backlog") > 0
    if blow == "interrupt":
        assert f"Moved {here['messages']} message(s)" in report
    ferrymq(*old.migration)
    got = bodies(arrived(old, "backlog"))
    assert list(dict.fromkeys(got)) == texts
    assert len(got) - len(texts) <= (0 if blow == "interrupt" else WINDOW)


def test_tls_and_a_password_that_is_never_shown(old, ferrymq):
    user, password = unique("u"), "s3cr:t@/#"
    old.broker.api("PUT", "users", user, password=password, tags="administrator")
    old.broker.api(
        "PUT", "permissions", old.vhost, user, configure=".*", write="", read=".*"
    )
    old.fill("q", ["m"])
    client = old.broker.authority.issue("/CN=migration")
    trust = ("-p", old.vhost, "--cacert", old.broker.authority.certificate)
    trust += ("--cert", client.certificate, "--key", client.key)
    for login, options, complaint in (
        (f"{user}:{password}", (), "certificate"),
        (f"{user}:{password}x", trust, "the password is wrong"),
        (f"{user}:{password}", (*trust, "--amqp", "ftp://x"), "amqps://HOST:PORT"),
    ):
        printed = ferrymq.fails("migrate", old.broker.url(login, tls=True), *options)
        assert complaint in printed
        assert "s3cr" not in printed
    ferrymq("migrate", old.broker.url(user, tls=True), *trust, stdin=password + "\r\n")
    assert bodies(arrived(old, "q")) == ["m"]
    ferrymq("authenticate_user", user, password)


def test_an_offline_mqtt_session_gets_its_messages(old, ferrymq, mqtt):
    session = {"username": f"{old.vhost}:guest", "clean": False, "session_expiry": 300}
    sensor = Mqtt(TcpLink(1883 + old.broker.offset))
    assert sensor.connect("sensor", **session).reason == 0
    sensor.subscribe("commands/+", 1)
    sensor.disconnect()
    queue = "mqtt-subscription-sensorqos1"
    eventually(lambda: not old.ch.queue_declare(queue, True).method.consumer_count)
    old.ch.confirm_delivery()
    old.ch.basic_publish(
        "amq.topic", "commands.1", "open", pika.BasicProperties(delivery_mode=2)
    )
    ferrymq(*old.migration)
    sensor = mqtt(client_id="sensor", **session)
    assert sensor.payloads(1) == ["open"]
    sensor.publish("commands/2", "shut", 1)
    assert sensor.payloads(1) == ["shut"]


def queue_names(ferrymq, old):
    return {it["name"] for it in ferrymq.json("list_queues", "-p", old.vhost)}


@pytest.mark.slow
def test_a_queue_does_not_expire_before_its_first_consumer(old, broker, ferrymq, api):
    lease = 4000
    policy = {"pattern": "^ruled", "definition": {"expires": lease}}
    old.broker.api("PUT", "policies", old.vhost, "brief", **policy)
    old.ch.queue_declare("empty", durable=True, arguments={"x-expires": lease})
    old.fill("own", numbers(3), {"x-expires": lease})
    old.fill("ruled", numbers(3))
    ferrymq(*old.migration)
    broker.restart("kill")
    look = {"count": 1, "ackmode": "ack_requeue_true"}
    api.post("queues", old.vhost, "own", "get", **look)
    # This one is younger and was not migrated, so the others' time is up once it has gone.
    api.put("queues", old.vhost, "clock", arguments={"x-expires": lease + 500})
    eventually(lambda: "clock" not in queue_names(ferrymq, old), interval=0.2)
    assert queue_names(ferrymq, old) == {"empty", "own", "ruled"}
    assert bodies(arrived(old, "own")) == numbers(3)
    with Client(vhost=old.vhost) as client:
        assert bodies(client.drain("ruled")) == numbers(3)
    eventually(lambda: queue_names(ferrymq, old) == {"empty"}, interval=0.2)


@pytest.mark.slow
def test_a_trial_of_the_clients_does_not_expose_the_messages(old, ferrymq, api):
    old.fill("tried", numbers(3))
    ferrymq(*old.migration, "--only", "definitions")
    with Client(vhost=old.vhost) as client:
        assert client.drain("tried") == []
    api.policy(old.vhost, "^tried", {"expires": 4000})
    ferrymq(*old.migration, "--only", "messages")
    api.put("queues", old.vhost, "clock", arguments={"x-expires": 4500})
    eventually(lambda: "clock" not in queue_names(ferrymq, old), interval=0.2)
    assert bodies(arrived(old, "tried")) == numbers(3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])
def test_a_message_that_a_get_holds_is_not_overlooked(old, ferrymq, kind):
    old.fill("held", numbers(3), kind)
    with old.connection.channel() as channel:
        assert channel.basic_get("held")[2] == b"0"
        report = ferrymq.fails(*old.migration)
        assert "holds 1 unacknowledged" in report or "1 consumer(s)" in report
    eventually(lambda: old.depth("held"))
    ferrymq(*old.migration)
    assert sorted(bodies(arrived(old, "held"))) == numbers(3)


@pytest.mark.slow
def test_a_dead_letter_that_waits_for_a_route_is_not_overlooked(old, ferrymq):
    arguments = {
        **QUORUM,
        "x-dead-letter-exchange": "missing",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }
    old.fill("jobs", numbers(3), arguments)
    with old.connection.channel() as channel:
        channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    assert f"jobs in {old.vhost}: 1 still at the source" in ferrymq.fails(
        *old.migration
    )
    assert bodies(arrived(old, "jobs")) == ["1", "2"]


def test_messages_that_another_ferrymq_delays_are_not_overlooked(tmp_path, ferrymq):
    (tmp_path / "source").mkdir()
    with neighbour.ferrymq(tmp_path / "source") as source:
        old = Old(source)
        for queue, delay in (("late", 3600_000), ("soon", 1500)):
            due = {"x-delivery-time": int(time.time() * 1000) + delay}
            old.fill(queue, numbers(3), headers=due)
        eventually(lambda: old.depth("soon") == 3)
        assert ": 3 delayed at the source" in ferrymq.fails(*old.migration)
        old.connection.close()


def test_messages_in_an_exclusive_queue_are_not_overlooked(old, ferrymq):
    old.ch.queue_declare("private", exclusive=True)
    assert "Copied 0 retained MQTT message(s). RabbitMQ gives only" in ferrymq(
        *old.migration
    )
    old.ch.confirm_delivery()
    old.ch.basic_publish("", "private", "mine")
    assert "1 still at the source, in an exclusive" in ferrymq.fails(*old.migration)


@pytest.mark.parametrize("tag", ["monitoring", "administrator"])
def test_a_virtual_host_that_the_user_cannot_enter_is_named(old, ferrymq, tag):
    user = unique("u")
    old.broker.api("PUT", "users", user, password="secret", tags=tag)
    old.fill("unseen", numbers(3))
    url = old.broker.url(f"{user}:secret")
    assert old.vhost in ferrymq.fails("migrate", url, "--only", "messages")
    assert old.depth("unseen") == 3


@contextlib.contextmanager
def without_guest(source):
    """Gives the URL of another administrator."""
    source.api("PUT", "users", "ops", password="secret", tags="administrator")
    before = source.api("GET", "definitions")
    with Api("ops", "secret", 15672 + source.offset) as ops:
        ops.http.headers["Connection"] = "close"
        ops.delete("users", "guest")
        try:
            yield source.url("ops:secret")
        finally:
            ops.post(
                "definitions", **{it: before[it] for it in ("users", "permissions")}
            )


def test_the_stock_guest_goes_if_the_source_has_none(source, ferrymq):
    with without_guest(source) as url:
        migration = ("migrate", url, "--only", "definitions")
        assert "Deleted the user guest" in ferrymq(*migration)
        ferrymq.fails("authenticate_user", "guest", "guest")
        ferrymq("add_user", "guest", "chosen here")
        assert "the source lacks these users: guest" in ferrymq.run(*migration).stderr
        ferrymq("authenticate_user", "guest", "chosen here")


def test_guest_gains_no_virtual_host_on_the_way(old, ferrymq):
    rights = old.broker.api("GET", "permissions", "/", "guest")
    old.broker.api("DELETE", "permissions", "/", "guest")
    try:
        ferrymq(*old.migration, "--only", "definitions")
    finally:
        old.broker.api("PUT", "permissions", "/", "guest", **rights)
    granted = ferrymq.json("list_user_permissions", "guest")
    assert [it["vhost"] for it in granted] == [old.vhost]


def test_a_put_without_a_password_clears_it_in_both_brokers(source):
    user = unique("u")
    source.api("PUT", "users", user, password="secret", tags="management")
    source.api("PUT", "users", user, tags="management")
    assert source.api("GET", "users", user)["password_hash"] == ""


def test_a_virtual_hosts_default_type_stays_and_changes_no_queue(old, ferrymq, api):
    old.fill("older", ["m"])
    old.broker.api("PUT", "vhosts", old.vhost, default_queue_type="quorum")
    ferrymq(*old.migration)
    assert api.get("vhosts", old.vhost)["default_queue_type"] == "quorum"
    assert api.get("queues", old.vhost, "older")["type"] == "classic"


def expiring_into(queue, ttl):
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    return {"x-message-ttl": ttl * 1000, **route}


@pytest.mark.slow
def test_a_time_to_live_runs_on_where_the_age_is_known(old, ferrymq):
    ttl, left = 3600, 8
    then = int(time.time()) - ttl + left
    stamp = {"timestamp_in_ms": then * 1000}
    old.ch.queue_declare("due", durable=True)
    old.fill("stamped", ["stamped"], expiring_into("due", ttl), headers=stamp)
    old.fill("dated", ["dated"], expiring_into("due", ttl), timestamp=then)
    own = expiring_into("due", 2 * ttl)
    old.fill("own", ["own"], own, headers=stamp, expiration=str(ttl * 1000))
    done = ferrymq.run(*old.migration)
    assert (done.returncode, "unknown age" in done.stderr) == (0, False)
    with Client(vhost=old.vhost) as client:
        inbox = client.consume("due", auto_ack=True).wait(1)
        assert time.time() >= then + ttl
        assert sorted(bodies(inbox.wait(3))) == ["dated", "own", "stamped"]


@pytest.mark.slow
def test_a_dead_letter_keeps_its_place_in_a_chain_of_delays(old, ferrymq):
    ttl = 12
    old.ch.queue_declare("due", durable=True)
    old.ch.queue_declare("second", durable=True, arguments=expiring_into("due", ttl))
    old.fill("first", ["task"], expiring_into("second", 0))
    began = time.time()
    eventually(lambda: time.time() > began + ttl / 2)
    assert "unknown age" not in ferrymq.run(*old.migration).stderr
    with Client(vhost=old.vhost) as client:
        (task,) = client.consume("due", auto_ack=True).wait(1)
    last, first = (death["time"] for death in task.props.headers["x-death"])
    assert ttl <= (last - first).total_seconds() < ttl * 1.5


def test_a_queue_is_named_where_the_age_is_unknown(old, ferrymq):
    ttl, now = 3600, int(time.time())
    nearly_over = now - ttl + 1
    death = {"queue": "plain", "count": 1, "routing-keys": ["again"]}
    death["time"] = datetime.fromtimestamp(nearly_over, UTC)
    doubtful = {
        "bare": {},
        "implausible": {"timestamp": 7},
        "ahead": {"headers": {"timestamp_in_ms": (now + ttl) * 1000}},
        "again": {"headers": {"x-death": [death]}},
    }
    old.fill("plain", ["m"])
    for queue, properties in doubtful.items():
        old.fill(queue, ["m"], expiring_into("plain", ttl), **properties)
    old.fill("final", ["m"], {"x-message-ttl": ttl * 1000}, timestamp=nearly_over)
    early = ferrymq.run(*old.migration, "--only", "definitions").stderr
    late = ferrymq.run(*old.migration, "--only", "messages").stderr
    for queue in (*doubtful, "final"):
        assert f"{queue} in {old.vhost} has a time to live" in early
        assert late.count(f"{queue} in {old.vhost} has messages of unknown age") == 1
        assert bodies(arrived(old, queue)) == ["m"]
    assert "plain" not in early + late


def test_a_terminal_gets_a_progress_bar(old, ferrymq):
    old.fill("q", numbers(3))
    screen, terminal = pty.openpty()
    ferrymq.env["TERM"] = "xterm"
    shown = b""
    with ferrymq.spawn(*old.migration, stderr=terminal):
        os.close(terminal)
        with open(screen, "rb", buffering=0) as drawn, contextlib.suppress(OSError):
            while piece := drawn.read(4096):
                shown += piece
    assert b"/3 messages" in shown


def test_a_broker_is_not_migrated_into_itself(ferrymq):
    assert "this broker itself" in ferrymq.fails(
        "migrate", f"http://{HOST}:{15672 + OFFSET}"
    )


@neighbour.needs_rabbitmq
def test_the_sample_goes_through_ferrymq_into_rabbitmq(rabbitmq, ferrymq):
    file = ROOT / "tests/samples/definitions.json"
    ferrymq("import_definitions", file)
    rabbitmq.api(
        "POST", "definitions", **json.loads(ferrymq("export_definitions", "-"))
    )
    there, sample = rabbitmq.api("GET", "definitions"), json.loads(file.read_text())
    sections = "users vhosts permissions topic_permissions parameters policies queues exchanges bindings"
    for section in sections.split():
        assert [item for item in sample[section] if item not in there[section]] == []
    assert {"name": "environment", "value": {"region": "eu", "tier": 1}} in there[
        "global_parameters"
    ]
