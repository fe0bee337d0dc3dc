"""Explaining a route through /api/explain."""

import pytest
from api_client import Api


def explain(api, **question):
    return api.post("explain", "/", **question).json()


def reached(answer):
    return {queue["name"] for queue in answer["queues"]}


def verdicts(hop):
    return [(it["routing_key"], it["verdict"]) for it in hop["bindings"]]


def test_it_names_the_queues_that_a_message_then_reaches(broker, api, amqp):
    spare = amqp.exchange("fanout")
    first = amqp.exchange("topic", arguments={"alternate-exchange": spare})
    shards = amqp.exchange("x-consistent-hash")
    amqp.channel.exchange_bind(shards, first, "order.#")
    amqp.channel.exchange_bind("amq.headers", first, "*.eu")
    amqp.channel.exchange_bind(first, "amq.headers")
    queues = [amqp.queue("1", shards) for _ in range(3)]
    queues += [amqp.queue("", spare), amqp.queue("order.us", first), amqp.queue()]
    amqp.channel.queue_bind(queues[-1], "amq.headers", arguments={"size": 2})
    outcomes = set()
    for key in ("order.eu", "order.us", "order", "order.a.b", "refund.eu", "astray"):
        for headers in ({}, {"size": 2}, {"BCC": ["order.us"]}):
            properties = {"headers": headers}
            answer = explain(
                api, exchange=first, routing_key=key, properties=properties
            )
            assert not any(map(amqp.depth, queues))
            amqp.publish(key, b"", first, headers=headers)
            purge = amqp.channel.queue_purge
            actual = {it for it in queues if purge(it).method.message_count}
            assert reached(answer) == actual, (key, headers)
            outcomes.add(frozenset(actual))
    assert len(outcomes) >= 6


def test_it_tells_why_each_binding_is_passed_over(broker, api, amqp):
    queue = amqp.queue()
    for number in range(8):
        amqp.channel.queue_bind(queue, "amq.topic", f"other.{number}")
    amqp.channel.queue_bind(queue, "amq.topic", "order.craeted")
    amqp.channel.queue_bind(queue, "amq.topic", "#", {"x-selector": "total > 100"})
    answer = explain(api, exchange="amq.topic", routing_key="order.created")
    (hop,) = answer["hops"]
    assert verdicts(hop)[:2] == [("#", "deselected"), ("order.craeted", "unmatched")]
    assert (len(hop["bindings"]), hop["binding_count"]) == (6, 10)
    assert answer["queue_count"] == 0


def reasons(answer):
    return [it["reason"] for hop in answer["hops"] for it in hop["bindings"]]


def test_a_header_of_another_type_or_spelling_is_named(broker, api, amqp):
    queue = amqp.queue()
    for arguments in ({"colour": "red"}, {"size": 2}, {"Shape": "round"}):
        amqp.channel.queue_bind(queue, "amq.headers", arguments=arguments)
    for selector in ("size = 2", "count = '3'", "size = '5'"):
        amqp.channel.queue_bind(queue, "amq.fanout", "", {"x-selector": selector})
    properties = {"headers": {"size": "2", "shape": "round", "count": 3}}
    *near, far = reasons(explain(api, exchange="amq.headers", properties=properties))
    assert set(near) == {
        "wants the number 2 in “size”, not the text “2”",
        "wants the header “Shape”, not “shape”",
    }
    assert far == "wants the header “colour”"
    assert set(reasons(explain(api, exchange="amq.fanout", properties=properties))) == {
        "has a selector that wants the number 2 in “size”, not the text “2”",
        "has a selector that wants the text “3” in “count”, not the number 3",
        "has a selector that says no",
    }


def test_the_way_to_an_expected_queue_goes_through_exchanges(broker, api, amqp):
    inner = amqp.exchange("direct")
    amqp.channel.exchange_bind(inner, "amq.topic", "orders.*")
    wanted, other = amqp.queue("orders.new", inner), amqp.queue("order.#")
    answer = explain(api, topic="order/new", queue=wanted)
    assert answer["expected"] == {"exists": True, "is_reached": False}
    assert (reasons(answer), reached(answer)) == (
        ["wants “orders”, not “order”"],
        {other},
    )
    assert explain(api, topic="orders/new", queue=wanted)["expected"]["is_reached"]
    assert not explain(api, topic="a", queue="gone")["expected"]["exists"]


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_full_queue_is_said_to_refuse_or_to_drop(broker, api, amqp, limit):
    arguments = {
        "refuses": {limit: 1, "x-overflow": "reject-publish"},
        "drops_oldest": {limit: 1},
        None: {limit: 2},
    }
    queues = {amqp.queue("a", arguments=it): name for name, it in arguments.items()}
    assert {it["overflow"] for it in explain(api, topic="a")["queues"]} == {None}
    amqp.publish("a", b"m")
    answer = explain(api, topic="a")
    assert {it["name"]: it["overflow"] for it in answer["queues"]} == queues


def test_dead_ends(broker, api, amqp):
    astray = amqp.exchange("direct", arguments={"alternate-exchange": "gone"})
    (hop,) = explain(api, exchange=astray)["hops"]
    assert hop["alternate"] == "gone"
    assert explain(api, exchange="gone")["hops"] == []
    later = amqp.exchange("x-delayed-message", arguments={"x-delayed-type": "topic"})
    properties = {"headers": {"x-delay": 5000}}
    (hop,) = explain(api, exchange=later, properties=properties)["hops"]
    assert (hop["delay"], hop["type"]) == (5000, "topic")


def test_topics_and_destinations_map_as_their_protocols_do(
    idle_broker, api, amqp, mqtt
):
    idle_broker.start("stomp.default_topic_exchange = amq.direct\n")
    mqtt.subscriber("a/b")
    dotted, direct = amqp.queue("a.b"), amqp.queue("a.b", "amq.direct")
    assert explain(api, topic="a/b")["queue_count"] == 2
    # To an MQTT subscriber a dot is no separator.
    assert reached(explain(api, topic="a.b")) == {dotted}
    assert reached(explain(api, destination="/topic/a/b")) == {direct}
    assert reached(explain(api, destination=f"/amq/queue/{dotted}")) == {dotted}
    assert explain(api, destination="/queue/new")["declares_queue"]
    assert not explain(api, destination="/amq/queue/new")["declares_queue"]
    assert not amqp.exists("new")


def test_it_says_when_the_caller_could_not_publish(broker, api):
    name = api.user("management")
    client = Api(name, "secret")
    assert client.status("POST", "explain", "/", json={"topic": "a"}) == 401
    api.grant("/", name, write="")
    assert "write access" in explain(client, topic="a")["refusal"]
    assert explain(api, topic="a")["refusal"] is None


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ({}, "give one of"),
        ({"topic": "a", "exchange": "b"}, "give one of"),
        ({"topic": "a/#"}, "no + or #"),
        ({"destination": "/queue/"}, "not a valid queue destination"),
        ({"destination": "/temp-queue/a"}, "its own connection"),
        ({"exchange": "amq.topic", "routing_key": "k" * 256}, "255 bytes"),
    ],
)
def test_a_question_that_makes_no_sense(broker, api, question, reason):
    response = api.request("POST", "explain", "/", json=question)
    assert (response.status_code, reason in response.json()["reason"]) == (400, True)
