"""The API's answers are what its OpenAPI description says."""

import json
import re
from pathlib import Path

import pytest
from amqp_clients import Client
from api_client import HTTP_PORT, Api
from jsonschema import Draft202012Validator
from links import Side
from ports import free_offset

SAMPLE = Path(__file__).parents[1] / "samples/definitions.json"
# The body of the first has no end, and the second is the description itself.
UNCHECKED = ["/api/live/{vhost}", "/api/openapi.json"]
# A broker on Mosquitto's files answers these, in a test of their own.
OF_MOSQUITTO = ["/api/acl", "/api/acl/rules", "/api/acl/check"]


@pytest.fixture
def names(broker, api, mqtt):
    """Makes an object of every kind. Gives the parts of paths, by a path's first word."""
    api.post("definitions", **json.loads(SAMPLE.read_text()))
    api.grant("telemetry", "guest")
    api.put("user-limits", "device", "max-channels", value=5)
    api.put("vhost-limits", "telemetry", "max-queues", value=50)
    telemetry = Side(vhost="telemetry")
    here = "amqp:///telemetry"
    telemetry.shovel("s", src_uri=here, src_queue="a", dest_uri=here, dest_queue="b")
    telemetry.federate("amq.direct", Side(free_offset(), "/"))
    telemetry.link("s")
    telemetry.link("amq.direct", "down")
    device = mqtt.lasting(client_id="c", username="telemetry:guest")
    device.subscribe("t", 1)
    device.retain("t", "kept")
    with Client(vhost="telemetry") as client:
        client.ch.queue_declare("q", durable=True)
        client.ch.queue_bind("q", "amq.topic", "k")
        client.send("q", "a", "b", headers={"h": 1}, delivery_mode=2)
        client.consume("q", prefetch=1).wait(1)
        channel = api.get("channels")[-1]
        yield {
            "": {
                "vhost": "telemetry",
                "user": "device",
                "client_id": "c",
                "topic": "t",
                "port": HTTP_PORT,
                "protocols": "amqp",
                "component": "vhost-limits",
            },
            "nodes": {"name": channel["node"]},
            "auth": {"name": channel["node"], "password": "p"},
            "healthchecks": {"name": channel["node"]},
            "health": {"within": 1, "unit": "days", "pattern": "^q"},
            "parameters": {"name": "limits"},
            "shovels": {"name": "s"},
            "connections": {
                "name": channel["connection_details"]["name"],
                "user": "guest",
            },
            "topic-permissions": {"exchange": "amq.topic"},
            "channels": {"name": channel["name"]},
            "exchanges": {"name": "amq.topic"},
            "queues": {"name": "q"},
            "bindings": {
                "source": "amq.topic",
                "kind": "q",
                "destination": "q",
                "properties_key": "k",
            },
            "policies": {"name": "retention"},
            "operator-policies": {"name": "cap"},
            "global-parameters": {"name": "environment"},
        }


def segments(path, names):
    if path.startswith("/api/history/"):
        return ["history", *segments(path.replace("/history", ""), names)]
    words = path.split("/")[2:]
    parts = names[""] | names.get(words[0], {})
    return [re.sub(r"{(\w+)}", lambda it: str(parts[it[1]]), word) for word in words]


def validator(description, path, method):
    success = description["paths"][path][method]["responses"]["2XX"]
    schema = success["content"]["application/json"]["schema"]
    return Draft202012Validator(schema | {"components": description["components"]})


def test_every_get_answers_as_it_is_described(api, names):
    description = api.get("openapi.json")
    for path, methods in description["paths"].items():
        if "get" not in methods or path in UNCHECKED + OF_MOSQUITTO:
            continue
        described = validator(description, path, "get")
        answer = api.get(*segments(path, names))
        assert not described.is_valid({"unlike": "any answer"}), path
        described.validate(answer)
        if any(it["name"] == "page" for it in methods["get"]["parameters"]):
            described.validate(api.get(*segments(path, names), page=1))


def test_mosquittos_rules_answer_as_they_are_described(site):
    site.start()
    site.commands("open_console", "owner", "secret")
    with Api("owner", "secret") as api:
        description = api.get("openapi.json")
        for path in OF_MOSQUITTO:
            answer = api.get(*path.split("/")[2:], topic="plant/a", user="dashboard")
            assert answer, path
            validator(description, path, "get").validate(answer)


def test_posts_answer_as_they_are_described(api, names):
    description = api.get("openapi.json")
    message = {"routing_key": "k", "payload": "m"}
    shovel = {"name": "s", "component": "shovel", "value": {}}
    for path, body in {
        "/api/exchanges/{vhost}/{name}/publish": message,
        "/api/queues/{vhost}/{name}/get": {"count": 1, "ackmode": "ack_requeue_true"},
        "/api/queues/{vhost}/{name}/replay": {},
        "/api/explain/{vhost}": {"topic": "k"},
        "/api/definitions/{vhost}": {"parameters": [shovel]},
    }.items():
        answer = api.post(*segments(path, names), **body).json()
        assert answer, path
        validator(description, path, "post").validate(answer)
