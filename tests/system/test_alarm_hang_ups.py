"""A client that goes while an alarm holds it back is noticed, and lets go of what it held."""

import contextlib
import socket
import struct
import subprocess

import pytest
from amqp_clients import Client, Wire, eventually, publish_frames
from commands import Commands
from jms_client import DESTINATION, PERSISTENT, QUEUE, Jms, Kind, Packet
from mqtt_clients import MqttClients
from networks import Machine
from pika.spec import Basic
from stomp_clients import OFFSET, StompClients
from stomp_clients import eventually as within

ALARM = "vm_memory_high_watermark.absolute = 1MB"
MIB = 1 << 20


def by_amqp(stack):
    wire = stack.enter_context(Wire()).open()
    wire.call(Basic.Get(queue="jobs"))
    wire.content()
    wire.publish("results", b"last")
    return wire.sock


def by_stomp(stack, web=False):
    client = stack.enter_context(StompClients())(web=web)
    client.subscribe("/queue/jobs", ack="client")
    client.message()
    client.transmit("SEND", {"destination": "/queue/results"}, "last")
    return (client.link.tcp if web else client.link).sock


def by_web_stomp(stack):
    return by_stomp(stack, web=True)


def by_jms(stack):
    client = stack.enter_context(Jms()).login().start()
    client.message(client.consume("jobs"))
    items, flags = {DESTINATION: b"results"}, PERSISTENT | QUEUE
    client.write(Packet(Kind.TEXT, body=b"last", items=items, flags=flags).encode())
    return client.socket


def by_mqtt(stack):
    device = stack.enter_context(MqttClients())()
    device.publish("results", "last")
    return device.link.sock


def hang_up(sock, how):
    if how == "reset":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(sock.detach())
    else:
        sock.shutdown(socket.SHUT_WR)


def blocked(api):
    return [it for it in api.get("connections") if it["state"] == "blocked"]


@pytest.fixture
def alarmed(idle_broker):
    """A broker whose alarm never ends, with one job waiting."""
    idle_broker.start()
    with Client() as client:
        client.ch.queue_declare("jobs", durable=True)
        client.ch.queue_declare("results", durable=True)
        client.ch.queue_bind("results", "amq.topic", "results")
        client.send("jobs", "job", delivery_mode=2)
    idle_broker.stop()
    return idle_broker.start(ALARM)


@pytest.mark.parametrize("how", ["close", "reset"])
@pytest.mark.parametrize("work", [by_amqp, by_stomp, by_web_stomp, by_jms])
def test_a_worker_that_dies_gives_back_its_job_and_loses_no_result(
    alarmed, api, work, how
):
    with contextlib.ExitStack() as stack:
        sock = work(stack)
        eventually(lambda: blocked(api))
        hang_up(sock, how)
        eventually(lambda: not api.get("connections"))
    with Client() as client:
        assert client.get("jobs").method.redelivered
        assert client.get("results").body == b"last"


@pytest.mark.parametrize("work", [by_amqp, by_stomp, by_web_stomp, by_jms, by_mqtt])
def test_a_close_that_is_stuck_behind_unsent_data_is_noticed(alarmed, api, work):
    with contextlib.ExitStack() as stack:
        sock = work(stack)
        eventually(lambda: blocked(api))
        sock.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                sock.send(bytes(MIB))
        socket.close(sock.detach())
        eventually(lambda: not api.get("connections"))


def test_a_device_that_publishes_and_leaves_is_heard(alarmed, api):
    with MqttClients() as mqtt, Client() as client:
        device = mqtt()
        device.publish("results", "last")
        eventually(lambda: blocked(api))
        device.close()
        assert client.get("results").body == b"last"


def test_a_client_that_stays_is_still_held_back(alarmed, api):
    with contextlib.ExitStack() as stack, Client() as client:
        by_amqp(stack)
        eventually(lambda: blocked(api))
        with Wire() as other:
            other.open().publish("results", b"other")
        assert client.get("results").body == b"other"
        assert (len(blocked(api)), client.depth("results")) == (1, 0)


def test_those_who_hang_up_cannot_bring_in_more_than_the_allowance(alarmed, api):
    body = bytes(50_000)
    fitting = 16 * MIB // len(b"".join(publish_frames(1, "results", body)))
    for _ in range(fitting + 10):
        with Wire() as wire:
            wire.open().publish("results", body)
    eventually(lambda: not api.get("connections"))
    with Client() as client:
        assert client.depth("results") == fitting
    eventually(lambda: "discarded messages (unread)" in alarmed.log)


@pytest.mark.slow
def test_a_client_whose_machine_vanishes_is_given_up(idle_broker):
    def states():
        listed = Commands(idle_broker.data).json("list_connections", "state")
        return [it["state"] for it in listed]

    with Machine() as machine:
        device = machine.neighbour("192.0.2.1", "192.0.2.2")
        command = idle_broker.command(f"{ALARM}\nloopback_users = none")
        command[command.index("--bind") + 1] = "192.0.2.1"
        idle_broker.start(command=machine.enter + command)
        nc = [*device.enter, "nc.openbsd", "192.0.2.1", str(61613 + OFFSET)]
        with subprocess.Popen(
            nc, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0
        ) as client:
            try:
                client.stdin.write(b"CONNECT\n\n\0SEND\ndestination:/queue/q\n\nm\0")
                eventually(lambda: states() == ["blocked"])
                device.unplug()
                within(lambda: not states(), "it is given up", seconds=60)
            finally:
                client.kill()
