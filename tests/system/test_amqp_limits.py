"""AMQP where FerryMQ differs from RabbitMQ on purpose."""

import pytest
from amqp_clients import (
    BODY,
    METHOD,
    Client,
    Inbox,
    Wire,
    channel_error,
    frame,
    header_frame,
    method_frame,
    publish_frames,
    sized,
    table,
)
from pika.spec import Basic, Connection


@pytest.fixture
def fresh(broker):
    with Wire() as wire:
        yield wire


def test_the_smallest_frame_max_of_the_specification_is_accepted(fresh):
    body = bytes(range(256)) * 40
    queue = fresh.open(frame_max=4096).queue()
    Client().send(queue, body)
    fresh.call(Basic.Get(queue=queue, no_ack=True))
    _, parts = fresh.content()
    assert (b"".join(parts), max(map(len, parts))) == (body, 4096 - 8)


def test_a_smaller_one_is_refused_with_the_cause(fresh):
    fresh.login()
    close = fresh.call(Connection.TuneOk(10, 4095, 0), 0)
    assert close.reply_code == 530
    assert "frame_max = 4095 must be from 4096" in close.reply_text


def nested(depth):
    inner = table({})
    for _ in range(depth):
        inner = table({b"t": b"F" + inner})
    return b"\x20\x00" + inner


VIOLATIONS = {
    "unknown method": (503, frame(METHOD, 1, b"\x00\x3c\x00\xff")),
    "unknown field type": (
        502,
        b"".join(publish_frames(1, "k", b"", b"\x20\x00" + sized(b"\x01aU"))),
    ),
    "tables nested too deep": (502, b"".join(publish_frames(1, "k", b"", nested(64)))),
    "body longer than announced": (
        501,
        method_frame(1, Basic.Publish()) + header_frame(1, 1) + frame(BODY, 1, b"ab"),
    ),
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_what_rabbitmq_drops_in_silence_gets_an_answer(fresh, name):
    code, data = VIOLATIONS[name]
    fresh.open().send(data)
    assert fresh.connection_close().reply_code == code


def test_consumers_take_turns_in_a_channels_prefetch(broker):
    with Client() as c:
        busy, quiet, channel = c.queue(), c.queue(), c.channel()
        c.send(busy, *"abcdef")
        c.send(quiet, "q")
        channel.basic_qos(prefetch_count=1, global_qos=True)
        first, second = Inbox(channel, busy).wait(1), Inbox(channel, quiet)
        first.ack(0)
        assert second.wait(1)[0].body == b"q"


def test_the_largest_headers_still_fit_a_frame_once_dead_lettered(fresh):
    with Client() as c:
        dlx = c.exchange("fanout")
        queue, graveyard = c.queue({"x-dead-letter-exchange": dlx}), c.bound(dlx)
        c.send(queue, "m", headers={"CC": ["k" * 255] * 480})
        c.reject(queue)
        c.wait_depth(graveyard, 1)
        fresh.open().call(Basic.Get(queue=graveyard, no_ack=True))
        assert 122 << 10 < len(fresh.content()[0]) < 131072 - 20
        with channel_error(406, "properties and headers may have"):
            c.send(queue, "m", headers={"CC": ["k" * 255] * 481})


def test_the_handshake_names_the_rabbitmq_that_it_stands_in_for(broker, api):
    with Wire() as wire:
        given = wire.start().server_properties
    overview = api.get("overview")
    assert (given["product"], given["version"]) == (
        "RabbitMQ",
        overview["rabbitmq_version"],
    )
    assert (given["product_name"], given["product_version"]) == (
        "FerryMQ",
        overview["product_version"],
    )
