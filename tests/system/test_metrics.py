"""Prometheus's metrics: counters that never fall, and whom they tell what."""

import pytest
import requests
from amqp_clients import HOST, PATIENCE, Client, eventually
from api_client import METRICS_PORT
from openmq_clients import UMS_URL
from prometheus_client.parser import text_string_to_metric_families

# A request that a proxy has passed on counts as another machine's.
ELSEWHERE = {"X-Forwarded-For": "192.0.2.1"}
VIEWS = ["/per-object", "/per-object/", "/detailed?family=queue_coarse_metrics"]


def get(view="", **options):
    with requests.Session() as http:
        http.trust_env = False
        url = f"http://{HOST}:{METRICS_PORT}/metrics{view}"
        return http.get(url, timeout=PATIENCE, **options)


def samples(view=""):
    families = text_string_to_metric_families(get(view).text)
    return [
        ((it.name, *it.labels.values()), it.value)
        for family in families
        for it in family.samples
    ]


def counters():
    return {key: value for key, value in samples() if key[0].endswith("_total")}


@pytest.mark.parametrize("kind", ["queues", "exchanges", "connections", "vhosts"])
def test_no_counter_falls_when_something_goes(broker, api, kind):
    vhost = api.vhost()
    client = Client(vhost=vhost)
    client.ch.exchange_declare("x", "fanout")
    for queue in "ab":
        client.ch.queue_declare(queue, durable=True)
        client.ch.queue_bind(queue, "x")
    for _ in range(3):
        client.ch.basic_publish("x", "", "m")
    client.ch.basic_ack(client.ch.basic_get("a")[0].delivery_tag)
    client.ch.basic_get("a", auto_ack=True)
    expected = {
        ("rabbitmq_exchange_messages_published_total",): 3,
        ("rabbitmq_global_messages_routed_total", "amqp091"): 3,
        ("rabbitmq_queue_messages_published_total",): 6,
        ("rabbitmq_queue_get_ack_total",): 1,
        ("rabbitmq_queue_get_total",): 1,
        ("rabbitmq_queue_messages_acked_total",): 1,
    }
    eventually(lambda: expected.items() <= counters().items())
    before = counters()
    assert before["rabbitmq_connection_incoming_bytes_total",] > 0
    paths = {"queues": (vhost, "a"), "exchanges": (vhost, "x"), "vhosts": (vhost,)}
    if kind in paths:
        api.ok("DELETE", kind, *paths[kind])
    else:
        client.conn.close()
        eventually(lambda: api.get("connections") == [])
    after = counters()
    assert [key for key, value in before.items() if after[key] < value] == []


def test_discards_are_counted_by_reason_from_zero(broker):
    def discarded():
        name = "ferrymq_messages_discarded_total"
        return [value for key, value in counters().items() if key[0] == name]

    assert set(discarded()) == {0}
    with Client() as client:
        client.send(client.queue({"x-max-length": 1}), "old", "new")
        eventually(lambda: sum(discarded()) == 1)


def test_two_sids_of_one_socket_have_a_series_each(broker):
    with requests.Session() as one_socket:
        one_socket.trust_env = False
        for _ in range(2):
            assert one_socket.post(f"{UMS_URL}/simple?service=login").ok
    keys = [key for key, _ in samples("/per-object")]
    assert len(keys) == len(set(keys))
    assert [key[0] for key in keys].count("rabbitmq_connection_channels") == 2


def test_no_clients_address_or_id_shows_without_a_login(broker, mqtt):
    for client_id in ("sensor-17", "sensor-18"):
        mqtt(client_id=client_id).subscribe_all([("a", 0), ("b", 1)])
    with Client() as client:
        client.ch.queue_declare("jms-durable-sensor-19:news", durable=True)
        page = get("/per-object").text
    assert "sensor" not in page and HOST not in page
    queues = {
        key[2]
        for key, _ in samples("/per-object")
        if key[0] == "rabbitmq_queue_messages"
    }
    assert sorted(it[-4:] for it in queues) == ["news", "qos0", "qos0", "qos1", "qos1"]
    assert all(f'queue="{it}"' in page for it in queues)


def test_a_temporary_queue_of_open_mq_names_no_client_without_a_login(broker, api):
    names = [f"temporary_destination://queue/192.0.2.7/50000/{it}" for it in (1, 2)]
    with Client() as client:
        for name in names:
            client.ch.queue_declare(name, exclusive=True)
        keys = {key for key, _ in samples("/per-object")}
        assert [key[0] for key in keys].count("rabbitmq_queue_messages") == 2
        assert "192.0.2.7" not in get("/per-object").text
        login = (api.user("monitoring"), "secret")
        assert names[0] in get("/per-object", headers=ELSEWHERE, auth=login).text


def test_another_machine_needs_a_login_for_all_but_the_totals(broker, api, mqtt):
    mqtt(client_id="sensor-17").subscribe_all([("a", 1)])
    login = (api.user("monitoring"), "secret")
    assert get(headers=ELSEWHERE).status_code == 200
    for view in VIEWS:
        assert get(view).status_code == 200
        assert get(view, headers=ELSEWHERE).status_code == 401
        assert "sensor-17" in get(view, headers=ELSEWHERE, auth=login).text


@pytest.mark.parametrize(
    ("settings", "plugins"),
    [("prometheus.tcp.port = 15692", None), ("", "[rabbitmq_prometheus].")],
)
def test_whoever_asked_for_the_service_has_rabbitmqs_open_one(
    idle_broker, tmp_path, settings, plugins
):
    if plugins:
        (tmp_path / "enabled_plugins").write_text(plugins)
    idle_broker.start(settings)
    assert {get(view, headers=ELSEWHERE).status_code for view in VIEWS} == {200}
