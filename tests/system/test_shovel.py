"""Shovels: what they move, what they wait for, and whose rights they have."""

import json
import socket
import threading
import time

import neighbour
import pika
import pytest
from api_client import Api
from commands import Commands
from links import Side, dashed
from ports import free_port
from stomp_clients import HOST, eventually, unique

pytestmark = pytest.mark.timeout(120)
SECRET = "s3cret-of-the-link"


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with neighbour.ferrymq(tmp_path_factory.mktemp("other")) as running:
        yield running


@pytest.fixture
def here(broker):
    return Side()


@pytest.fixture
def there(other):
    return Side(other.offset, unique("v/"))


def numbers(count):
    return [str(it) for it in range(count)]


def refusal(api, value, component="shovel", vhost="/"):
    answer = api.request(
        "PUT", "parameters", component, vhost, "x", json={"value": dashed(value)}
    )
    assert answer.status_code in (400, 401), answer.text
    return answer.json()["reason"]


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
def test_a_queue_is_moved_in_order_with_its_properties(here, there, mode):
    here.queue("out")
    there.queue("in")
    properties = pika.BasicProperties(delivery_mode=2, headers={"n": 1}, message_id="m")
    texts = [*numbers(300), "x" * 300_000, "end"]
    here.publish("", "out", *texts, properties=properties)
    here.shovel(
        "s",
        src_queue="out",
        dest_uri=there.uri(),
        dest_queue="in",
        ack_mode=mode,
        src_prefetch_count=7,
    )
    arrived = there.receive("in", "end")
    assert [text for _, _, text in arrived] == texts
    assert (arrived[0][1].headers, arrived[0][1].message_id) == ({"n": 1}, "m")
    link = here.link("s", forwarded=len(texts), pending=0)
    assert (
        link["destination"]
        == f"queue 'in' at {there.uri().replace('guest:guest@', '')}"
    )
    assert here.depth("out") == 0


def test_what_an_exchange_gets_waits_while_the_destination_is_down(broker, here, there):
    there.exchange("centre")
    there.queue("all", "centre")
    source = {
        "src_exchange": "amq.topic",
        "src_exchange_key": "a.#",
        "dest_exchange": "centre",
    }
    here.shovel("s", dest_uri=there.uri(port=free_port()), **source)
    here.publish("amq.topic", "a.b", "one")
    here.publish("amq.topic", "b", "not bound")
    assert "cannot connect" in here.link("s", "down")["last_error"]["text"]
    assert [
        it["kind"] for it in here.api.get("findings") if "“s” is down" in it["problem"]
    ] == ["link_down"]
    broker.restart("kill")
    here.publish("amq.topic", "a.c", "two")
    uris = [there.uri(port=free_port()), there.uri()]
    here.shovel("s", dest_uri=uris, dest_add_forward_headers=True, **source)
    arrived = there.receive("all", "two")
    assert [(method.routing_key, text) for method, _, text in arrived] == [
        ("a.b", "one"),
        ("a.c", "two"),
    ]
    (hop,) = arrived[0][1].headers["x-shovelled"]
    assert (hop["shovel-name"], "guest" in hop["dest-uri"]) == ("s", False)
    here.api.delete("shovels", "vhost", "/", "s")
    assert (here.api.get("queues"), here.api.get("links")) == ([], [])


@pytest.mark.parametrize(("limit", "moved"), [(3, 3), ("queue-length", 5), (0, 0)])
def test_a_shovel_deletes_itself_after_its_messages(here, limit, moved):
    here.queue("a")
    here.queue("b")
    here.publish("", "a", *numbers(5))
    here.shovel("s", src_queue="a", dest_queue="b", src_delete_after=limit)
    here.api.poll("parameters", until=lambda it: it == [])
    assert (here.depth("a"), here.depth("b")) == (5 - moved, moved)


def test_a_full_destination_holds_the_shovel_up_and_loses_nothing(here, there):
    here.queue("a", **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    there.queue("b", **{"x-max-length": 5, "x-overflow": "reject-publish"})
    here.publish("", "a", *numbers(30))
    here.shovel("s", src_queue="a", dest_uri=there.uri(), dest_queue="b")
    assert "refuses a message" in here.link("s", "blocked")["last_error"]["text"]
    assert there.texts("b", "29") == numbers(30)


def test_a_destination_queue_that_is_deleted_is_made_again(here, there):
    here.queue("a")
    here.shovel("s", src_queue="a", dest_uri=there.uri(), dest_queue="b")
    here.link("s")
    there.api.delete("queues", there.vhost, "b")
    here.publish("", "a", "one")
    here.link("s", forwarded=1)
    assert there.texts("b", "one") == ["one"]


def test_the_far_sides_certificate_is_verified(other, here, there):
    def uri(query):
        return there.uri(port=5671 + other.offset, scheme="amqps", query=query)

    own = other.authority.issue("/CN=edge")
    identity = f"certfile={own.certificate}&keyfile={own.key}"
    here.shovel("s", src_queue="a", dest_uri=uri(f"?{identity}"), dest_queue="b")
    assert "certificate" in here.link("s", "down")["last_error"]["text"]
    trusting = f"?cacertfile={other.authority.certificate}&{identity}"
    here.shovel(
        "s",
        src_queue="a",
        dest_uri=uri(trusting + "&server_name_indication=other.test"),
        dest_queue="b",
    )
    assert "not valid for name" in here.link("s", "down")["last_error"]["text"]
    here.shovel("s", src_queue="a", dest_uri=uri(trusting), dest_queue="b")
    here.link("s")


def test_a_password_is_only_for_its_giver_and_administrators(broker, here, there):
    ferrymq = Commands(broker.data)
    value = {
        "src-uri": "amqp://",
        "src-queue": "a",
        "dest-uri": there.uri(f"u:{SECRET}"),
        "dest-queue": "b",
    }
    shown = ferrymq("set_parameter", "shovel", "s", json.dumps(value))
    here.set("federation-upstream", "u", {"uri": [there.uri(f"u:{SECRET}")]})
    here.set(
        "mqtt-bridge",
        "b",
        {
            "address": f"{HOST}:{1883 + there.offset}",
            "topic": "#",
            "username": "u",
            "password": SECRET,
        },
    )
    assert "ACCESS_REFUSED" in here.link("s", "down")["last_error"]["text"]
    assert "bad user name or password" in here.link("b", "down")["last_error"]["text"]
    user = here.api.user("policymaker,monitoring")
    here.api.grant("/", user)
    with Api(user, "secret") as api:
        for path in ("parameters", "links", "shovels", "findings", "connections"):
            shown += api.ok("GET", path).text
        hidden = api.get("parameters", "shovel", "/", "s")["value"]
        assert "hidden from you" in refusal(api, hidden)
    for uri in (f"amqp://u:{SECRET}/x@h", f"amqp://u:{SECRET}", f"http://u:{SECRET}@h"):
        shown += refusal(here.api, value | {"dest-uri": uri})
    shown += ferrymq("list_links") + ferrymq("shovel_status") + broker.log
    assert SECRET not in shown
    assert json.dumps(here.api.get("definitions")).count(SECRET) == 3


def test_a_link_has_the_rights_of_its_maker(here):
    here.queue("secret")
    here.publish("", "secret", "one")
    Side(vhost="closed")
    user = here.api.user("policymaker")
    here.api.grant("/", user, "^mine", "^mine|^amq.default$", "^mine")
    value = {
        "src_uri": "amqp://",
        "src_queue": "secret",
        "dest_uri": "amqp://",
        "dest_queue": "mine",
    }
    with Api(user, "secret") as api:
        assert "closed" in refusal(api, value | {"src_uri": "amqp:///closed"})
        for more in (
            {"src_uri": "amqp://guest:guest@"},
            {"dest_uri": "amqps://host?keyfile=/etc/key.pem"},
            {"dest_keep_address": True},
        ):
            assert "needs an administrator" in refusal(api, value | more)
        assert refusal(api, {"address": "host", "topic": "#"}, "mqtt-bridge")
        assert refusal(api, {"max_queues": 1}, "vhost-limits")
        api.put("parameters", "shovel", "/", "s", value=dashed(value))
        assert (
            "ACCESS_REFUSED" in here.link("s", "down", maker=user)["last_error"]["text"]
        )
        api.put(
            "parameters",
            "shovel",
            "/",
            "round",
            value=dashed(value | {"src_uri": here.uri()}),
        )
        assert (
            "only an administrator's link"
            in here.link("round", "down")["last_error"]["text"]
        )
    with Api(here.api.user("management"), "secret") as api:
        assert api.status("GET", "links") == 401
    here.api.grant("/", user)
    here.link("s", forwarded=1)
    here.api.delete("users", user)
    here.link("s", "down")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src_queue": None}, "either src-queue or src-exchange"),
        ({"dest_uri": []}, "1 to 32 URIs"),
        ({"dest_uri": "amqp://host:99999"}, "port"),
        ({"ack_mode": "later"}, "on-confirm or"),
        ({"src_qeue": "a"}, "no key"),
        ({"ack_mode": "no-ack", "src_delete_after": 1}, "would lose"),
    ],
)
def test_a_value_that_cannot_work_is_refused_with_the_cause(here, change, cause):
    value = {
        "src_uri": "amqp://",
        "src_queue": "a",
        "dest_uri": "amqp://",
        "dest_queue": "b",
    }
    assert cause in refusal(here.api, value | change)


def test_connecting_backs_off_and_a_far_side_that_is_no_broker_is_named(here):
    times = []

    def answer(listener):
        while len(times) < 4:
            with listener.accept()[0] as client:
                client.recv(8)
                times.append(time.monotonic())
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server((HOST, free_port())) as listener:
        thread = threading.Thread(target=answer, args=[listener], daemon=True)
        thread.start()
        here.shovel(
            "s",
            src_queue="a",
            dest_uri=f"amqp://{HOST}:{listener.getsockname()[1]}",
            dest_queue="b",
        )
        assert "not AMQP" in here.link("s", "down")["last_error"]["text"]
        eventually(lambda: not thread.is_alive(), "it has tried four times", 30)
    assert times[3] - times[2] >= 2.25


def test_definitions_keep_links_and_commands_manage_them(broker, here, there, tmp_path):
    ferrymq = Commands(broker.data)
    here.shovel("s", src_queue="a", dest_queue="b")
    here.exchange("x")
    here.federate("x", there)
    here.link("x")
    ferrymq("export_definitions", tmp_path / "all.json")
    ferrymq("delete_shovel", "s")
    ferrymq("clear_parameter", "federation-upstream", "x")
    assert ferrymq.json("list_links") == []
    assert "not found" in ferrymq.fails("restart_shovel", "s")
    assert (
        "left out"
        not in ferrymq.run("import_definitions", tmp_path / "all.json").stderr
    )
    first, federated = here.link("s"), here.link("x")
    assert [it["state"] for it in ferrymq.json("shovel_status")] == ["running"]
    assert [it["upstream_exchange"] for it in ferrymq.json("federation_status")] == [
        "x"
    ]
    assert ferrymq.json("federation_status", "--only-down") == []
    ferrymq("restart_shovel", "s")
    ferrymq("restart_federation_link", federated["id"])
    assert here.link("s")["since"] > first["since"]
    assert here.link("x")["since"] > federated["since"]
    metrics = here.api.http.get(
        f"http://{HOST}:{15692 + here.offset}/metrics/per-object"
    ).text
    assert 'rabbitmq_shovel_dynamic{status="running"} 1' in metrics
    assert (
        f'rabbitmq_link_up{{vhost="/",kind="shovel",name="s",id="{first["id"]}"}} 1'
        in metrics
    )


def test_a_message_that_is_too_large_holds_the_link_up_and_stays(idle_broker, there):
    idle_broker.start("max_message_size = 1024\n")
    here = Side()
    there.queue("a", **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    there.publish("", "a", "first", "x" * 2000, "last")
    here.shovel("s", src_uri=there.uri(), src_queue="a", dest_queue="b")
    assert "2000 bytes" in here.link("s", "blocked", forwarded=1)["last_error"]["text"]
    assert len(there.api.get("consumers", there.vhost)) == 1
    idle_broker.stop()
    idle_broker.start()
    assert [len(it) for it in here.texts("b", "last")] == [5, 2000, 4]


def test_no_property_of_a_message_stops_or_misleads_a_shovel(here):
    here.queue("a")
    user = here.api.user("policymaker")
    here.api.grant("/", user)
    properties = pika.BasicProperties(user_id="guest", headers={"CC": ["a"]})
    here.publish("", "a", "one", properties=properties)
    value = {
        "src-uri": "amqp://",
        "src-queue": "a",
        "dest-uri": "amqp://",
        "dest-queue": "b",
    }
    with Api(user, "secret") as api:
        api.put("parameters", "shovel", "/", "s", value=value)
    here.link("s", forwarded=1, pending=0)
    here.publish("", "a", "end")
    (_, arrived, _), _ = here.receive("b", "end")
    assert arrived.headers == {"x-original-cc": ["a"], "x-original-user-id": "guest"}


@pytest.mark.parametrize("mode", ["on-publish", "no-ack"])
def test_a_link_with_no_confirms_stays_up(here, there, mode):
    here.queue("a")
    there.queue("b", "amq.topic")
    here.shovel(
        "s",
        src_queue="a",
        dest_uri=there.uri(),
        dest_exchange="amq.topic",
        ack_mode=mode,
    )
    for text in ("one", "two"):
        here.publish("", "a", text)
        assert there.texts("b", text) == [text]
    here.link("s", last_error=None)


def test_a_shovel_goes_on_in_a_stream_where_it_was(broker, here, there):
    there.queue("log", **{"x-queue-type": "stream"})
    there.publish("", "log", "one")
    first = {"x-stream-offset": "first"}
    here.shovel(
        "s",
        src_uri=there.uri(),
        src_queue="log",
        src_consumer_args=first,
        dest_queue="b",
    )
    here.link("s", forwarded=1)
    broker.stop()
    there.publish("", "log", "two")
    broker.start()
    assert here.texts("b", "two") == ["one", "two"]


def test_links_bind_again_to_an_exchange_that_is_made_anew(here, there):
    for side in (here, there):
        side.exchange("x")
    here.queue("q", "x")
    here.federate("x", there)
    here.shovel("s", src_uri=there.uri(), src_exchange="x", dest_queue="b")
    for name in "xs":
        here.link(name)
    there.api.delete("exchanges", there.vhost, "x")
    there.exchange("x")
    path = ("exchanges", there.vhost, "x", "bindings", "source")
    eventually(lambda: len(there.api.get(*path)) == 2, "both have bound again", 40)


def test_a_link_loses_what_its_maker_loses(here, there):
    user = here.api.user("administrator")
    here.api.grant("/", user)
    far = {
        "src-uri": there.uri(),
        "src-queue": "a",
        "dest-uri": there.uri(),
        "dest-queue": "b",
    }
    as_guest = far | {"src-uri": "amqp://guest@"}
    of_exchange = {
        "src-uri": "amqp://",
        "src-exchange": "amq.topic",
        "dest-uri": there.uri(),
    }
    with Api(user, "secret") as api:
        for name, value in (("far", far), ("as", as_guest), ("x", of_exchange)):
            api.put("parameters", "shovel", "/", name, value=value)
            here.link(name)
    here.api.put("users", user, "tags", tags="policymaker")
    assert "needs an administrator" in here.link("as", "down")["last_error"]["text"]
    here.api.delete("users", user)
    here.api.put("users", user, password="other", tags="policymaker")
    here.api.grant("/", user)
    here.link("far", "down")
    with Api(user, "other") as api:
        assert "guest:guest" not in api.ok("GET", "parameters").text
    here.api.delete("shovels", "vhost", "/", "x")
    assert [it["name"] for it in here.api.get("queues")] == ["a"]


def test_a_set_that_changes_an_upstream_has_its_own_makers_rights(here):
    closed = Side(vhost="closed")
    here.set("federation-upstream", "up", {"uri": "amqp:///closed", "queue": "public"})
    here.queue("q")
    user = here.api.user("policymaker")
    here.api.grant("/", user)
    with Api(user, "secret") as api:
        members = [{"upstream": "up", "queue": "payments"}]
        api.put("parameters", "federation-upstream-set", "/", "mine", value=members)
        api.put(
            "policies",
            "/",
            "p",
            pattern="^q$",
            definition={"federation-upstream-set": "mine"},
        )
    assert "closed" in here.link("q", "down")["last_error"]["text"]
    assert closed.api.get("queues", "closed") == []


def test_a_shovel_that_is_changed_leaves_no_queue_that_grows(here, there):
    def queues():
        return {it["name"] for it in there.api.get("queues", there.vhost)}

    source = {"src_exchange": "amq.topic", "dest_queue": "b"}
    here.shovel("s", src_uri=there.uri(), src_exchange_key="a", **source)
    here.link("s")
    (first,) = queues()
    here.shovel("s", src_uri=there.uri(), src_exchange_key="b", **source)
    eventually(
        lambda: len(queues() - {first}) == 1 == len(queues()),
        "only the new one is left",
    )


def test_a_virtual_host_has_a_limit_of_links(here):
    here.set(
        "federation-upstream",
        "u",
        {"uri": f"amqp://{HOST}:{free_port()}", "reconnect-delay": 3600},
    )
    exchanges = [{"name": f"x{it}", "type": "fanout"} for it in range(10_001)]
    here.api.post("definitions", "/", exchanges=exchanges)
    here.api.put(
        "policies", "/", "p", pattern="^x", definition={"federation-upstream": "u"}
    )
    eventually(
        lambda: len(here.api.get("links")) == 10_000, "all but one are listed", 60
    )


def test_a_request_goes_on_if_its_reply_cannot_be_given_a_way_back(here, there):
    there.queue("b")
    there.api.put("vhost-limits", there.vhost, "max-queues", value=1)
    here.queue("a", **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    request = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to.somebody")
    here.publish("", "a", "request", properties=request)
    here.shovel(
        "s",
        src_queue="a",
        dest_uri=there.uri(),
        dest_queue="b",
        dest_reply_exchange="amq.fanout",
    )
    ((_, properties, _),) = there.receive("b", "request")
    assert properties.reply_to == request.reply_to
    assert "no way back" in here.link("s")["last_error"]["text"]


def test_a_shovel_keeps_its_place_in_a_stream_when_it_gets_another_uri(here, there):
    there.queue("log", **{"x-queue-type": "stream"})
    here.shovel("s", src_uri=there.uri(), src_queue="log", dest_queue="b")
    here.link("s")
    there.publish("", "log", "one")
    here.link("s", forwarded=1)
    here.shovel(
        "s",
        src_uri=there.uri(),
        src_queue="log",
        dest_uri=there.uri(port=free_port()),
        dest_queue="b",
    )
    there.publish("", "log", "two")
    here.shovel(
        "s",
        src_uri=[there.uri(port=free_port()), there.uri()],
        src_queue="log",
        dest_queue="b",
    )
    assert here.texts("b", "two") == ["one", "two"]
