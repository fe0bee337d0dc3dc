"""What operators change and ask while the broker runs."""

import pytest
from amqp_clients import Client, Wire
from api_client import METRICS_PORT
from certificates import authority, tls_settings
from commands import Commands
from mqtt_clients import V5
from stomp_clients import HOST


def metrics(api, view):
    url = f"http://{HOST}:{METRICS_PORT}/metrics{view}"
    return api.http.get(url, timeout=10).text


def test_the_level_of_the_log_changes_both_ways(idle_broker):
    idle_broker.start("log.console.level = error")
    ferrymq = Commands(idle_broker.data)
    for level, user in (("info", "heard"), ("error", "unheard")):
        ferrymq("set_log_level", level)
        ferrymq("add_user", user, "secret")
    assert '"heard"' in idle_broker.log and "unheard" not in idle_broker.log


def test_a_new_watermark_holds_publishers_back_until_it_is_raised(broker, api):
    ferrymq = Commands(broker.data)
    with Wire() as wire:
        wire.open()
        queue = wire.queue()
        ferrymq("set_vm_memory_high_watermark", "0")
        wire.publish(queue)
        api.poll("connections", until=lambda it: it[0]["state"] == "blocked")
        assert api.get("queues", "/", queue)["messages"] == 0
        ferrymq("set_vm_memory_high_watermark", "0.6")
        api.poll("queues", "/", queue, until=lambda it: it["messages"] == 1)


def test_a_hash_is_made_without_a_broker_and_then_lets_its_user_in(idle_broker):
    ferrymq = Commands(idle_broker.data)
    hashed = ferrymq("hash_password", stdin="secret\n").strip()
    idle_broker.start()
    ferrymq("add_user", "--pre-hashed-password", "ann", hashed)
    ferrymq("authenticate_user", "ann", "secret")


def test_protection_from_deletion_is_imported_and_survives_a_restart(broker, api):
    vhost = {"name": "v", "metadata": {"protected_from_deletion": True}}
    api.post("definitions", vhosts=[vhost])
    api.put("vhosts", "v", description="changed")
    broker.restart("kill")
    assert api.status("DELETE", "vhosts", "v") == 412
    api.delete("vhosts", "v", "deletion", "protection")
    api.delete("vhosts", "v")


def test_a_certificate_that_ends_soon_fails_the_check_until_it_is_renewed(
    idle_broker, tmp_path
):
    issuer = authority(tmp_path)
    lasting = issuer.server()
    ending = issuer.reissue(lasting, lasts=3600)
    idle_broker.start("listeners.ssl.default = 5671\n" + tls_settings(ending))
    diagnostics = Commands(idle_broker.data).link(
        tmp_path / "bin", "rabbitmq-diagnostics"
    )
    check = ("check_certificate_expiration", "--within", "1", "--unit", "days")
    assert str(ending.certificate) in diagnostics.fails(*check, code=69)
    ending.certificate.write_text(lasting.certificate.read_text())
    diagnostics(*check)


def test_the_check_of_the_connection_limit_fails_at_the_limit(idle_broker, api, mqtt):
    idle_broker.start("mqtt.max_connections = 1")
    path = ("health", "checks", "below-node-connection-limit")
    assert api.status("GET", *path) == 200
    mqtt(V5)
    assert "mqtt" in api.request("GET", *path).json()["reason"]


def test_a_connection_of_any_protocol_counts_its_messages(broker, api, mqtt):
    client = mqtt.subscriber("a", qos=1)
    for _ in range(3):
        client.publish("a", b"m", qos=1)
    client.payloads(3)
    (listed,) = api.poll(
        "connections", until=lambda it: it[0]["message_stats"]["ack"] == 3
    )
    counts = listed["message_stats"]
    assert (counts["publish"], counts["confirm"], counts["deliver"]) == (3, 3, 3)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_head_timestamp_is_known_of_a_backlog_on_disk(broker, api, how):
    with Client() as client:
        client.ch.queue_declare("q", durable=True)
        for stamp in range(1000, 1040):
            client.send("q", "x" * 50_000, delivery_mode=2, timestamp=stamp)
        client.get("q")
    api.poll("queues", "/", "q", until=lambda it: it["messages_paged_out"] > 30)
    assert api.get("queues", "/", "q")["head_message_timestamp"] == 1001
    broker.restart(how)
    api.poll("queues", "/", "q", until=lambda it: it["head_message_timestamp"] == 1001)


def test_a_channel_counts_apart_for_only_so_many_queues_and_loses_no_count(broker, api):
    def series():
        lines = metrics(api, "/per-object").splitlines()
        return [it for it in lines if it.startswith("rabbitmq_channel_get_empty_total")]

    with Client() as client:
        names = [client.queue(exclusive=True) for _ in range(300)]
        for name in names:
            client.ch.basic_get(name)
        found = series()
        assert len(found) == 257 and sum(int(it.split()[-1]) for it in found) == 300
        client.ch.queue_delete(names[0])
        assert len(series()) == 256
