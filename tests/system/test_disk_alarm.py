"""What the disk alarm says, and a disk that cannot be measured."""

import time

import pytest
from amqp_clients import QUORUM, Client, eventually
from api_client import Api
from callers import CALLERS, Refused

MB = 10**6


def reason(api):
    return api.request("GET", "health", "checks", "alarms").json().get("reason")


def test_the_alarm_names_the_largest_queues_and_offline_sessions(broker, api, mqtt):
    sensor = mqtt(client_id="sensor", clean=False, session_expiry=3600)
    sensor.subscribe("news", 1)
    sensor.disconnect()
    with Client() as client:
        for name, size in (("large", 3 * MB), ("small", MB), ("empty", 0)):
            client.ch.queue_declare(name, durable=True)
            if size:
                client.send(name, bytes(size), delivery_mode=2)
        client.publish("amq.topic", "news", bytes(2 * MB), delivery_mode=2)
    user = api.user("management")
    broker.stop()
    broker.start("disk_free_limit.absolute = 1000000GB")
    backlogs = (
        'queue "large" in vhost "/" (3.0 MB), '
        'offline MQTT session "sensor" in vhost "/" (2.0 MB), '
        'queue "small" in vhost "/" (1.0 MB)'
    )
    (logged,) = [it for it in broker.log.splitlines() if "low on disk" in it]
    for text in (logged, reason(api), api.get("nodes")[0]["disk_free_alarm_cause"]):
        assert "disk_free_limit" in text and text.endswith(backlogs)
    with Api(user, "secret") as outsider:
        assert "disk_free_limit" in reason(outsider)
        assert "large" not in reason(outsider)


def test_the_alarm_names_messages_that_are_in_no_backlog(broker, api):
    route = {
        "x-dead-letter-exchange": "typo",
        "x-dead-letter-strategy": "at-least-once",
    }
    in_an_hour = {"x-delivery-time": time.time_ns() // 10**6 + 3_600_000}
    with Client() as client:
        client.ch.queue_declare("q", durable=True, arguments=QUORUM | route)
        client.send("q", bytes(MB))
        client.reject("q")
        client.send("q", bytes(2 * MB), headers=in_an_hour)
        client.publish("amq.topic", "t", bytes(3 * MB), headers={"x-retain": True})
    broker.stop()
    broker.start("disk_free_limit.absolute = 1000000GB")
    backlogs = (
        'retained messages in vhost "/" (3.0 MB), '
        'delayed messages (2.0 MB), queue "q" in vhost "/" (1.0 MB)'
    )
    assert reason(api).endswith(backlogs)


def test_a_disk_that_cannot_be_measured_leaves_the_memory_alarm_on(idle_broker, api):
    idle_broker.start("vm_memory_high_watermark.absolute = 1MB")
    moved = idle_broker.data.rename(idle_broker.data.with_name("moved"))
    assert "cannot measure the disk" in reason(api)
    assert "vm_memory_high_watermark" in reason(api)
    node = api.get("nodes")[0]
    assert (node["mem_alarm"], node["disk_free"]) == (True, None)
    with CALLERS["http"]() as publisher, pytest.raises(Refused, match="low on memory"):
        publisher.connect("guest", "guest", "/")
        publisher.publish("a.b")
    assert idle_broker.log.count("cannot measure the disk") == 1
    moved.rename(idle_broker.data)
    eventually(lambda: "can be measured again" in idle_broker.log)
    assert "no longer low on memory" not in idle_broker.log
