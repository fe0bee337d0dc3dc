"""Access is enforced alike on every protocol, also on connections that are open."""

import time

import pika
import pytest
from amqp_clients import Client, await_close, channel_error, refusal
from api_client import Api
from broker import Broker
from callers import CALLERS, Refused
from mqtt_clients import Will

USER, PASSWORD, VHOST = "ann", "secret", "plant"
TOPIC_PERMISSIONS = ("topic-permissions", VHOST, USER)


@pytest.fixture(scope="module")
def idle_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        broker.start(f"default_vhost = {VHOST}")
        with Api() as api:
            api.put("vhosts", "/")
        yield broker


@pytest.fixture(autouse=True)
def account(api):
    api.put("vhosts", VHOST)
    api.put("users", USER, password=PASSWORD, tags="management")
    api.grant(VHOST, USER)
    yield
    api.request("DELETE", "vhosts", VHOST)
    api.request("DELETE", "users", USER)


@pytest.fixture
def call():
    callers = []

    def connect(protocol, password=PASSWORD):
        callers.append(CALLERS[protocol]())
        callers[-1].connect(USER, password, VHOST)
        return callers[-1]

    yield connect
    for caller in callers:
        caller.close()


def limit_topics(api, write=".*", read=".*"):
    api.put(*TOPIC_PERMISSIONS, exchange="amq.topic", write=write, read=read)


# What an operator does, what the client then tries, and words of the refusal.
REFUSALS = {
    "password": (
        lambda api: api.put("users", USER, password="other"),
        "connect",
        "refused|password is wrong",
    ),
    "no-user": (
        lambda api: api.delete("users", USER),
        "connect",
        "refused|password is wrong",
    ),
    "no-vhost": (lambda api: api.delete("vhosts", VHOST), "connect", VHOST),
    "no-permissions": (
        lambda api: api.delete("permissions", VHOST, USER),
        "connect",
        VHOST,
    ),
    "user-limit": (
        lambda api: api.put("user-limits", USER, "max-connections", value=0),
        "connect",
        "user's connection limit",
    ),
    "vhost-limit": (
        lambda api: api.put("vhost-limits", VHOST, "max-connections", value=0),
        "connect",
        "vhost's connection limit",
    ),
    "queue-limit": (
        lambda api: api.put("vhost-limits", VHOST, "max-queues", value=0),
        "subscribe",
        "queue limit",
    ),
    "configure": (
        lambda api: api.grant(VHOST, USER, configure=""),
        "subscribe",
        "configure access to queue",
    ),
    "read": (
        lambda api: api.grant(VHOST, USER, read=r"^(?!amq\.topic)"),
        "subscribe",
        "read access to exchange 'amq.topic'",
    ),
    "write": (
        lambda api: api.grant(VHOST, USER, write="^$"),
        "publish",
        "write access to exchange 'amq.topic'",
    ),
    "topic-read": (
        lambda api: limit_topics(api, read=r"^{username}\."),
        "subscribe",
        "read access to topic 'bob.x'",
    ),
    "topic-write": (
        lambda api: limit_topics(api, write=r"^{username}\."),
        "publish",
        "write access to topic 'bob.x'",
    ),
}


@pytest.mark.parametrize("protocol", CALLERS)
@pytest.mark.parametrize("kind", REFUSALS)
def test_each_refusal_names_its_cause_on_each_protocol(api, call, protocol, kind):
    change, step, cause = REFUSALS[kind]
    if protocol == "http" and kind in ("user-limit", "vhost-limit"):
        pytest.skip("a request is not a connection")
    change(api)
    with pytest.raises(Refused, match=cause):
        caller = call(protocol)
        if step != "connect":
            getattr(caller, step)("bob.x")


@pytest.mark.parametrize("protocol", CALLERS)
def test_what_topic_permissions_allow_still_passes(api, call, protocol):
    limit_topics(api, write=r"^{username}\.", read=r"^{username}\.")
    caller = call(protocol)
    caller.subscribe("ann.x")
    caller.publish("ann.x")
    assert caller.receive() == b"m"


REVOCATIONS = {
    "user": (lambda api: api.delete("users", USER), "user 'ann' is deleted"),
    "vhost": (lambda api: api.delete("vhosts", VHOST), "vhost 'plant' is deleted"),
    "access": (lambda api: api.delete("permissions", VHOST, USER), "access to vhost"),
    "queue": (
        lambda api: api.grant(VHOST, USER, read="^amq.topic$"),
        "read access to queue",
    ),
    "topic": (lambda api: limit_topics(api, read="^$"), "read access to topic"),
    "closed": (
        lambda api: api.delete("connections", "username", USER),
        "Closed via management",
    ),
}
CONNECTED = [protocol for protocol in CALLERS if protocol != "http"]


@pytest.mark.parametrize("protocol", CONNECTED)
@pytest.mark.parametrize("kind", REVOCATIONS)
def test_a_subscriber_that_loses_its_right_is_closed(api, call, protocol, kind):
    revoke, cause = REVOCATIONS[kind]
    caller = call(protocol)
    caller.subscribe("a.b")
    revoke(api)
    with pytest.raises(Refused, match=cause):
        caller.receive()


@pytest.mark.parametrize("protocol", CONNECTED)
def test_a_publisher_is_held_to_new_permissions_at_once(api, call, protocol):
    caller = call(protocol)
    caller.publish("a.b")
    limit_topics(api, write="^$")
    with pytest.raises(Refused, match="write access to topic"):
        caller.publish("a.b")


@pytest.mark.parametrize("protocol", CONNECTED)
def test_a_new_password_or_a_harmless_change_spares_a_connection(api, call, protocol):
    caller = call(protocol)
    caller.subscribe("a.b")
    api.put("users", USER, password="other")
    limit_topics(api, read=r"^a\.")
    caller.publish("a.b")
    assert caller.receive() == b"m"


def test_client_id_stands_for_itself_and_never_for_a_wildcard(api, mqtt):
    limit_topics(api, read=r"^devices\.{client_id}\.")
    login = {"username": f"{VHOST}:{USER}", "password": PASSWORD}
    for client_id, topic, code in [
        ("d1", "devices/d1/#", 0),
        ("d1", "devices/d2/#", 0x87),
        ("d.", "devices/d2/#", 0x87),
        ("*", "devices/+/x", 0x87),
    ]:
        client = mqtt(client_id=client_id, **login)
        assert client.subscribe_all([(topic, 0)]) == [code]


@pytest.mark.parametrize("clean", [True, False])
def test_a_session_is_out_of_reach_without_the_right_to_its_queues(api, mqtt, clean):
    owner = mqtt.lasting(client_id="theirs", username=f"{VHOST}:guest")
    owner.subscribe("t", 1)
    api.grant(VHOST, USER, configure="^mqtt-subscription-ann")
    login = {"username": f"{VHOST}:{USER}", "password": PASSWORD}
    assert mqtt.raw().connect("theirs", clean=clean, **login).reason == 0x87
    mqtt(client_id="ann", **login).publish("t", "kept", 1)
    assert owner.payloads(1) == ["kept"]


def test_other_ways_to_a_key_are_checked_too(api, mqtt):
    limit_topics(api, write=r"^ann\.")
    with Client(user=USER, password=PASSWORD, vhost=VHOST) as c:
        with channel_error(403, "topic 'bob.x'"):
            route = {
                "x-dead-letter-exchange": "amq.topic",
                "x-dead-letter-routing-key": "bob.x",
            }
            c.channel().queue_declare("q", arguments=route)
        with channel_error(403, "topic 'bob.x'"):
            c.publish("amq.topic", "ann.x", headers={"BCC": ["bob.x"]})
    will = Will("bob/x", b"gone")
    login = {"username": f"{VHOST}:{USER}", "password": PASSWORD}
    assert mqtt.raw().connect(will=will, **login).reason == 0x87


def test_a_users_channels_are_counted_across_connections(api):
    api.put("user-limits", USER, "max-channels", value=2)
    login = {"user": USER, "password": PASSWORD, "vhost": VHOST}
    with Client(**login) as first, Client(**login) as second:
        first.ch.close()
        channel = second.channel()
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="limit"):
            second.channel()
            await_close(channel)


def test_a_refusal_of_a_password_is_held_back():
    started = time.monotonic()
    assert "403" in refusal(user=USER, password="wrong", vhost=VHOST)
    assert time.monotonic() - started > 0.9


def test_a_page_of_another_site_cannot_use_a_remembered_password(api):
    login = (api.user("administrator"), "secret")
    for headers, status in [
        ({"Origin": "https://elsewhere.example"}, 401),
        ({"Sec-Fetch-Site": "same-site"}, 401),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 204),
    ]:
        assert (
            api.status("POST", "definitions", json={}, headers=headers, auth=login)
            == status
        )


def test_a_user_sees_and_closes_only_their_own_connections(api, call):
    call("mqtt")
    with Client(), Api(USER, PASSWORD) as ann:
        assert [it["user"] for it in ann.get("connections")] == [USER]
        other = next(it for it in api.get("connections") if it["user"] == "guest")
        assert ann.status("DELETE", "connections", other["name"]) == 404
