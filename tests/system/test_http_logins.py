"""Logins and permissions from an HTTP service, on every protocol, and the cache in front of it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from amqp_clients import Client, channel_error, connect, eventually, refusal
from api_client import Api
from certificates import authority
from commands import Commands
from console_client import Console
from jms_client import Kind, Refusal, place
from live import Live
from login_service import LoginService, usual_answer
from mqtt_clients import V5, Will

CHAIN = "auth_backends.1 = internal\nauth_backends.2 = http\n"
CACHED = "auth_backends.1 = cache\nauth_cache.cached_backend = http\nauth_cache.cache_ttl = 600000\n"
ANN = {"user": "ann", "password": "secret"}
DEVICE = {"username": "ann", "password": "secret"}
NOT_AUTHORIZED, UNAVAILABLE = 0x87, 0x88


@pytest.fixture
def service():
    with LoginService() as service:
        yield service


@pytest.fixture
def broker(idle_broker, service):
    return idle_broker.start(CHAIN + service.settings)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_requests_have_rabbitmqs_fields(idle_broker, service, mqtt, method):
    idle_broker.start(f"{CHAIN}{service.settings}auth_http.http_method = {method}")
    name, client_id = "a&password=b +é", "c?d=e#"
    device = mqtt(V5, client_id, username=name, password="secret")
    device.publish("a/b", qos=1)
    login = {"username": name, "vhost": "/"}
    user = login | {"tags": "management"}
    writing = user | {"name": "amq.topic", "permission": "write"}
    variables = login | {"client_id": client_id}
    topic = {f"variable_map.{key}": it for key, it in variables.items()}
    assert service.requests == [
        (method, "user", variables | {"password": "secret"}),
        (method, "vhost", user | {"ip": "127.0.0.1", "client_id": client_id}),
        (
            method,
            "resource",
            writing | {"resource": "exchange", "client_id": client_id},
        ),
        (
            method,
            "topic",
            writing | topic | {"resource": "topic", "routing_key": "a.b"},
        ),
    ]
    for _ in range(100):
        device.publish("a/b", qos=1)
    assert len(service.requests) == 4 > service.connections


def test_amqp_is_allowed_and_denied(broker, api):
    api.put("vhosts", "secret")
    api.put("queues", "/", "secret")
    assert "530" in refusal(**ANN, vhost="secret")
    assert "403" in refusal(user="ann", password="wrong")
    with Client(**ANN) as c:
        queue = c.ch.queue_declare("", exclusive=True).method.queue
        c.ch.queue_bind(queue, "amq.topic", "#")
        copies = {"CC": [f"copy.{it}" for it in range(50)]}
        c.publish("amq.topic", "empty", b"")
        c.publish("amq.topic", "long", bytes(1 << 20), headers=copies)
        transactional = c.channel()
        transactional.tx_select()
        transactional.basic_publish("amq.topic", "staged", b"m")
        transactional.tx_commit()
        keys = [it.method.routing_key for it in c.consume(queue).exactly(3)]
        assert keys == ["empty", "long", "staged"]
        for denied in [
            lambda it: it.queue_declare("secret"),
            lambda it: it.queue_delete("secret"),
            lambda it: it.queue_purge("secret"),
            lambda it: it.basic_get("secret"),
            lambda it: it.basic_consume("secret", print),
            lambda it: it.exchange_declare("secret"),
            lambda it: it.queue_bind(queue, "amq.topic", "secret.#"),
            lambda it: it.queue_declare(
                "q", arguments={"x-dead-letter-exchange": "secret"}
            ),
        ]:
            with channel_error(403, "user 'ann', whose login back end does not allow"):
                denied(c.channel())
    for key, headers in [("secret", None), ("open", {"BCC": ["a", "secret"]})]:
        with Client(**ANN) as c, channel_error(403, "topic 'secret'"):
            c.publish("amq.topic", key, headers=headers)


def test_mqtt_is_allowed_and_denied(broker, service, mqtt):
    subscriber = mqtt.lasting(V5, "s", **DEVICE)
    assert subscriber.subscribe_all([("a/#", 1), ("$share/g/b", 0)]) == [1, 0]
    subscriber.subscribe("a/#", qos=0)
    subscriber.subscribe("a/#", qos=2)
    subscriber.disconnect()
    publisher = mqtt(will=Will("a/will", b"gone"), **DEVICE)
    publisher.publish("a/1", "first", qos=2)
    publisher.close()
    resumed = mqtt.lasting(V5, "s", **DEVICE)
    assert resumed.payloads(2) == ["first", "gone"]
    assert resumed.unsubscribe("$share/g/b") == [0]
    resumed.disconnect()
    assert mqtt(**DEVICE).subscribe_all([("c", 0), ("secret/#", 0)]) == [
        0,
        NOT_AUTHORIZED,
    ]
    assert (
        mqtt.raw().connect(will=Will("secret", b""), **DEVICE).reason == NOT_AUTHORIZED
    )
    denied = mqtt(**DEVICE)
    denied.publish("secret")
    denied.assert_thrown_out(NOT_AUTHORIZED)
    service.answer = lambda path, it: (
        "deny" if path == "topic" else usual_answer(path, it)
    )
    assert mqtt.raw().connect("s", clean=False, **DEVICE).reason == NOT_AUTHORIZED


def test_stomp_and_jms_are_allowed_and_denied(broker, stomp, jms, api):
    client = stomp(login="ann", passcode="secret")
    client.send("/queue/jobs", "1", {"reply-to": "/temp-queue/answers"})
    client.subscribe("/topic/t", {"x-retained": "true"})
    client.send("/topic/t", "2")
    assert client.bodies(1) == ["2"]
    client.transmit("SEND", destination="/topic/secret")
    assert "does not allow" in client.error().text
    api.put("queues", "/", "secret")
    session = jms(**ANN)
    session.send("jobs", b"3")
    assert len(session.request(Kind.BROWSE, **place("jobs")).body) == 2 * 32
    consumer = session.consume("jobs")
    assert [session.message(consumer).body for _ in "12"] == [b"1", b"3"]
    for denied in [
        lambda: session.send("topic:secret", b"m"),
        lambda: session.consume("secret"),
        lambda: session.request(Kind.BROWSE, **place("secret")),
    ]:
        with pytest.raises(Refusal, match="does not allow"):
            denied()


def test_the_api_is_allowed_and_denied(broker, api, mqtt):
    api.put("vhosts", "secret")
    api.put("queues", "/", "secret")
    mqtt().retain("kept", "m")
    ann = Api(**ANN)
    assert [it["name"] for it in ann.get("vhosts")] == ["/"]
    assert ann.get("aliveness-test", "/") == {"status": "ok"}
    assert [it["topic"] for it in ann.get("mqtt", "retained", "/")] == ["kept"]
    assert ann.post("explain", "/", topic="a").json()["refusal"] is None
    assert (
        "does not allow" in ann.post("explain", "/", topic="secret").json()["refusal"]
    )
    ann.put("queues", "/", "open")
    with Live(ann) as live:
        for queue in ("secret", "open"):
            message = {"routing_key": queue, "payload": queue}
            ann.post("exchanges", "/", "amq.default", "publish", **message)
        assert live.until("open") == []
    assert len(ann.get("queues", "/", "open", "messages")) == 1
    assert ann.status("GET", "queues", "/", "secret", "messages") == 401
    assert ann.status("GET", "queues", "secret") == 401
    watching = {"exchange": "amq.topic", "key": "secret/#"}
    assert ann.status("GET", "live", "/", params=watching) == 401


def test_no_route_leads_round_a_denied_topic(broker, service):
    def answer(path, it):
        is_denied = path == "topic" and it["routing_key"] != "own.#"
        return "deny" if is_denied else usual_answer(path, it)

    service.answer = answer
    with Client(**ANN) as c:
        fanout, direct = c.exchange("fanout"), c.exchange("direct")
        c.ch.exchange_bind("amq.topic", direct, "own.#")
        for denied in [
            lambda it: it.exchange_bind("amq.topic", fanout, "own.#"),
            lambda it: it.exchange_bind("amq.topic", direct, "other"),
            lambda it: it.exchange_declare(
                "x", arguments={"alternate-exchange": "amq.topic"}
            ),
            lambda it: it.queue_declare(
                "q", arguments={"x-dead-letter-exchange": "amq.topic"}
            ),
        ]:
            with channel_error(403, "write access to topic"):
                denied(c.channel())


def test_an_account_of_the_same_name_is_another_user(broker, api):
    api.put("users", "ann", password="own", tags="")
    api.grant("/", "ann")
    with Client(user="ann", password="own"):
        assert Api(**ANN).get("connections") == []


def test_closing_a_users_connections_ends_their_console_session(broker):
    console = Console()
    assert console.log_in(**DEVICE).ok and console.is_logged_in()
    Commands(broker.data)("close_all_user_connections", "ann", "gone")
    assert not console.is_logged_in()


def test_a_failure_about_a_vhost_is_no_refusal(broker, service, mqtt):
    service.answer = lambda path, _: "allow management" if path == "user" else (500, "")
    assert Api(**ANN).status("GET", "queues") == 503
    assert mqtt.raw().connect(**DEVICE).reason == UNAVAILABLE


def test_a_denial_is_not_remembered(broker, service):
    with Client(**ANN) as c:
        with channel_error(403):
            c.channel().queue_declare("secret")
        service.answer = lambda *_: "Allow\r\n"
        c.ch.queue_declare("secret")


@pytest.mark.parametrize(
    "answer", [(500, "allow"), (302, "allow"), "allowed", "", "<html>"]
)
def test_a_service_that_fails_lets_nobody_in(broker, service, mqtt, answer):
    service.answer = lambda *_: answer
    assert mqtt.raw().connect(**DEVICE).reason == UNAVAILABLE
    assert "a login back end has not answered" in broker.log
    assert "secret" not in broker.log


def test_a_slow_service_holds_up_nobody_else(broker, service, api):
    release = threading.Event()

    def answer(path, fields):
        if fields.get("name") == "slow":
            release.wait()
        return usual_answer(path, fields)

    service.answer = answer
    with ThreadPoolExecutor(20) as pool:
        try:
            slow = [
                pool.submit(Api(**ANN).put, "queues", "/", "slow") for _ in range(20)
            ]
            eventually(lambda: len(service.asked("resource")) >= 16)
            api.put("queues", "/", "quick")
            with Client(**ANN) as c:
                c.send("quick", "m")
            assert not any(it.done() for it in slow)
        finally:
            release.set()
        assert all(it.result().ok for it in slow)


def test_an_account_logs_in_and_the_service_has_its_permissions(
    idle_broker, service, api
):
    pair = "auth_backends.1.authn = internal\nauth_backends.1.authz = http\n"
    idle_broker.start(f"{pair}auth_backends.2 = internal\n{service.settings}")
    assert "403" in refusal(**ANN)
    api.put("users", "ann", password="secret", tags="policymaker")
    assert Api(**ANN).get("whoami")["tags"] == ["policymaker"]
    with Client(**ANN) as c:
        c.ch.queue_declare("open")
        assert service.asked("resource")[0]["tags"] == "policymaker"
        api.delete("users", "ann")
        eventually(lambda: not api.get("connections"))


def test_the_cache_spares_the_service_until_it_is_cleared(idle_broker, service):
    idle_broker.start(CACHED + service.settings)
    for _ in range(3):
        with Client(**ANN) as c:
            c.ch.queue_declare("open")
            with channel_error(403):
                c.ch.queue_declare("secret")
    assert len(service.asked("user")) == len(service.asked("vhost")) == 1
    assert [it["name"] for it in service.asked("resource")] == ["open"] + ["secret"] * 3
    assert "403" in refusal(user="ann", password="wrong")
    service.answer = lambda *_: "deny"
    connect(**ANN).close()
    Commands(idle_broker.data)("clear_auth_backend_cache")
    assert "403" in refusal(**ANN)


def test_the_cache_forgets_in_time(idle_broker, service):
    idle_broker.start(f"{CACHED}{service.settings}auth_cache.cache_ttl = 100")
    eventually(lambda: connect(**ANN).close() or len(service.asked("user")) > 1)


def test_the_services_certificate_is_verified(idle_broker, tmp_path):
    ca = authority(tmp_path)
    with LoginService(ca.server()) as service:
        settings = f"{CHAIN}{service.settings}auth_http.ssl_options.cacertfile = "
        idle_broker.start(f"{settings}{authority(tmp_path).certificate}")
        assert "has not answered" in refusal(**ANN)
        assert "UnknownIssuer" in idle_broker.log and not service.requests
        idle_broker.stop()
        idle_broker.start(f"{settings}{ca.certificate}")
        connect(**ANN).close()
