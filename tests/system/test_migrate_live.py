"""`ferrymq migrate --follow` and `--check`, and retained messages."""

import contextlib
import signal

import neighbour
import pika
import pytest
from commands import Commands
from links import RECOVERY, Side, Traffic, mqtt_client
from mqtt_clients import MQTT_PORT
from stomp_clients import eventually, unique

pytestmark = pytest.mark.timeout(240)
PLUGINS = ["rabbitmq_shovel", "rabbitmq_recent_history_exchange"]


rabbitmq, other_ferrymq, source = neighbour.fixtures(PLUGINS)


@pytest.fixture
def old(source):
    side = Side(source.offset, unique("v"))
    yield side
    side.api.delete("vhosts", side.vhost)


@pytest.fixture
def ferrymq(broker):
    return Commands(broker.data)


@contextlib.contextmanager
def following(ferrymq, source, old):
    with ferrymq.spawn("migrate", source.url(), "-p", old.vhost, "--follow") as process:
        assert any("Both brokers are live" in line for line in process.stdout), (
            process.stderr.read()
        )
        yield process


def end(process, code=0):
    process.send_signal(signal.SIGINT)
    output = "".join(process.communicate(timeout=RECOVERY))
    assert process.returncode == code, output
    return output


def names(side, *kinds):
    return [
        it["name"]
        for kind in kinds
        for it in side.api.get(kind, side.vhost)
        if "migration" in it["name"]
    ]


class Consumer(contextlib.ExitStack):
    def __init__(self, side, queue, taken):
        super().__init__()
        self.channel, self.taken = self.enter_context(side.channel()), taken
        if not queue:
            queue = self.channel.queue_declare("", exclusive=True).method.queue
            self.channel.queue_bind(queue, "orders", "#")
        self.queue = queue
        self.channel.basic_consume(queue, self._take)

    def _take(self, channel, method, _, body):
        self.taken.append((method.routing_key, body.decode()))
        channel.basic_ack(method.delivery_tag)

    def until(self, is_done):
        def poll():
            self.channel.connection.process_data_events(0.05)
            return is_done()

        eventually(poll, "the messages have come", RECOVERY)

    def await_text(self, text):
        self.until(lambda: ("k", text) in self.taken)


@pytest.mark.parametrize("first", ["consumer", "publisher"])
def test_clients_move_one_at_a_time_and_nothing_is_lost(ferrymq, source, old, first):
    old.exchange("orders")
    old.queue("work", "orders")
    old.queue("idle", "orders", "late")
    taken = []
    with contextlib.ExitStack() as stack:
        traffic = stack.enter_context(Traffic.of_amqp(old, "orders", "k"))
        consumer = stack.enter_context(Consumer(old, "work", taken))
        process = stack.enter_context(following(ferrymq, source, old))
        new = Side(vhost=old.vhost)
        if first == "consumer":
            consumer.close()
            consumer = stack.enter_context(Consumer(new, "work", taken))
        else:
            new.publish("orders", "k", "from the new")
            consumer.await_text("from the new")
        traffic.await_more()
        traffic.finish()
        consumer.await_text("end")
        old.publish("orders", "late", "swept")
        consumer.until(lambda: ("late", "swept") in taken)
        consumer.close()
        output = end(process)
    assert {str(it) for it in range(traffic.count)} <= {text for _, text in taken}
    assert "Left at the source: " in output
    assert new.texts("idle", "swept") == ["swept"]
    assert names(old, "queues", "exchanges") == names(new, "queues", "links") == []


def test_only_a_queue_that_may_refuse_is_sent_one_message_at_a_time(
    ferrymq, source, old
):
    limit = {"max-length": 20, "overflow": "reject-publish"}
    old.api.put("policies", old.vhost, "p", pattern="^by-policy$", definition=limit)
    old.queue("by-policy")
    old.queue("by-argument", **{f"x-{key}": it for key, it in limit.items()})
    old.queue("plain")
    counts = {"by-policy": None, "by-argument": None, "plain": 1000}
    with contextlib.ExitStack() as stack:
        for queue in counts:
            stack.enter_context(Consumer(old, queue, []))
        process = stack.enter_context(following(ferrymq, source, old))
        api = Side(vhost=old.vhost).api
        for queue, count in counts.items():
            name = f"ferrymq.migration.push.{queue}"
            shovel = api.get("parameters", "shovel", old.vhost, name)["value"]
            assert shovel.get("src-prefetch-count") == count, queue
        end(process, 1)


def test_temporary_subscribers_and_new_bindings_hear_both_brokers(ferrymq, source, old):
    old.exchange("orders")
    old.queue("work")
    with following(ferrymq, source, old) as process:
        new = Side(vhost=old.vhost)
        for own, other in ((old, new), (new, old)):
            with Consumer(own, "", []) as subscriber:
                other.api.poll(
                    "bindings",
                    old.vhost,
                    until=lambda it: any(
                        "migration" in b["destination"] and b["source"] == "orders"
                        for b in it
                    ),
                )
                other.publish("orders", "k", "across")
                own.publish("orders", "k", "at home")
                subscriber.until(
                    lambda subscriber=subscriber: len(subscriber.taken) == 2
                )
                assert sorted(subscriber.taken) == [("k", "across"), ("k", "at home")]
            eventually(
                lambda other=other: (
                    names(other, "queues") == ["ferrymq.migration.replies"]
                ),
                "the mirror has gone",
                RECOVERY,
            )
        between = ("bindings", old.vhost, "e", "orders", "q", "work")
        new.api.post(*between, routing_key="new")
        old.api.poll(*between)
        with Consumer(old, "work", []):
            new.link("ferrymq.migration.push.work")
            old.api.delete(*between, "new")
            new.api.poll(*between, until=lambda it: it == [])
            assert "still has 1 consumer" in end(process, 1)
    assert names(old, "queues", "exchanges") == names(new, "queues", "links") == []


def test_a_shovel_comes_along_and_waits_for_the_end(ferrymq, source, old):
    here = f"amqp:///{old.vhost}"
    old.shovel("s", src_uri=here, src_queue="a", dest_uri=here, dest_queue="b")
    ferrymq("migrate", source.url(), "--only", "definitions")
    new = Side(vhost=old.vhost)
    new.link("s", "paused")
    old.api.delete("parameters", "shovel", old.vhost, "s")
    old.api.poll("consumers", old.vhost, until=lambda it: it == [])
    ferrymq("migrate", source.url(), "-p", old.vhost, "--only", "messages")
    new.link("s")


def test_retained_messages_are_copied_where_they_can_be_read(ferrymq, source, old):
    login = {"username": f"{old.vhost}:guest"}
    with contextlib.closing(mqtt_client(1883 + source.offset, **login)) as client:
        for topic in ("a/bound", "a/named"):
            client.retain(topic, topic, content_type="text/plain")
    old.queue("subscriber", "amq.topic", "a.bound")
    output = ferrymq("migrate", source.url(), "-p", old.vhost, "--retained", "a/named")
    assert "Copied 2 retained" in output
    with contextlib.closing(mqtt_client(MQTT_PORT, **login)) as client:
        client.subscribe("a/#", 1)
        messages = [client.receive(), client.receive()]
    assert sorted(
        (it.topic, it.payload.decode(), it.retain, it.props["content_type"])
        for it in messages
    ) == [(topic, topic, True, "text/plain") for topic in ("a/bound", "a/named")]


def test_a_check_of_what_is_all_served_passes_and_changes_nothing(
    ferrymq, other_ferrymq, api
):
    Side(other_ferrymq.offset).queue("q")
    before = api.get("definitions")
    assert "would serve all" in ferrymq("migrate", other_ferrymq.url(), "--check")
    assert api.get("definitions") == before


@neighbour.needs_rabbitmq
def test_a_check_names_all_that_would_not_be_served(ferrymq, rabbitmq, api):
    old = Side(rabbitmq.offset, unique("v"))
    for name in ("one", "two"):
        old.api.put("exchanges", old.vhost, name, type="x-recent-history")
    old.shovel(
        "ten",
        src_queue="a",
        dest_uri="amqp://localhost:1",
        dest_protocol="amqp10",
        dest_address="b",
    )
    before = api.get("definitions")
    output = ferrymq.fails("migrate", rabbitmq.url(), "--check")
    old.api.delete("vhosts", old.vhost)
    for fault in (
        "does not have rabbitmq_recent_history_exchange",
        "exchange 'one'",
        "exchange 'two'",
        "shovel 'ten'",
    ):
        assert fault in output
    assert api.get("definitions") == before


def test_the_end_brings_retained_messages_up_to_date_and_keeps_those_from_here(
    ferrymq, other_ferrymq
):
    old = Side(other_ferrymq.offset, unique("v"))
    login = {"username": f"{old.vhost}:guest"}
    with contextlib.closing(mqtt_client(1883 + old.offset, **login)) as client:
        for topic in ("moved", "changed", "cleared"):
            client.retain(topic, "online")
        with following(ferrymq, other_ferrymq, old) as process:
            for topic, text in (
                ("moved", "offline"),
                ("changed", "new"),
                ("cleared", ""),
            ):
                client.retain(topic, text)
            with contextlib.closing(mqtt_client(MQTT_PORT, **login)) as moved:
                moved.retain("moved", "online")
            end(process)
    retained = Side(vhost=old.vhost).api.get("mqtt", "retained", old.vhost)
    assert {it["topic"]: it["payload"] for it in retained} == {
        "moved": "online",
        "changed": "new",
    }
    old.api.delete("vhosts", old.vhost)


def test_what_a_killed_command_has_left_is_taken_down(ferrymq, source, old):
    old.queue("work")
    with Consumer(old, "work", []), following(ferrymq, source, old):
        new = Side(vhost=old.vhost)
        new.link("ferrymq.migration.push.work")
    ferrymq("migrate", source.url(), "-p", old.vhost, "--only", "messages")
    assert names(old, "queues", "exchanges") == names(new, "queues", "links") == []


@pytest.mark.parametrize("reply_queue", ["", "mine", "amq.rabbitmq.reply-to"])
@pytest.mark.parametrize("moved", ["client", "server"])
def test_a_call_is_answered_across_the_brokers(
    ferrymq, source, old, moved, reply_queue
):
    old.queue("calls")
    with following(ferrymq, source, old) as process:
        new = Side(vhost=old.vhost)
        sides = (new, old) if moved == "client" else (old, new)
        with sides[0].channel() as client, sides[1].channel() as server:
            if not reply_queue.startswith("amq."):
                reply_queue = client.queue_declare(
                    reply_queue, exclusive=True
                ).method.queue
            replies = client.consume(
                reply_queue, auto_ack=True, inactivity_timeout=0.05
            )
            next(replies)
            for name in ("amq.rabbitmq.reply-to.gone", "no queue", reply_queue):
                client.basic_publish(
                    "",
                    "calls",
                    name,
                    pika.BasicProperties(reply_to=name, correlation_id="7"),
                )
            for _, asked, name in server.consume(
                "calls", auto_ack=True, inactivity_timeout=RECOVERY
            ):
                assert (asked.reply_to == "no queue") == (name == b"no queue")
                answer = pika.BasicProperties(correlation_id=asked.correlation_id)
                server.basic_publish("", asked.reply_to, "done", answer)
                if name.decode() == reply_queue:
                    break
            eventually(
                lambda: next(replies)[2] == b"done", "the reply has come", RECOVERY
            )
        end(process)
    assert (
        names(old, "queues", "exchanges")
        == names(new, "queues", "exchanges", "links")
        == []
    )


def test_following_goes_on_after_the_source_has_restarted(ferrymq, source, old):
    old.exchange("orders")
    old.queue("work", "orders")
    with following(ferrymq, source, old) as process:
        source.kill_and_start()
        with Consumer(Side(vhost=old.vhost), "work", []) as consumer:
            old.publish("orders", "k", "after")
            consumer.await_text("after")
        end(process)
