"""Federation with another FerryMQ, and with the real RabbitMQ on either side."""

import contextlib

import neighbour
import pytest
from links import RECOVERY, Side, Traffic
from stomp_clients import eventually, unique

pytestmark = pytest.mark.timeout(300)
PLUGINS = ["rabbitmq_federation_management", "rabbitmq_shovel_management"]
QUORUM = {"x-queue-type": "quorum"}


rabbitmq, other_ferrymq, other = neighbour.fixtures(PLUGINS)


@pytest.fixture
def here(broker):
    return Side()


@pytest.fixture
def there(other, here):
    side = Side(other.offset, unique("v/"))
    yield side
    side.api.delete("vhosts", side.vhost)


@pytest.fixture(params=["downstream", "upstream"])
def stream(request, here, there):
    """The upstream side and the downstream one. The parameter is what this broker is."""
    return (there, here) if request.param == "downstream" else (here, there)


def test_an_exchange_gets_what_is_bound_downstream(stream):
    up, down = stream
    down.exchange("x")
    down.queue("q", "x", "a.*")
    down.federate("x", up)
    up.await_binding("x", "a.*")
    up.publish("x", "b.1", "not bound")
    up.publish("x", "a.1", "one")
    ((method, properties, _),) = down.receive("q", "one")
    (hop,) = properties.headers["x-received-from"]
    assert (method.exchange, method.routing_key, hop["exchange"]) == ("x", "a.1", "x")
    assert "guest" not in hop["uri"]
    (link,) = down.api.poll(
        "federation-links", down.vhost, until=lambda it: it[0]["status"] == "running"
    )
    assert {
        "exchange": "x",
        "upstream_exchange": "x",
        "type": "exchange",
        "upstream": "x",
    }.items() <= link.items()
    down.queue("other", "x", "b.#")
    up.await_binding("x", "b.#")
    down.api.delete("queues", down.vhost, "q")
    up.await_binding("x", "a.*", is_there=False)
    down.api.delete("policies", down.vhost, "x")
    up.api.poll("queues", up.vhost, until=lambda it: it == [])


def test_a_queue_takes_messages_only_for_its_consumers(stream):
    up, down = stream
    for side in stream:
        side.queue("q")
    up.publish("", "q", "one", "two")
    down.federate("q", up, "queues")
    down.api.poll(
        "federation-links", down.vhost, until=lambda it: it[0]["status"] == "running"
    )
    assert (up.depth("q"), down.depth("q")) == (2, 0)
    arrived = down.receive("q", "two")
    assert [text for _, _, text in arrived] == ["one", "two"]
    assert arrived[0][1].headers["x-received-from"][0]["queue"] == "q"


def test_brokers_that_federate_each_other_do_not_loop(here, there):
    sides = [here, there]
    for side, upstream in zip(sides, sides[::-1], strict=True):
        side.exchange("x")
        side.queue("q", "x")
        side.federate("x", upstream, max_hops=10)
    for side in sides:
        side.await_binding("x", "#")
    # Each text is sent once the other side has the last, and so comes behind any echo of that.
    for count, side in enumerate(sides * 2, 1):
        side.publish("x", "k", str(count))
        for each in sides:
            eventually(
                lambda each=each, count=count: each.depth("q") >= count,
                "it has come",
                RECOVERY,
            )
    for side in sides:
        assert side.texts("q", "4") == ["1", "2", "3", "4"]


@pytest.mark.parametrize(("hops", "expected"), [(1, ["near"]), (2, ["far", "near"])])
def test_a_message_makes_as_many_hops_as_are_allowed(broker, hops, expected):
    far, near, last = (Side(vhost=name) for name in ("far", "near", "last"))
    for side in (near, last):
        side.exchange("x")
    near.queue("q", "x")
    last.queue("q", "x")
    near.federate("x", far)
    last.federate("x", near, max_hops=hops)
    for side in (far, near):
        side.await_binding("x", "#")
    far.publish("x", "k", "far")
    near.texts("q", "far")
    near.publish("x", "k", "near")
    assert last.texts("q", "near") == expected


def test_a_set_names_its_upstreams_and_an_mqtt_filter_travels(broker, mqtt):
    here, one, two = Side(), Side(vhost="one"), Side(vhost="two")
    for side in (one, two):
        here.set("federation-upstream", side.vhost, {"uri": side.uri()})
    members = [{"upstream": "one"}, {"upstream": "two", "exchange": "amq.direct"}]
    here.set("federation-upstream-set", "both", members)
    here.api.policy("/", "^amq.topic$", {"federation-upstream-set": "both"})
    subscriber = mqtt.subscriber("plant/7", 1)
    for side, exchange in ((one, "amq.topic"), (two, "amq.direct")):
        side.await_binding(exchange, "plant.7")
        side.publish(exchange, "plant.7", side.vhost)
        assert subscriber.payloads(1) == [side.vhost]


@pytest.mark.slow
def test_no_link_loses_a_message_while_either_side_is_killed(
    broker, other, here, there
):
    flows = []
    for source, target, end in ((here, there, "dest_uri"), (there, here, "src_uri")):
        source.queue(end, **QUORUM)
        target.queue(f"{end}.moved", **QUORUM)
        here.shovel(end, src_queue=end, dest_queue=f"{end}.moved", **{end: there.uri()})
        exchange = unique("x")
        target.exchange(exchange)
        target.queue(exchange, exchange, **QUORUM)
        target.federate(exchange, source, queue_type="quorum")
        source.await_binding(exchange, "#")
        flows += [
            (source, "", end, target, f"{end}.moved"),
            (source, exchange, "k", target, exchange),
        ]
    with contextlib.ExitStack() as stack:
        traffic = [stack.enter_context(Traffic.of_amqp(*flow[:3])) for flow in flows]

        def await_flow():
            for (*_, target, queue), each in zip(flows, traffic, strict=True):
                each.await_more()
                count = each.count
                eventually(
                    lambda t=target, q=queue, c=count: t.depth(q) >= c,
                    f"{queue} flows",
                    RECOVERY,
                )

        await_flow()
        broker.restart("kill")
        await_flow()
        other.kill_and_start()
        await_flow()
        for (*_, target, queue), each in zip(flows, traffic, strict=True):
            each.finish()
            each.check(target.texts(queue, "end"))


def test_queues_at_a_far_side_that_is_down_are_deleted_later(
    broker, here, there, other
):
    for side in (here, there):
        side.exchange("x")
    here.federate("x", there)
    here.shovel("s", src_uri=there.uri(), src_exchange="x", dest_queue="b")
    for name in "xs":
        here.link(name)
    assert len(there.api.get("queues", there.vhost)) == 2
    with other.killed():
        here.api.delete("policies", "/", "x")
        here.api.delete("parameters", "shovel", "/", "s")
        broker.restart("kill")
    eventually(
        lambda: there.api.get("queues", there.vhost) == [], "both have gone", RECOVERY
    )


def test_queues_at_the_far_side_go_with_the_virtual_host(broker, there):
    here = Side(vhost="short-lived")
    here.exchange("x")
    here.federate("x", there)
    here.link("x")
    here.api.delete("vhosts", here.vhost)
    eventually(
        lambda: there.api.get("queues", there.vhost) == [], "it has gone", RECOVERY
    )


@pytest.mark.parametrize("kind", ["stream", "classic", "quorum"])
def test_a_shovel_misses_nothing_while_it_is_down_before_its_first_message(
    broker, here, there, kind
):
    there.queue("log", **{"x-queue-type": kind})
    here.shovel("s", src_uri=there.uri(), src_queue="log", dest_queue="b")
    here.link("s")
    broker.kill()
    there.publish("", "log", "one", "two")
    broker.start()
    assert here.link("s")["last_error"] is None
    assert here.texts("b", "two") == ["one", "two"]


def test_the_other_brokers_own_shovels_work_with_this_one(here, there):
    texts = [str(it) for it in range(200)]
    for name, source, ends in (("in", there, "dest_uri"), ("out", here, "src_uri")):
        source.queue(name, **QUORUM)
        source.publish("", name, *texts)
        uris = {"src_uri": there.uri(), "dest_uri": there.uri(), ends: here.uri()}
        destination = here if source is there else there
        destination.queue(name, **QUORUM)
        there.shovel(name, src_queue=name, dest_queue=name, **uris)
        assert destination.texts(name, "199") == texts


def test_no_message_overtakes_one_that_a_full_queue_has_refused(here, there):
    here.queue("a")
    there.queue("b")
    limit = {"max-length": 20, "overflow": "reject-publish"}
    there.api.put("policies", there.vhost, "b", pattern="^b$", definition=limit)
    sent = [str(it) for it in range(400)]
    here.publish("", "a", *sent)
    with there.channel() as channel:
        channel.basic_qos(prefetch_count=1)
        messages = channel.consume("b", inactivity_timeout=0)
        next(messages)
        here.shovel("s", src_queue="a", dest_uri=there.uri(), dest_queue="b")
        texts = []
        for method, _, body in messages:
            if method:
                texts.append(body.decode())
                channel.basic_ack(method.delivery_tag)
            if len(texts) == len(sent):
                break
    assert texts == sent
