"""Each finding, provoked by a real client."""

import concurrent.futures
import contextlib
import json
import ssl
import time

import pytest
from amqp_clients import Client, channel_error, refusal
from api_client import Api
from certificates import TlsLink, authority, tls_settings
from commands import Commands
from console_pages import card, url
from pika.exceptions import NackError
from playwright.sync_api import expect
from stomp_clients import OFFSET, eventually

# A stall is seen at the next sample, and reported half a minute later.
STALL = 90


def of_kind(api, kind, *path, **query):
    return [it for it in api.get("findings", *path, **query) if it["kind"] == kind]


def found(api, kind, seconds=10):
    (finding,) = eventually(lambda: of_kind(api, kind), f"there is a {kind}", seconds)
    assert finding["advice"]
    return finding


def reject(amqp, queue, requeue):
    tag = eventually(lambda: amqp.channel.basic_get(queue)[0], "a message").delivery_tag
    amqp.channel.basic_reject(tag, requeue)


@pytest.mark.slow
def test_queues_that_do_not_move(broker, api, amqp):
    unread, stuck, polled = (
        amqp.queue(name=it) for it in ("unread", "stuck", "polled")
    )
    delay = {"x-message-ttl": 600_000, "x-dead-letter-exchange": ""}
    for queue in unread, stuck, polled, amqp.queue(arguments=delay):
        for _ in range(5):
            amqp.publish(queue, b"m", "")
    with Client() as worker:
        held = worker.consume(stuck, prefetch=2)
        held.wait(2)

        def poll_and_look():
            amqp.publish(polled, b"m", "")
            amqp.get(polled)
            return of_kind(api, "consumers_stuck")

        (finding,) = eventually(poll_and_look, "the consumer counts as stuck", STALL)
        assert finding["queue"] == stuck
        assert (
            "at least 30 seconds. They hold 2 messages, with 3 more"
            in finding["problem"]
        )
        assert (
            "“unread” grows with no consumer. It holds 5"
            in found(api, "no_consumer")["problem"]
        )
        assert len(api.get("findings")) == 2
        assert api.get("findings", "/", queue=polled) == []
        held.ack(1, multiple=True)
        worker.consume(unread, prefetch=1)
        eventually(lambda: api.get("findings") == [], "both have gone")


@pytest.mark.slow
@pytest.mark.timeout(180)
def test_consumers_that_never_acknowledge_although_nothing_waits(broker, api, amqp):
    """Beside them are a slow job, a slow worker and a delay, which are all sound."""
    depths = {"prefetch": 5, "unlimited": 500, "one-job": 1, "slow": 5}
    with Client() as worker:
        for name, depth in depths.items():
            worker.send(amqp.queue(name=name), *["m"] * depth)
            inbox = worker.consume(name, prefetch=0 if name == "unlimited" else 5)
            inbox.wait(depth)
            if name == "slow":
                inbox.ack(0)
        delay = amqp.queue(arguments={"x-dead-letter-exchange": ""})
        amqp.publish(delay, b"m", "", expiration="600000")
        eventually(lambda: api.get("findings"), "one is stuck", 2 * STALL)
        findings = api.poll("findings", until=lambda it: len(it) > 1)
    assert [(it["kind"], it["queue"]) for it in findings] == [
        ("consumers_stuck", "prefetch"),
        ("consumers_stuck", "unlimited"),
    ]
    assert findings[1]["problem"].endswith("They hold 500 messages.")


def test_an_operator_who_gets_and_requeues_makes_no_loop(broker, api, amqp):
    queue = amqp.queue()
    amqp.publish(queue, b"m", "")
    get = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
    for _ in range(12):
        assert len(api.ok("POST", "queues", "/", queue, "get", json=get).json()) == 1
    assert api.get("findings") == []


def test_a_message_that_keeps_coming_back(broker, api, amqp):
    queue = amqp.queue()
    amqp.publish(queue, b"poison", "")
    for _ in range(9):
        reject(amqp, queue, requeue=True)
    assert amqp.depth(queue) == 1 and api.get("findings") == []
    reject(amqp, queue, requeue=True)
    assert "requeued 10 times" in found(api, "redelivery_loop")["problem"]
    amqp.get(queue)
    assert api.get("findings") == []


def test_discards_are_found_with_their_queue_and_cause(broker, api, amqp):
    full = {"x-max-length": 1, "x-overflow": "reject-publish"}
    causes = {
        amqp.queue("a", arguments={"x-max-length": 1}): "over its length limit",
        amqp.queue("a", arguments={"x-message-ttl": 0}): "they expired",
        amqp.queue("a", arguments=full): "is full, and refused them",
    }
    amqp.publish("a")
    with pytest.raises(NackError):
        amqp.publish("a")
    for queue, cause in causes.items():
        (finding,) = eventually(
            lambda queue=queue: of_kind(api, "discards", "/", queue=queue), cause
        )
        assert cause in finding["problem"]


def test_a_retained_message_that_expires_is_no_finding(broker, api, mqtt):
    mqtt().retain("weather", "rain", message_expiry=1)
    eventually(lambda: "retained messages of" in broker.log, "it expires")
    assert api.get("findings") == []


def test_a_finding_goes_with_its_queue_or_exchange(broker, api, amqp):
    ring = amqp.queue("a", arguments={"x-max-length": 0})
    direct, headers = amqp.exchange("direct"), amqp.exchange("headers")
    later = amqp.exchange("x-delayed-message", arguments={"x-delayed-type": "direct"})
    amqp.channel.queue_bind(ring, headers, arguments={"kind": "a"})
    for exchange in "amq.topic", direct, headers, later:
        amqp.publish("a", b"m", exchange, headers={"x-delay": 1})
    api.poll("findings", until=lambda it: len(it) == 4)
    amqp.channel.queue_delete(ring)
    amqp.queue(name=ring)
    for exchange in direct, headers, later:
        amqp.channel.exchange_delete(exchange)
    assert api.get("findings") == []


def test_a_finding_stays_if_a_deletion_was_its_cause(broker, api, amqp):
    unused = amqp.queue(arguments={"x-expires": 1000})
    amqp.publish(unused, b"m", "")
    assert "went unused" in found(api, "discards")["problem"]
    amqp.publish(unused, b"m", "")
    assert f"no queue “{unused}”" in found(api, "unroutable")["problem"]


def test_an_unroutable_message_with_its_publisher_and_the_nearest_binding(
    broker, api, amqp
):
    amqp.exchange("topic", "orders")
    queue = amqp.queue("order.craeted", "orders", "billing")
    amqp.queue("refund.#", "orders")
    amqp.publish("order.created", b"", "orders")
    finding = found(api, "unroutable")
    assert (finding["routing_key"], finding["queue"]) == ("order.created", queue)
    for words in (
        "The user “guest” published one from 127.0.0.1:",
        "“order.craeted” to “billing”, wants “craeted”, not “created”",
    ):
        assert words in finding["problem"]
    amqp.channel.queue_bind(queue, "orders", "order.created")
    assert api.get("findings") == []
    amqp.publish("biling", b"", "")
    assert "Was “billing” meant?" in found(api, "unroutable")["problem"]


def test_a_topic_is_found_only_if_a_subscriber_has_nearly_asked_for_it(
    broker, api, mqtt
):
    mqtt.subscriber("sensor.hall.temperature")
    mqtt.subscriber("device17/status")
    sensor = mqtt(client_id="hall")
    for topic in "device18/status", "weather", "sensor/hall/temperature":
        sensor.publish(topic, qos=1)
    finding = found(api, "unroutable")
    assert finding["topic"] == "sensor/hall/temperature"
    assert "as “hall”" in finding["problem"]
    assert "has dots where MQTT needs slashes" in finding["problem"]


def test_words_that_differ_on_purpose_are_no_typo(broker, api, mqtt):
    for word in "offline", "unlocked", "temprature":
        mqtt.subscriber(f"devices/+/{word}")
    pump = mqtt()
    for word in "online", "locked", "temperature":
        pump.publish(f"devices/pump/{word}", qos=1)
    assert found(api, "unroutable")["topic"] == "devices/pump/temperature"


def bind_many(api, exchange, queue, count):
    way = {"source": exchange, "destination": queue, "destination_type": "queue"}
    bindings = [way | {"routing_key": f"cmd.dev{it}"} for it in range(count)]
    api.post("definitions", "/", bindings=bindings)


def test_a_typo_stays_found_in_a_fleet(broker, api, amqp, mqtt):
    readings, sensor = amqp.queue("sensor.*.temprature"), mqtt()
    bind_many(api, "amq.topic", amqp.queue(), 1000)

    def publish_harmless(numbers):
        for number in numbers:
            sensor.publish(f"log/{number}", qos=1)

    # These use up one request's comparisons before it comes to the typo.
    sensor.publish("sensor/hall/temperature", qos=1)
    publish_harmless(range(60))
    assert found(api, "unroutable")["queue"] == readings
    for start in range(100, 300, 60):
        publish_harmless(range(start, start + 60))
        mqtt.subscriber(f"command/{start}")
        assert [it["queue"] for it in api.get("findings")] == [readings]
    amqp.channel.queue_unbind(readings, "amq.topic", "sensor.*.temprature")
    assert api.get("findings") == []


def test_the_bindings_of_other_exchanges_cost_a_sample_nothing(broker, api, amqp):
    bind_many(api, "amq.direct", amqp.queue(), 1000)
    amqp.queue("order.craeted")
    for key in "order.created", *(f"log.{it}" for it in range(60)):
        amqp.publish(key)
    assert [it["routing_key"] for it in api.get("findings")] == ["order.created"]


def test_one_request_looks_for_only_so_many_meant_names(broker, api):
    route = {"x-dead-letter-exchange": ""}
    queues = [
        {"name": f"{n}.work", "arguments": route | {"x-dead-letter-routing-key": key}}
        for n in range(400)
        for key in [f"{n}.wrok"]
    ]
    api.post("definitions", "/", queues=queues)
    findings = api.get("findings")
    without = [it["queue"] for it in findings if "meant?" not in it["problem"]]
    assert (len(findings), len(without)) == (400, 350)
    (finding,) = api.get("findings", "/", queue=without[0])
    assert f"Was “{without[0]}” meant?" in finding["problem"]


@pytest.mark.parametrize(
    ("exchange", "key", "fault"),
    [
        ("dead-leters", None, "no exchange “dead-leters”. Was “dead-letters” meant?"),
        ("amq.fanout", None, "nothing is bound to the exchange “amq.fanout”"),
        ("dead-letters", "other", "has no queue for the key “other”"),
        ("", "graveyrd", "no queue “graveyrd”. Was “graveyard” meant?"),
    ],
)
def test_a_dead_letter_route_that_leads_nowhere(
    broker, api, amqp, exchange, key, fault
):
    amqp.queue("k", amqp.exchange("direct", "dead-letters"), "graveyard")
    amqp.queue(arguments={"x-dead-letter-exchange": "dead-letters"})
    route = {"x-dead-letter-exchange": exchange}
    queue = amqp.queue(
        arguments=route | ({"x-dead-letter-routing-key": key} if key else {})
    )
    finding = found(api, "dead_letter_route")
    assert finding["queue"] == queue and fault in finding["problem"]


def test_amq_default_is_the_default_exchange_wherever_one_is_named(broker, api, amqp):
    dead = amqp.queue()
    route = {"x-dead-letter-exchange": "amq.default", "x-dead-letter-routing-key": dead}
    work = amqp.queue(arguments=route)
    first = amqp.exchange("direct", arguments={"alternate-exchange": "amq.default"})
    amqp.publish(work, b"kept", first)
    reject(amqp, work, requeue=False)
    assert amqp.get(dead)[2] == b"kept"
    assert api.get("findings") == []


def test_an_alternate_exchange_that_is_not_there(broker, api, amqp):
    name = amqp.exchange("direct", arguments={"alternate-exchange": "amq.fanuot"})
    finding = found(api, "alternate_exchange")
    assert finding["exchange"] == name and "“amq.fanout” meant" in finding["problem"]


def test_two_devices_with_one_id(broker, api, mqtt):
    for _ in range(3):
        mqtt(client_id="meter")
    assert api.get("findings") == []
    mqtt(client_id="meter")
    assert found(api, "shared_client_id")["client_id"] == "meter"


def test_a_client_that_keeps_being_refused(idle_broker, api, mqtt, tmp_path):
    trusted = authority(tmp_path)
    tls = tls_settings(trusted.server(), trusted, fail_if_no_peer_cert="true")
    idle_broker.start("listeners.ssl.default = 5671\n" + tls)
    reader = api.user()
    api.grant("/", reader, configure="")

    def fail_to_declare():
        with Client(user=reader, password="secret") as client, channel_error(403):
            client.ch.queue_declare("q", durable=True)

    def fail_to_shake_hands():
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            TlsLink(5671 + OFFSET, trusted.trusting()).sock.recv(1)

    attempts = {
        "user name or password is wrong": lambda: mqtt.raw().connect(password="old"),
        "vhost gone not found": lambda: refusal(vhost="gone"),
        "configure access to queue 'q'": fail_to_declare,
        "no certificates": fail_to_shake_hands,
        "log in with a user name": lambda: mqtt.raw().connect(auth_method="x"),
    }
    for number, (cause, attempt) in enumerate(attempts.items(), 1):
        for _ in range(3):
            attempt()
        findings = api.poll("findings", until=lambda it, n=number: len(it) == n)
        (problem,) = [it["problem"] for it in findings if cause in it["problem"]]
        assert "keeps being refused" in problem and "3 times" in problem


def test_a_client_that_is_refused_another_name_each_time(broker, api):
    name = api.user()
    api.grant("/", name, configure="")
    for number in range(3):
        with Client(user=name, password="secret") as client, channel_error(403):
            client.ch.queue_declare(f"reply.{number}", exclusive=True)
    problem = found(api, "client_refused")["problem"]
    assert "3 times" in problem and "queue 'reply.2'" in problem


def test_an_offline_session_with_a_large_backlog(broker, api, mqtt):
    device = mqtt.lasting(client_id="logger")
    device.subscribe("a", 1)
    device.disconnect()
    sensor = mqtt()
    for _ in range(11):
        sensor.publish("a", bytes(1 << 20), qos=1)
    assert (
        "“logger” is offline, and holds 11" in found(api, "offline_backlog")["problem"]
    )


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("memory_alarm", ("set_vm_memory_high_watermark", "absolute", "1MB")),
        ("disk_alarm", ("set_disk_free_limit", "900000GB")),
    ],
)
def test_blocked_publishers_and_what_holds_the_room(broker, api, amqp, kind, command):
    amqp.publish(amqp.queue(name="archive"), bytes(1 << 20), "", delivery_mode=2)
    name = api.user("management")
    Commands(broker.data)(*command)
    finding = found(api, kind)
    assert finding["severity"] == "critical"
    assert "Publishers are blocked" in finding["problem"]
    assert "archive" in finding["problem"]
    assert "archive" not in found(Api(name, "secret"), kind)["problem"]


def test_a_certificate_that_is_about_to_expire(idle_broker, api, tmp_path):
    issuer = authority(tmp_path)
    lasting = issuer.server()
    ending = issuer.reissue(lasting, lasts=3630)
    idle_broker.start("listeners.ssl.default = 5671\n" + tls_settings(ending))
    problem = found(api, "certificate_expiry")["problem"]
    assert f"{ending.certificate} expires in 60 minutes" in problem
    ending.certificate.write_text(lasting.certificate.read_text())
    assert api.get("findings") == []


def test_a_user_finds_only_what_they_could_see_anyway(broker, api, amqp, mqtt):
    name, other = api.user("management"), api.vhost()
    api.grant("/", name)
    astray = {"x-dead-letter-exchange": "gone"}
    api.put("queues", other, "theirs", durable=True, arguments=astray)
    amqp.queue(name="ours", arguments=astray)
    amqp.publish("secret.key", b"", "amq.direct")
    for _ in range(4):
        mqtt(client_id="meter")
    api.poll("findings", until=lambda it: len(it) == 4)
    client = Api(name, "secret")
    assert [it["queue"] for it in client.get("findings")] == ["ours"]
    assert client.status("GET", "findings", other) == 401
    assert client.get("client-events") == []


def test_doctor_and_the_console_say_the_same(broker, console, amqp):
    ferrymq = Commands(broker.data)
    assert ferrymq("doctor") == "Nothing is wrong.\n"
    expect(console.get_by_text("Healthy")).to_be_visible()
    names = [f"q{number}\x1b" for number in range(5)]
    for name in names:
        amqp.queue(name=name, arguments={"x-dead-letter-exchange": "gone"})
    done = ferrymq.run("doctor")
    assert (done.returncode, done.stdout.count("Warning: ")) == (1, 5)
    assert "5 findings" in done.stderr and "\x1b" not in done.stdout
    findings = json.loads(ferrymq.run("doctor", "--formatter", "json").stdout)
    assert [it["queue"] for it in findings] == names

    expect(console.get_by_role("heading", level=1)).to_contain_text("5 findings")
    console.get_by_role("link", name="See all 5 findings").click()
    expect(console.locator("tbody tr")).to_have_count(5)
    console.get_by_role("link", name="Open the queue").last.click()
    expect(console).to_have_url(url("queues", "/", names[-1]))
    expect(card(console, "Findings").locator(".notice")).to_contain_text(
        [findings[-1]["problem"]]
    )


def test_what_goes_on_comes_first_and_each_kind_once(broker, console, api, amqp, mqtt):
    for _ in range(4):
        amqp.queue("a", arguments={"x-max-length": 0})
        amqp.queue(arguments={"x-dead-letter-exchange": "gone"})
        mqtt(client_id="meter")
    amqp.publish("a")
    amqp.publish("astray", b"", "amq.direct")
    findings = api.poll("findings", until=lambda it: len(it) == 10)
    firsts = ["shared_client_id", "dead_letter_route", "discards", "unroutable"]
    further = ["dead_letter_route"] * 3 + ["discards"] * 3
    assert [it["kind"] for it in findings] == firsts + further
    expect(card(console, "Findings").locator(".notice")).to_contain_text(
        ["share the id", "go nowhere", "being discarded", "reach no queue"]
    )


@pytest.mark.slow
def test_a_healthy_broker_under_load_finds_nothing(broker, api, mqtt):
    """It runs for longer than any finding takes to appear."""
    end = time.monotonic() + 45

    def work_off_a_backlog():
        with Client() as client:
            queue, _ = client.dead_lettered()
            client.send(queue, *["m"] * 200)
            inbox = client.consume(queue, prefetch=5)
            done = 0
            while time.monotonic() < end:
                client.send(queue, "m")
                inbox.wait(done + 1)
                inbox.ack(done)
                done += 1
                if done % 50 == 0:
                    assert not client.has_queue("optional")
            return done

    def come_and_go():
        watcher, rounds = mqtt.subscriber("device/+/state", 1), 0
        while time.monotonic() < end:
            device = mqtt(client_id=f"device{rounds % 20}")
            device.subscribe(f"device/{rounds % 20}/command", 1)
            for topic in f"device/{rounds + 20}/command", f"device/{rounds}/log":
                device.publish(topic, qos=1)
            device.publish(f"device/{rounds}/state", qos=1)
            watcher.receive()
            device.disconnect()
            device.close()
            rounds += 1
        return rounds

    with concurrent.futures.ThreadPoolExecutor() as pool:
        loads = [pool.submit(it) for it in (work_off_a_backlog, come_and_go)]
        while concurrent.futures.wait(loads, timeout=1).not_done:
            assert api.get("findings") == []
    assert min(it.result() for it in loads) > 100
