"""`ferrymq serve`: its options, its messages, and how it stops."""

import os
import signal
import socket

import pytest
from amqp_clients import AMQP_PORT, Client, Wire, bodies, connect, refusal
from broker import BINARY, Broker
from mqtt_clients import MQTT_PORT, WEB_MQTT_PORT, Kind, Mqtt
from ports import free_offset
from stomp_clients import HOST, OFFSET, STOMP_PORT, WEB_STOMP_PORT, TcpLink


def test_the_table_says_what_listens_where(broker):
    assert broker.banner.splitlines()[2:-1] == [
        f"  AMQP 0-9-1  {HOST}:{AMQP_PORT}",
        f"  MQTT        {HOST}:{MQTT_PORT}",
        f"  STOMP       {HOST}:{STOMP_PORT}",
        f"  Web MQTT    ws://{HOST}:{WEB_MQTT_PORT}/ws",
        f"  Web STOMP   ws://{HOST}:{WEB_STOMP_PORT}/ws",
        f"  JMS         {HOST}:{7676 + OFFSET}",
        f"  Web JMS     ws://{HOST}:{7670 + OFFSET}/wsjms",
        f"  UMS         http://{HOST}:{8888 + OFFSET}/ums",
        f"  Management  http://{HOST}:{15672 + OFFSET}",
        f"  Prometheus  http://{HOST}:{15692 + OFFSET}/metrics",
    ]


def test_data_goes_under_the_home_folder_by_default(idle_broker, tmp_path):
    command = [BINARY, "serve", "--bind", HOST, "--port-offset", str(OFFSET)]
    idle_broker.start(command=command, env={"HOME": str(tmp_path)})
    data = tmp_path / ".local/share/ferrymq"
    assert str(data) in idle_broker.banner
    assert "checkpoint" in os.listdir(data)


def test_the_offset_moves_configured_ports_and_bind_spares_named_addresses(idle_broker):
    idle_broker.start(
        "listeners.tcp = none\n"
        "mqtt.listeners.tcp.1 = 5672\n"
        "mqtt.listeners.tcp.2 = 127.0.0.2:1883\n"
    )
    assert "AMQP" not in idle_broker.banner
    assert f"MQTT        127.0.0.2:{MQTT_PORT}" in idle_broker.banner
    client = Mqtt(TcpLink(AMQP_PORT))
    assert client.connect().reason == 0
    client.close()


def test_a_port_in_use_says_what_to_change(idle_broker):
    with socket.create_server((HOST, STOMP_PORT)):
        line = idle_broker.complaint()
    assert f"port {STOMP_PORT} for STOMP is in use" in line
    assert "--port-offset" in line


def test_a_locked_data_folder_says_what_to_change(broker):
    line = broker.complaint(offset=free_offset())
    assert f"{broker.data} is in use" in line
    assert "--data-dir" in line


def test_an_offset_past_the_last_port_is_refused(idle_broker):
    assert "use at most 3922" in idle_broker.complaint(offset=4000)


def test_a_bad_setting_gives_file_and_line(tmp_path):
    line = Broker(tmp_path).complaint("\nmqtt.prefetch = many\n")
    assert f"{tmp_path}/rabbitmq.conf:2: mqtt.prefetch must be a whole number" in line


def test_the_default_user_is_made_only_on_the_first_start(idle_broker):
    idle_broker.start("default_user = ops\ndefault_pass = 's3#t'\n").stop()
    idle_broker.start()
    connect("ops", "s3#t").close()
    assert "403" in refusal()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_tells_every_client(broker, stomp, mqtt, number):
    stomps, mqtts = [stomp(), stomp(web=True)], [mqtt(), mqtt(web=True)]
    with Wire() as wire:
        wire.open()
        broker.signal(number)
        assert wire.connection_close().reply_code == 320
    for client in stomps:
        assert ["shutting down" in it.text for it in client.until_closed()] == [True]
        client.close()
    for client in mqtts:
        last = [(it.kind, it.reason) for it in client.until_closed()]
        assert last == [(Kind.DISCONNECT, 0x8B)]
        client.close()
    assert broker.wait() == 0


def test_stopping_syncs_what_nobody_asked_to_have_confirmed(broker):
    with Wire() as wire:
        Client().ch.queue_declare("q", durable=True)
        wire.open().publish("q", b"kept", properties=b"\x10\x00\x02")
        assert Client().get("q", auto_ack=False).body == b"kept"
        broker.restart("stop")
    with Client() as client:
        assert bodies(client.drain("q")) == ["kept"]
