"""Each connection has a name of its own, also where two share their addresses."""

import requests
from openmq_clients import UMS_URL, simple


def names(api):
    return [it["name"] for it in api.get("connections")]


def test_closing_one_of_the_sids_of_one_socket_leaves_the_others(broker, api):
    by_name = {}
    with requests.Session() as one_socket:
        one_socket.trust_env = False
        for _ in range(3):
            sid = one_socket.post(f"{UMS_URL}/simple?service=login").text
            (name,) = set(names(api)) - set(by_name)
            by_name[name] = sid
    first, second, third = by_name
    assert (second, third) == (f"{first} [1]", f"{first} [2]")
    assert api.get("connections", second)["name"] == second
    api.delete("connections", second)
    api.poll("connections", until=lambda it: len(it) == 2)
    works = [simple("send", sid=it, destination="q").ok for it in by_name.values()]
    assert works == [True, False, True]
    assert api.status("DELETE", "connections", second) == 404


def test_clients_that_proxies_know_by_one_address(idle_broker, api, stomp):
    idle_broker.start("stomp.proxy_protocol = true")
    clients = [stomp.raw(), stomp.raw()]
    for client in clients:
        client.write("PROXY TCP4 127.0.0.1 127.0.0.1 4000 5000\r\n")
        assert client.login().command == "CONNECTED"
    api.delete("connections", max(names(api)))
    assert clients[1].error()["message"] == "connection_forced"
    clients[0].send("/topic/t")
