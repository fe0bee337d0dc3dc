"""`ferrymq migrate`, from an API that answers as a RabbitMQ does that the tests cannot install."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from commands import Commands
from stomp_clients import HOST


@pytest.fixture
def migrate(broker):
    """Takes the answers by path, and returns the finished command. Other paths have no items."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path.removeprefix("/api/")
            if "enable_queue_totals" in self.path:
                path += " totals"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(path, [])).encode())

    def run(step, given):
        answers.update(given)
        address = f"{HOST}:{server.server_port}"
        options = ("--only", step, "--amqp", f"amqp://{address}")
        return Commands(broker.data).run("migrate", f"http://{address}", *options)

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield run
        server.shutdown()


def test_3_12_exports_no_types_and_yet_they_stay(broker, migrate):
    queue = {"name": "jobs", "vhost": "shop", "durable": True, "arguments": {}}
    export = {
        "rabbit_version": "3.12.0",
        "vhosts": [{"name": "shop"}],
        "queues": [queue],
    }
    listed = {"name": "shop", "description": "Ours", "default_queue_type": "quorum"}
    done = migrate("definitions", {"definitions": export, "vhosts": [listed]})
    assert done.returncode == 0, done.stderr
    ferrymq = Commands(broker.data)
    assert listed in ferrymq.json("list_vhosts", *listed)
    assert ferrymq.json("list_queues", "-p", "shop", "type") == [{"type": "classic"}]


def test_a_queue_that_is_too_busy_to_be_counted_is_named(migrate):
    busy, idle = (
        {"vhost": "shop", "name": name, "exclusive": True} for name in ("busy", "idle")
    )
    answers = {
        "vhosts": [{"name": "shop"}],
        "queues/shop": [busy, idle],
        "queues/shop totals": [{**idle, "messages": 0}],
    }
    done = migrate("messages", answers)
    assert done.returncode == 1
    assert "busy in shop: the source does not say what is left" in done.stdout
    assert "idle" not in done.stdout


def test_messages_in_a_delayed_exchange_are_named(migrate):
    exchanges = [{"name": "later", "messages_delayed": 7}, {"name": "plain"}]
    done = migrate(
        "messages", {"vhosts": [{"name": "shop"}], "exchanges/shop": exchanges}
    )
    assert done.returncode == 1
    assert "The exchange later in shop: 7 delayed at the source" in done.stdout
    assert "plain" not in done.stdout
