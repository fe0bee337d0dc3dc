"""Where only one reading of what a client sends makes sense, the broker takes it, and no other."""

import socket

import pytest
from mqtt_clients import V5, V31, V311, Kind, connect_packet, u8


def vhosts_of_connections(api):
    return [(it["vhost"], it["user"]) for it in api.poll("connections")]


@pytest.mark.parametrize(
    ("name", "vhost", "user"),
    [
        ("02:00:5e", "/", "02:00:5e"),
        ("plant:02:00:5e", "plant", "02:00:5e"),
        ("plant:a:ann", "plant:a", "ann"),
    ],
)
def test_colons_in_an_mqtt_user_name(broker, api, mqtt, name, vhost, user):
    api.put("vhosts", "plant")
    api.put("vhosts", vhost)
    api.put("users", user, password="secret", tags="")
    api.grant(vhost, user)
    mqtt(username=name, password="secret")
    assert vhosts_of_connections(api) == [(vhost, user)]


def test_a_mistyped_virtual_host_is_refused(broker, mqtt):
    assert mqtt.raw(V311).connect(username="plnat:guest", password="guest").reason == 4


def test_a_blank_login_is_anonymous_where_that_is_allowed(idle_broker, mqtt, stomp):
    idle_broker.start("mqtt.allow_anonymous = false")
    assert stomp.raw().login(login="", passcode="").command == "CONNECTED"
    assert mqtt.raw(V311).connect(username="", password="").reason == 4


@pytest.mark.parametrize(
    "host", ["", "LOCALHOST:61613", "192.0.2.7", "[::1]", f"{socket.gethostname()}.lan"]
)
def test_a_name_of_the_machine_is_the_default_virtual_host(broker, api, stomp, host):
    assert stomp.raw().login(host=host).command == "CONNECTED"
    assert vhosts_of_connections(api) == [("/", "guest")]


def test_a_virtual_host_may_have_the_name_of_the_machine(broker, api, stomp):
    api.put("vhosts", "localhost")
    api.grant("localhost", "guest")
    assert stomp.raw().login(host="localhost").command == "CONNECTED"
    assert vhosts_of_connections(api) == [("localhost", "guest")]


def test_only_mqtt_31_leaves_the_flags_of_packets_open(broker, mqtt):
    old = mqtt(V31)
    old.write(b"\xc2\0")
    old.expect(Kind.PINGRESP)
    new = mqtt.raw(V5)
    new.write(u8(0x12) + connect_packet("c", V5)[1:])
    assert new.expect(Kind.CONNACK).reason == 0x81


@pytest.mark.parametrize(("setting", "status"), [("", 101), ("/private", 404)])
def test_a_chosen_websocket_path_is_the_only_one(idle_broker, mqtt, setting, status):
    idle_broker.start(setting and f"web_mqtt.ws_path = {setting}")
    assert [mqtt.web(path=it).link.status for it in ("/", "/mqtt")] == [status] * 2
