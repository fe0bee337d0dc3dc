"""The log says who came and went and who changed what, and no storm makes it grow without limit."""

import json
import socket

import pytest
from amqp_clients import Client, channel_error, connect
from callers import CALLERS, Refused
from commands import Commands
from stomp_clients import HOST, OFFSET, WAIT, eventually

JSON_LINES = "log.file = events.json\nlog.file.formatter = json\n"
CONNECTING = [name for name in CALLERS if name != "http"]


@pytest.fixture
def broker(idle_broker):
    return idle_broker.start(JSON_LINES)


def entries(broker, message=None):
    assert broker.log
    lines = (broker.data / "log/events.json").read_text().splitlines()
    return [it for it in map(json.loads, lines) if message in (None, it["message"])]


def only(broker, message):
    eventually(lambda: entries(broker, message), f"the log says that {message}")
    (entry,) = entries(broker, message)
    return entry


def test_the_start_ends_with_the_words_that_tools_wait_for(broker):
    assert broker.log.count("Server startup complete") == 1


@pytest.mark.parametrize("protocol", CONNECTING)
def test_a_login_and_its_end(broker, api, protocol):
    api.put("users", "ann", password="secret", tags="")
    api.grant("/", "ann")
    caller = CALLERS[protocol]()
    caller.connect("ann", "secret", "/")
    login = only(broker, "a client has logged in")
    assert (login["user"], login["vhost"]) == ('"ann"', '"/"')
    assert login["peer"].startswith(f"{HOST}:")
    api.ok("DELETE", "connections", "username", "ann", headers={"X-Reason": "enough"})
    end = only(broker, "a connection has ended")
    assert (end["peer"], end["protocol"]) == (login["peer"], login["protocol"])
    assert "enough" in end["cause"]
    caller.close()


@pytest.mark.parametrize("protocol", CALLERS)
def test_a_failed_login_names_its_user(broker, protocol):
    caller = CALLERS[protocol]()
    with pytest.raises(Refused):
        caller.connect("ann\x1b[2J", "s3cret", "/")
    caller.close()
    assert only(broker, "a login has failed")["user"].startswith('"ann')
    assert "\x1b" not in broker.log and "s3cret" not in broker.log


@pytest.mark.parametrize(
    ("last_words", "message", "cause"),
    [
        (b"\xe0\0", "a connection has ended", "the client has closed it"),
        (b"", "a connection has ended", "was lost"),
        (b"\x36\0", "closed a connection", "QoS 3"),
    ],
)
def test_why_a_connection_has_ended(broker, mqtt, last_words, message, cause):
    client = mqtt(client_id="sensor-1")
    client.write(last_words)
    client.link.sock.shutdown(socket.SHUT_WR)
    end = only(broker, message)
    assert end["client_id"] == '"sensor-1"' and cause in end["cause"]


def test_a_silent_client_and_one_that_is_replaced(broker, mqtt):
    mqtt(client_id="twice")
    mqtt(client_id="twice", keep_alive=1)
    eventually(lambda: len(entries(broker, "a connection has ended")) == 2, "both end")
    replaced, silent = entries(broker, "a connection has ended")
    assert "taken over" in replaced["cause"] and "silent" in silent["cause"]


def test_a_refusal_names_its_pattern(broker, api):
    api.put("users", "ann", password="secret", tags="")
    api.grant("/", "ann", configure="^ann-")
    api.put("topic-permissions", "/", "ann", exchange="amq.topic", write="", read="^in")
    with Client(user="ann", password="secret") as client:
        with channel_error(403, "whose pattern for that is '^ann-'"):
            client.channel().queue_declare("bob-1", durable=True)
        client.ch.queue_declare("ann-1", durable=True)
        with channel_error(403, "whose pattern for that is '^in'"):
            client.channel().queue_bind("ann-1", "amq.topic", "out")
    first, second = entries(broker, "refused a request")
    assert first["user"] == '"ann"' and "^ann-" in first["cause"]
    assert "^in" in second["cause"]
    assert "the client has closed it" in only(broker, "a connection has ended")["cause"]


def test_changes_are_logged_with_who_made_them(broker, api):
    policy = {"pattern": "^jobs", "definition": {"max-length": 5}}
    rights = {"exchange": "amq.topic", "write": "^a", "read": "^b"}
    for _ in "once", "again, which changes nothing":
        api.put("vhosts", "shop")
        api.put("users", "ann", password_hash="", tags="monitoring")
        api.grant("shop", "ann", read="^orders")
        api.put("topic-permissions", "shop", "ann", **rights)
        api.put("policies", "shop", "cap", **policy)
        api.put("global-parameters", "key", value="s3cret")
    ctl = Commands(broker.data)
    ctl("change_password", "ann", "s3cret")
    ctl("set_user_tags", "ann", "management")
    ctl("set_user_limits", "ann", '{"max-connections": 3}')
    ctl("set_vhost_limits", "-p", "shop", '{"max-queues": 4}')
    for path in (
        ("global-parameters", "key"),
        ("policies", "shop", "cap"),
        ("topic-permissions", "shop", "ann"),
        ("permissions", "shop", "ann"),
        ("users", "ann"),
        ("vhosts", "shop"),
    ):
        api.delete(*path)
    changes = [it for it in entries(broker) if "by" in it]
    assert [(json.loads(it["by"]), it["message"]) for it in changes] == [
        ("guest", "added a virtual host"),
        ("guest", "set permissions"),
        ("guest", "added a user"),
        ("guest", "set permissions"),
        ("guest", "set topic permissions"),
        ("guest", "set a policy"),
        ("guest", "set a global parameter"),
        ("operator", "set a user's password"),
        ("operator", "set a user's tags"),
        ("operator", "set a user's limits"),
        ("operator", "changed a virtual host"),
        ("guest", "cleared a global parameter"),
        ("guest", "cleared a policy"),
        ("guest", "cleared topic permissions"),
        ("guest", "cleared permissions"),
        ("guest", "deleted a user"),
        ("guest", "deleted a virtual host"),
    ]
    assert entries(broker, "set permissions")[1]["read"] == '"^orders"'
    assert "max-length=5" in only(broker, "set a policy")["definition"]
    assert "s3cret" not in broker.log


def test_a_storm_is_counted_and_hides_no_other_line(broker, api):
    refusals = 300
    frame = b"CONNECT\nlogin:guest\npasscode:guest\nhost:%s\n\n\0" % (b"x" * 10_000)
    for _ in range(refusals):
        with socket.create_connection((HOST, 61613 + OFFSET), WAIT) as client:
            client.sendall(frame)
            assert b"ERROR" in client.makefile("rb").read()
    users = [{"name": f"{n}-{'u' * 900}", "password_hash": ""} for n in range(500)]
    api.post("definitions", users=users)
    connect().close()
    broker.stop()
    written = len(entries(broker, "refused a STOMP connection"))
    left_out = only(broker, "left out lines of the log that came too fast")
    assert written < refusals / 5 and written + left_out["count"] == refusals
    assert "refused a STOMP connection" in left_out["like"]
    assert len(entries(broker, "added a user")) == len(users)
    assert only(broker, "a client has logged in")["protocol"] == "AMQP 0-9-1"
