"""What the management API has beyond RabbitMQ's, and what it keeps through a crash."""

import json
import time
from pathlib import Path

import pytest
import requests
from amqp_clients import HOST, QUORUM, STREAM, Client, bodies, connect, eventually
from api_client import HTTP_PORT, METRICS_PORT, Api
from mqtt_clients import V311, Will
from openapi_spec_validator import validate
from pika.exceptions import NackError
from prometheus_client.parser import text_string_to_metric_families

SAMPLE = Path(__file__).parents[1] / "samples/definitions.json"
pytestmark = pytest.mark.usefixtures("broker")


def scrape(path="", **params):
    with requests.Session() as http:
        http.trust_env = False
        text = http.get(
            f"http://{HOST}:{METRICS_PORT}/metrics{path}", params=params
        ).text
    families = text_string_to_metric_families(text)
    return {
        (it.name, *sorted(it.labels.values())): it.value
        for family in families
        for it in family.samples
    }


def unordered(items):
    return sorted(json.dumps(item, sort_keys=True) for item in items)


def test_the_sample_imports_and_comes_back_whole_after_a_crash(broker, api):
    sample = json.loads(SAMPLE.read_text())
    form = {"file": b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n")}
    assert api.status("POST", "definitions", files=form) == 204
    broker.restart("kill")
    exported = api.get("definitions")
    sample["queues"] = [it for it in sample["queues"] if it["durable"]]
    sample["bindings"] = [
        it for it in sample["bindings"] if it["destination"] != "alerts.live"
    ]
    sample["global_parameters"].pop()
    for vhost in exported["vhosts"]:
        del vhost["default_queue_type"]
    for section, items in sample.items():
        if isinstance(items, list):
            assert unordered(exported[section]) == unordered(items), section
    for user, vhost in [("admin", "/"), ("orders", "shop"), ("device", "telemetry")]:
        connect(user, f"{user}-secret", vhost).close()
    with Api("certificate-only", "") as passwordless:
        assert passwordless.status("GET", "whoami") == 401


def test_an_import_says_what_it_leaves_out_and_what_is_wrong(api):
    policy = {"ha-mode": "all", "max-length": 1}
    answer = api.post(
        "definitions",
        "/",
        policies=[{"name": "p", "pattern": r"^(?!amq\.)", "definition": policy}],
        parameters=[{"name": "s", "component": "shovel", "value": {}}],
    )
    assert ["ha-mode" in it or "shovel" in it for it in answer.json()["warnings"]] == [
        True,
        True,
    ]
    assert api.get("policies", "/", "p")["definition"] == {"max-length": 1}
    bad = {"queues": [{"name": "q", "arguments": {"x-expires": -1}}]}
    reason = api.request("POST", "definitions", "/", json=bad).json()["reason"]
    assert "queue 'q'" in reason and "x-expires" in reason


def test_a_deleted_vhost_leaves_nothing_to_its_namesake(broker, api, mqtt):
    api.put("vhosts", "v")
    client = mqtt.lasting(client_id="c", username="v:guest")
    client.subscribe("t", 1)
    client.retain("t", "old")
    with Client(vhost="v") as c:
        c.ch.queue_declare("q", durable=True)
        tomorrow = int(time.time() + 86_400) * 1000
        c.send("q", "late", delivery_mode=2, headers={"x-delivery-time": tomorrow})
    api.delete("vhosts", "v")
    broker.restart("kill")
    api.put("vhosts", "v")
    for path in (["mqtt", "sessions"], ["mqtt", "retained"], ["queues"]):
        assert api.get(*path, "v") == []


@pytest.mark.parametrize("arguments", [None, QUORUM, STREAM])
def test_peeking_at_a_backlog_on_disk_changes_nothing(broker, api, arguments):
    texts = [f"{n:03}" + "x" * 5000 for n in range(200)]
    channel = Client()
    channel.ch.queue_declare("q", durable=True, arguments=arguments)
    channel.send("q", *texts, delivery_mode=2)
    broker.restart("stop")
    seen = api.get("queues", "/", "q", "messages", skip=90, count=100, truncate=3)
    assert [it["payload"] for it in seen] == [text[:3] for text in texts[90:190]]
    assert api.get("queues", "/", "q")["messages_ready"] == 200
    if arguments != STREAM:
        with Client() as c:
            assert not c.get("q").method.redelivered


def test_dead_letters_go_back_to_where_they_died_and_the_rest_stay(broker, api):
    with Client() as c:
        queue, graveyard = c.dead_lettered()
        c.ch.queue_bind(queue, "amq.direct", "k")
        bystander = c.bound("amq.direct", "k")
        c.send(graveyard, "never died")
        for text in "ab":
            c.publish("amq.direct", "k", text)
            c.reject(queue)
        c.wait_depth(graveyard, 3)
        answer = api.post("queues", "/", graveyard, "replay").json()
        assert (answer["replayed"], answer["left"]) == (2, 1)
        again = c.drain(queue)
        assert bodies(again) == ["a", "b"]
        assert (again[0].method.exchange, again[0].method.routing_key) == (
            "amq.direct",
            "k",
        )
        assert c.depth(bystander) == 2
        assert not c.get(graveyard).method.redelivered


def test_mqtt_sessions_are_listed_and_ended(api, mqtt):
    watcher = mqtt.subscriber("gone")
    client = mqtt.lasting(client_id="a/b", will=Will("gone", b"bye"))
    client.subscribe("x/#", 1)
    session = api.get("mqtt", "sessions", "/", "a/b")
    assert [(it["filter"], it["qos"]) for it in session["subscriptions"]] == [
        ("x/#", 1)
    ]
    assert (session["connected"], session["will_topic"]) == (True, "gone")
    api.delete("mqtt", "sessions", "/", "a/b")
    client.assert_thrown_out(0x98)
    assert watcher.payloads(1) == ["bye"]
    assert not mqtt.lasting(client_id="a/b").connack.session_present


def test_retained_messages_are_listed_and_cleared(broker, api, mqtt):
    client = mqtt()
    for topic in ("a/1", "a/2", "b", "$x"):
        client.retain(topic, topic)
    listed = api.get("mqtt", "retained", "/", filter="a/+")
    assert [it["payload"] for it in listed] == ["a/1", "a/2"]
    api.delete("mqtt", "retained", "/", "a/1")
    broker.restart("kill")
    assert [it["topic"] for it in api.get("mqtt", "retained", "/")] == [
        "$x",
        "a/2",
        "b",
    ]


@pytest.mark.parametrize("clean", [False, True])
def test_a_session_that_came_from_rabbitmq_is_resumed(broker, api, mqtt, clean):
    queue = "mqtt-subscription-oldqos1"
    api.put("queues", "/", queue, durable=True, arguments={"x-expires": 86400000})
    api.post("bindings", "/", "e", "amq.topic", "q", queue, routing_key="a.*")
    mqtt().publish("a/1", "waiting", 1)
    client = mqtt(V311, "old", clean=clean)
    assert client.connack.session_present != clean
    if clean:
        client.subscribe("a/+", 1)
        return client.assert_quiet()
    assert client.payloads(1) == ["waiting"]
    client.disconnect()
    broker.restart("stop")
    client = mqtt(V311, "old", clean=False)
    client.publish("a/2", "next", 1)
    assert client.payloads(1) == ["next"]
    client.unsubscribe("a/+")
    assert mqtt().publish("a/3", "nobody", 1).reason == 0x10


def test_a_port_can_choose_the_mqtt_vhost(api, mqtt):
    api.put("vhosts", "v")
    listeners = api.get("overview")["listeners"]
    port = next(it["port"] for it in listeners if it["protocol"] == "mqtt")
    api.put("global-parameters", "mqtt_port_to_vhost_mapping", value={port: "v"})
    mqtt(client_id="c")
    assert api.get("mqtt", "sessions", "v", "c")["connected"]


def test_connections_and_consumers_of_every_protocol_are_listed(api, stomp, mqtt):
    stomp(web=True).subscribe("/queue/q")
    mqtt.subscriber("t", client_id="c")
    protocols = ["Web STOMP 1.2", "MQTT 5-0"]
    assert [it["protocol"] for it in api.get("connections")] == protocols
    consumers = api.get("consumers", sort="queue.name", sort_reverse="true")
    assert [it["channel_details"]["protocol"] for it in consumers] == protocols


def test_events_stay_within_their_vhost(api, mqtt):
    api.put("vhosts", "v")
    with Client() as c:
        events = c.consume(c.bound("amq.rabbitmq.event", "#"))
        mqtt(username="v:guest").disconnect()
        client = mqtt.subscriber("t", client_id="c")
        client.disconnect()
        assert [it.method.routing_key for it in events.exactly(4)] == [
            "connection.created",
            "queue.created",
            "queue.deleted",
            "connection.closed",
        ]
        assert events[0].props.headers["client_id"] == "c"
        assert events[1].props.headers["name"] == "mqtt-subscription-cqos0"


def test_figures_are_current_at_the_first_look(api):
    with Client() as c:
        queue = c.queue({"x-max-length": 2})
        c.send(queue, *"abc")
        c.get(queue)
        stats = api.get("queues", "/", queue)["message_stats"]
        assert (stats["publish"], stats["maxlen"], stats["get_no_ack"]) == (3, 1, 1)
        assert stats["publish_details"]["rate"] > 0
        assert not c.routes("amq.direct", "nowhere")
        totals = api.get("overview")["message_stats_by_protocol"]["amqp091"]
        assert (totals["confirm"], totals["return_unroutable"]) == (4, 1)


def test_prometheus_has_rabbitmqs_names_and_keeps_names_as_text():
    name = 'a"b\\c'
    with Client() as c:
        c.ch.queue_declare(name)
        c.send(name, "m", "m")
        summed = scrape()
        assert summed["rabbitmq_queue_messages_ready",] == 2
        assert summed["rabbitmq_connections",] == 1
        assert summed["rabbitmq_global_messages_received_total", "amqp091"] == 2
        assert scrape("/per-object")["rabbitmq_queue_messages", "/", name] == 2
        detailed = scrape("/detailed", family="queue_coarse_metrics")
        assert detailed["rabbitmq_detailed_queue_messages", "/", name] == 2
        assert ("rabbitmq_detailed_queue_consumers", "/", name) not in detailed


def test_the_overview_dashboard_finds_publishers_and_their_confirms(mqtt):
    mqtt.subscriber("t")
    publisher = mqtt()
    publisher.publish("t", "m", 1)
    metrics = scrape()
    assert metrics["rabbitmq_global_publishers", "mqtt50"] == 1
    assert metrics["rabbitmq_global_messages_received_confirm_total", "mqtt50"] == 1


def test_a_refused_message_does_not_count_as_confirmed(mqtt):
    with Client() as c:
        queue = c.queue({"x-max-length": 2, "x-overflow": "reject-publish"})
        c.ch.queue_bind(queue, "amq.topic", "t")
        publisher = mqtt()
        c.send(queue, "accepted")
        assert publisher.publish("t", "accepted", 1).reason == 0
        with pytest.raises(NackError):
            c.send(queue, "refused")
        assert publisher.publish("t", "refused", 1).reason >= 0x80
        metrics = scrape()
    for protocol in ("amqp091", "mqtt50"):
        assert metrics["rabbitmq_global_messages_received_confirm_total", protocol] == 2
        assert metrics["rabbitmq_global_messages_confirmed_total", protocol] == 1


def test_a_connection_is_found_by_its_whole_name_while_it_is_open(api, mqtt):
    for client_id in "ab":
        mqtt(client_id=client_id)
    first, second = (it["name"] for it in api.get("connections"))
    assert api.get("connections", second)["client_id"] == "b"
    for name in (first + "0", first.split()[0], "x -> y"):
        assert api.status("GET", "connections", name) == 404
    api.delete("connections", first)
    eventually(lambda: api.status("GET", "connections", first) == 404)


def test_what_rabbitmq_lets_a_request_leave_out(api):
    api.put("exchanges", "/", "x")
    assert api.get("exchanges", "/", "x")["type"] == "direct"
    api.post("bindings", "/", "e", "amq.fanout", "e", "x", routing_key=None)
    assert [it["routing_key"] for it in api.get("bindings")] == [""]
    api.put("users", "by-certificate", tags="management")
    with Api("by-certificate", "") as passwordless:
        assert passwordless.status("GET", "whoami") == 401
    assert api.status("GET", "user-limits", "nobody") == 404
    api.get("health", "checks", "protocol-listener", "mqtt311,stomp1.2")


@pytest.mark.parametrize("field", ["password", "password_hash"])
def test_a_password_without_its_quotes_is_not_repeated(api, field):
    users = [{"name": "ann", field: 20481632}]
    reason = api.request("POST", "definitions", json={"users": users}).json()["reason"]
    assert "quotes" in reason and "20481632" not in reason


def test_an_import_and_an_export_keep_a_vhosts_protection(api):
    vhost = {"name": "v", "metadata": {"protected_from_deletion": True}}
    api.post("definitions", vhosts=[vhost])
    assert api.status("DELETE", "vhosts", "v") == 412
    assert api.get("definitions", "v")["metadata"]["protected_from_deletion"]


def test_the_openapi_description_is_valid(api):
    description = api.get("openapi.json")
    validate(description)
    assert "put" in description["paths"]["/api/queues/{vhost}/{name}"]
    assert not any(path.startswith("/control") for path in description["paths"])


def test_the_control_routes_are_not_on_the_network(api):
    assert api.http.post(f"http://{HOST}:{HTTP_PORT}/control/stop").status_code == 404


def test_a_body_past_the_limit_is_refused_by_its_declared_length(api):
    request = requests.Request("POST", f"http://{HOST}:{HTTP_PORT}/api/definitions")
    request = api.http.prepare_request(request)
    request.headers["Content-Length"] = str(1 << 40)
    assert api.http.send(request).status_code == 413


def test_an_alarm_fails_the_health_check(broker, api):
    broker.stop()
    broker.start("disk_free_limit.absolute = 1000000GB\n")
    answer = api.request("GET", "health", "checks", "alarms")
    assert (answer.status_code, "disk_free_limit" in answer.text) == (503, True)


def test_argon2id_is_a_setting_and_older_hashes_still_work(broker, api):
    broker.stop()
    broker.start("password_hashing_module = argon2id\n")
    api.put("users", "ann", password="secret")
    api.grant("/", "ann")
    broker.restart("kill")
    assert api.get("users", "ann")["hashing_algorithm"] == "argon2id"
    connect("ann", "secret").close()
