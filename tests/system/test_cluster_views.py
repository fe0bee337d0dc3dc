"""The API, the console and the command line show the whole cluster, from any node."""

import socket

import pytest
import requests
from amqp_clients import QUORUM, await_close, connection_error, unique
from cluster import SHARDS, Cluster
from commands import Commands
from console_pages import card, log_in
from live import Live
from login_service import LoginService
from playwright.sync_api import expect
from provider import Signer, public_pem
from stomp_clients import HOST, WAIT

SIGNER = Signer()


@pytest.fixture(scope="module")
def service():
    with LoginService() as service:
        yield service


@pytest.fixture(scope="module")
def shared(tmp_path_factory, service):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "key.pem").write_bytes(public_pem(SIGNER.key))
    settings = {
        "auth_backends.1": "internal",
        "auth_backends.2": "oauth2",
        "auth_backends.3": "http",
        **dict(line.split(" = ") for line in service.settings.splitlines()),
        "auth_oauth2.resource_server_id": "rabbitmq",
        "auth_oauth2.signing_keys.one": folder / "key.pem",
    }
    with Cluster(folder, settings) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(shared):
    with shared.lent():
        yield shared


@pytest.fixture
def nodes(cluster):
    return cluster.nodes


@pytest.fixture
def vhost(nodes):
    return nodes[0].api().vhost()


def column(rows, name):
    return [row[name] for row in rows]


def labelled(node, label, **options):
    return node.amqp(client_properties={"connection_name": label}, **options)


def web(node, path, port=15672):
    return f"http://{HOST}:{port + node.offset}{path}"


def await_shards(node):
    """Returns /api/cluster once every node runs, and every shard has an owner."""

    def settled():
        it = api.get("cluster")
        return all(it["shards"]) and all(column(it["nodes"], "running")) and it

    api = node.api()
    return node.wait_until(settled, "sees an owner of every shard")


def test_every_node_lists_all_nodes_and_shards(nodes):
    names = sorted(node.name for node in nodes)
    for node in nodes:
        api, seen = node.api(), await_shards(node)
        assert (seen["node"], seen["quorum"]) == (node.name, True)
        assert column(seen["nodes"], "name") == names
        assert sum(column(seen["nodes"], "shards")) == len(seen["shards"]) == SHARDS
        pids = {it["name"]: int(it["os_pid"]) for it in api.get("nodes")}
        assert pids == {it.name: it.pid for it in nodes}
        assert api.get("nodes", nodes[0].name)["os_pid"] == str(nodes[0].pid)
        assert api.status("GET", "nodes", "nobody") == 404
        assert sorted(set(column(api.get("overview")["listeners"], "node"))) == names


def test_a_queue_has_its_figures_and_consumers_on_every_node(nodes, vhost):
    owner, reader = nodes[0].amqp(vhost=vhost), nodes[1].amqp(vhost=vhost)
    classic, quorum = owner.queue(), owner.queue(QUORUM)
    private = owner.queue(exclusive=True)
    owner.send(classic, "a", "b", "c")
    owner.send(quorum, "a")
    reader.consume(classic, prefetch=1).wait(1)
    for api in (node.api() for node in nodes):
        queue = api.get("queues", vhost, classic)
        assert (queue["node"], queue["shard"]) == (nodes[0].name, None)
        assert (queue["messages_ready"], queue["messages_unacknowledged"]) == (2, 1)
        (consumer,) = queue["consumer_details"]
        assert consumer["channel_details"]["node"] == nodes[1].name
        assert api.get("consumers", vhost) == [consumer]
        queue = api.get("queues", vhost, quorum)
        assert queue["node"] == api.get("cluster")["shards"][queue["shard"]]
        assert "name" in api.get("queues", vhost, private)["owner_pid_details"]
        deepest = api.get("queues", vhost, sort="messages", sort_reverse="true")
        assert column(deepest, "name") == [classic, quorum, private]
        assert set(column(deepest, "state")) == {"running"}
        paged = [api.get("queues", vhost, page=it, page_size=1) for it in (1, 2, 3)]
        depths = {it["items"][0]["name"]: it["items"][0]["messages"] for it in paged}
        assert depths == {classic: 3, quorum: 1, private: 0}


def test_totals_count_each_message_once(nodes, vhost):
    user = nodes[0].api().user("management")
    nodes[0].api().grant(vhost, user)
    clients = [it.amqp(vhost=vhost, user=user, password="secret") for it in nodes]
    queue = clients[0].bound("amq.fanout")
    for client in clients:
        client.publish("amq.fanout", "")
    clients[1].get(queue)
    # The queue's node hears that the message is settled only after the client has it.
    nodes[0].api().poll("queues", vhost, queue, until=lambda it: it["messages"] == 2)
    for node in nodes:
        api = node.api(user, "secret")
        overview, totals = api.get("overview"), api.get("vhosts", vhost)
        for stats in (overview["message_stats"], totals["message_stats"]):
            assert (stats["publish"], stats["deliver_get"]) == (3, 1)
        assert overview["queue_totals"]["messages"] == totals["messages"] == 2
        objects = overview["object_totals"]
        assert [objects[it] for it in ("connections", "channels", "queues")] == [
            3,
            3,
            1,
        ]
        stats = api.get("exchanges", vhost, "amq.fanout")["message_stats"]
        assert (stats["publish_in"], stats["publish_out"]) == (3, 3)


@pytest.mark.parametrize("sort", ["user_provided_name", "user", None])
@pytest.mark.parametrize("reverse", ["false", "true"])
def test_pages_from_different_nodes_make_one_list(nodes, vhost, sort, reverse):
    for number in range(7):
        labelled(nodes[number % 3], f"c{number}", vhost=vhost)
    path = ("vhosts", vhost, "connections")
    query = {"sort": sort, "sort_reverse": reverse, "columns": "user_provided_name"}
    whole = nodes[0].api().get(*path, **query)
    labels = column(whole, "user_provided_name")
    assert sorted(labels) == [f"c{number}" for number in range(7)]
    if sort == "user_provided_name":
        assert labels == sorted(labels, reverse=reverse == "true")
    pages = [
        nodes[page % 3].api().get(*path, page=page, page_size=2, **query)
        for page in range(1, 5)
    ]
    assert [item for page in pages for item in page["items"]] == whole
    found = nodes[0].api().get(*path, page=1, search="c5")
    assert (found["filtered_count"], found["total_count"]) == (1, 7)
    assert column(found["items"], "node") == [nodes[2].name]


def test_a_connection_is_shown_and_closed_from_another_node(nodes, vhost):
    client, api = nodes[1].amqp(vhost=vhost), nodes[0].api()
    (name,) = column(api.get("vhosts", vhost, "connections"), "name")
    assert api.get("connections", name)["node"] == nodes[1].name
    (channel,) = api.get("connections", name, "channels")
    assert api.get("channels", channel["name"])["confirm"]
    elsewhere = {"node": nodes[0].name}
    assert api.status("DELETE", "connections", name, params=elsewhere) == 404
    api.ok("DELETE", "connections", name, headers={"X-Reason": "maintenance"})
    with connection_error(320, "maintenance"):
        await_close(client.ch)
    assert api.status("DELETE", "connections", "nobody") == 404


def test_a_user_has_the_same_rights_on_the_other_nodes(nodes, vhost):
    admin = nodes[0].api()
    user, watcher = admin.user("management"), admin.user("monitoring")
    admin.grant(vhost, user)
    nodes[1].amqp(vhost=vhost)
    (foreign,) = column(admin.get("vhosts", vhost, "connections"), "name")
    own = [it.amqp(vhost=vhost, user=user, password="secret") for it in nodes]
    api = nodes[0].api(user, "secret")
    assert column(api.get("connections"), "user") == [user] * 3
    assert api.status("GET", "connections", foreign) == 404
    assert (
        nodes[0].api(watcher, "secret").status("DELETE", "connections", foreign) == 401
    )
    api.delete("connections", "username", user)
    for client in own:
        with connection_error(320):
            await_close(client.ch)


def test_a_token_has_the_same_rights_on_the_other_nodes(nodes, vhost):
    token = SIGNER.token(f"read:{vhost}/* tag:management")
    nodes[1].amqp(vhost=vhost, user="", password=token)
    nodes[1].amqp(vhost=vhost)
    guest = nodes[1].amqp()
    guest.consume(guest.queue(exclusive=True))
    api = nodes[0].api("ann", token)
    assert column(api.get("connections"), "user") == ["ann"]
    assert api.get("consumers") == []


def test_a_back_ends_user_has_the_same_rights_on_the_other_nodes(nodes, vhost):
    hidden = nodes[0].api().own("vhosts", unique("secret"))
    nodes[0].api().put("vhosts", hidden)
    for client in (
        nodes[1].amqp(vhost=vhost, user="ann", password="secret"),
        nodes[1].amqp(vhost=hidden),
    ):
        client.consume(client.queue(QUORUM))
    api = nodes[0].api("ann", "secret")
    assert column(api.get("connections"), "user") == ["ann"]
    assert [it["queue"]["vhost"] for it in api.get("consumers")] == [vhost]


def test_an_mqtt_session_is_shown_and_ended_from_any_node(nodes):
    ids = [unique("s") for _ in nodes]
    clients = [nodes[0].lasting(it) for it in ids]
    user = nodes[0].api().user("management")
    nodes[0].api().grant("/", user, configure="")
    for node, client_id, client in zip(nodes, ids, clients):
        api, path = node.api(), ("mqtt", "sessions", "/", client_id)
        client.subscribe("a/#", 1)
        assert column(api.get(*path[:2]), "client_id").count(client_id) == 1
        session = api.get(*path)
        assert session["connected"]
        assert column(session["subscriptions"], "filter") == ["a/#"]
        assert node.api(user, "secret").status("DELETE", *path) == 401
        api.delete(*path)
        client.until_closed()
        assert api.status("GET", *path) == 404


def test_a_session_counts_messages_that_wait_on_another_node(nodes):
    ids, topic = [unique("s") for _ in range(6)], unique("t")
    for client_id in ids:
        client = nodes[0].lasting(client_id)
        client.subscribe(topic, 1)
        client.disconnect()
        nodes[0].api().poll(
            "mqtt", "sessions", "/", client_id, until=lambda it: not it["connected"]
        )
    nodes[1].mqtt().publish(topic, b"m", qos=1)
    for sort in ("name", "messages_ready"):
        listed = nodes[2].api().get("mqtt", "sessions", sort=sort, page=1)["items"]
        assert [it["messages_ready"] for it in listed if it["client_id"] in ids] == [
            1
        ] * 6


def test_metrics_name_only_the_queues_of_their_node(nodes, vhost):
    queue = nodes[1].amqp(vhost=vhost).queue()
    pages = [it.api().http.get(web(it, "/metrics/per-object", 15692)) for it in nodes]
    assert [queue in it.text for it in pages] == [False, True, False]


def test_a_console_login_and_logout_hold_on_every_node(nodes):
    with requests.Session() as browser:
        browser.trust_env = False
        # As through a balancer, which has one address for all.
        browser.headers["Host"] = "mq.localhost"
        form = {"username": "guest", "password": "guest"}
        login = browser.post(web(nodes[0], "/session"), form, timeout=WAIT)
        browser.headers["Cookie"] = login.headers["Set-Cookie"].split(";")[0]
        browser.headers["X-CSRF-Token"] = login.json()["token"]

        def statuses():
            return [browser.get(web(it, "/api/whoami")).status_code for it in nodes]

        assert statuses() == [200] * 3
        assert browser.delete(web(nodes[1], "/session")).ok
        assert statuses() == [401] * 3


def test_the_command_line_shows_the_cluster(nodes, tmp_path):
    await_shards(nodes[1])
    ferrymq, names = Commands(nodes[1].data), sorted(node.name for node in nodes)
    lines = ferrymq("cluster", "status").splitlines()
    assert {f"This node: {nodes[1].name}", "Quorum: yes"} <= set(lines)
    assert [line.split()[:2] for line in lines[-3:]] == [[it, "true"] for it in names]
    assert sum(int(line.split()[2]) for line in lines[-3:]) == SHARDS
    assert len(ferrymq.json("cluster", "status")["shards"]) == SHARDS
    rabbitmqctl = ferrymq.link(tmp_path, "rabbitmqctl")
    assert rabbitmqctl.json("cluster_status")["running_nodes"] == names
    for node in nodes:
        status = Commands(node.data).json("status")
        assert status["pid"] == node.pid
        assert column(status["listeners"], "protocol").count("amqp") == 1


def test_a_single_broker_says_that_it_is_in_no_cluster(broker):
    ferrymq = Commands(broker.data)
    assert "is not in a cluster" in ferrymq("cluster", "status")
    status = ferrymq.json("cluster", "status")
    assert (status["clustered"], status["shards"]) == (False, [])


def test_an_alarm_of_one_node_fails_the_check_of_all(nodes):
    api, full = nodes[0].api(), nodes[2]
    full.settings["disk_free_limit.absolute"] = "1000000GB"
    full.restart("stop")
    del full.settings["disk_free_limit.absolute"]
    failure = api.request("GET", "health", "checks", "alarms")
    assert failure.status_code == 503
    assert full.name in failure.json()["reason"]
    assert api.status("GET", "health", "checks", "local-alarms") == 200
    full.stop()


def test_a_frozen_node_is_left_out(nodes, vhost):
    clients, api = [it.amqp(vhost=vhost) for it in nodes], nodes[0].api()
    queue = clients[2].queue()
    nodes[2].freeze()
    listed = api.get("vhosts", vhost, "connections")
    assert set(column(listed, "node")) == {nodes[0].name, nodes[1].name}
    assert api.get("queues", vhost, columns="name,state") == [
        {"name": queue, "state": "down"}
    ]


def test_nothing_acts_on_what_a_frozen_node_has_not_said(nodes, vhost):
    queue, api = nodes[2].amqp(vhost=vhost).queue(), nodes[0].api()
    nodes[2].freeze()
    refusal = Commands(nodes[0].data).fails("close_all_user_connections", "guest", "-")
    assert f"{nodes[2].name} does not answer" in refusal
    replay = api.request("POST", "queues", vhost, queue, "replay", json={})
    assert replay.status_code == 503


def test_a_publish_is_not_answered_before_its_queue_has_stored_it(nodes, vhost):
    queue, api = nodes[2].amqp(vhost=vhost).queue(), nodes[0].api()
    message = {"routing_key": queue, "payload": "m", "properties": {"delivery_mode": 2}}
    url = web(nodes[0], f"/api/exchanges/{vhost}/amq.default/publish")
    assert api.http.post(url, json=message).json() == {"routed": True}
    nodes[2].freeze()
    assert api.http.post(url, json=message).status_code == 503
    # It has been expelled, and would start over in the middle of the next test.
    nodes[2].kill()


def test_a_node_is_forgotten_once_it_has_stopped_and_has_no_queues(nodes, vhost):
    ferrymq, name = Commands(nodes[0].data), nodes[2].name
    nodes[2].amqp(vhost=vhost).queue()
    assert "is running" in ferrymq.fails("forget_cluster_node", name)
    nodes[2].stop()
    assert "delete its queues first" in ferrymq.fails("forget_cluster_node", name)
    for queue in nodes[0].api().get("queues"):
        if queue["node"] == name and queue["type"] == "classic":
            ferrymq("delete_queue", "-p", queue["vhost"], queue["name"])
    ferrymq("forget_cluster_node", name)
    assert name not in column(nodes[1].api().get("cluster")["nodes"], "name")
    assert "has no node" in ferrymq.fails("forget_cluster_node", name)
    nodes[2].start().amqp().queue()
    assert name in column(nodes[1].api().get("cluster")["nodes"], "name")


def test_findings_and_histories_are_those_of_all_nodes(nodes, vhost, page):
    api, far = nodes[0].api(), nodes[2].amqp(vhost=vhost)
    queue = far.queue({"x-dead-letter-exchange": "gone"})
    far.send(queue, "a", "b")
    far.publish("amq.direct", "astray")
    findings = api.poll("findings", vhost, until=lambda it: len(it) >= 2)
    assert [(it["kind"], it["node"]) for it in findings[:2]] == [
        ("dead_letter_route", nodes[2].name),
        ("unroutable", nodes[2].name),
    ]
    assert column(api.get("client-events", vhost=vhost), "node") == [nodes[2].name]

    def is_sampled(history):
        return [*history["samples"].values()][-1]["messages_ready"] == 2

    api.poll("history", "queues", vhost, queue, until=is_sampled)
    page.goto(web(nodes[1], f"/#/queues/{vhost}/{queue}"))
    log_in(page)
    expect(card(page, "Findings")).to_contain_text("there is no exchange “gone”")


def test_live_learns_that_another_nodes_queue_has_refused(nodes, vhost):
    full = {"x-max-length": 1, "x-overflow": "reject-publish"}
    queue, api = nodes[2].amqp(vhost=vhost).queue(full), nodes[0].api()
    with Live(api, vhost) as live:
        for _ in range(2):
            message = {"routing_key": queue, "payload": "m"}
            api.request(
                "POST", "exchanges", vhost, "amq.default", "publish", json=message
            )
        assert [live.item()["refused"] for _ in range(2)] == [False, True]


def test_the_console_shows_nodes_and_what_is_on_them(nodes, vhost, page):
    def row(scope, text):
        return scope.get_by_role("row").filter(has_text=text)

    queue = labelled(nodes[2], "far away", vhost=vhost).queue()
    page.goto(web(nodes[0], "/"))
    log_in(page)
    page.get_by_role("link", name="Connections", exact=True).click()
    expect(row(page, "far away")).to_contain_text(nodes[2].name)
    page.get_by_role("link", name="Cluster", exact=True).click()
    table = page.get_by_role("region", name="Nodes")
    for node in nodes:
        expect(row(table, node.name)).to_contain_text("running")
    shards = page.get_by_role("region", name="Shards")
    expect(shards.locator("code")).to_have_count(SHARDS)

    nodes[2].kill()
    expect(row(table, nodes[2].name)).to_contain_text("down")
    expect(row(shards, nodes[2].name)).to_have_count(0)
    page.goto(web(nodes[0], f"/#/queues?vhost={vhost}"))
    expect(row(page, queue)).to_contain_text(nodes[2].name)
    expect(row(page, queue)).to_contain_text("down")
    page.get_by_role("link", name="Overview", exact=True).click()
    expect(page.get_by_role("heading", name="Overview")).to_contain_text("Degraded")


def test_health_checks_fail_without_a_quorum(cluster):
    node = cluster.nodes[0]
    api = node.api()
    for server in cluster.servers[1:]:
        server.kill()
    login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q="
    waiting = [socket.create_connection((HOST, 15672 + node.offset)) for _ in range(20)]
    for number, change in enumerate(waiting):
        change.sendall(f"PUT /api/vhosts/{number} HTTP/1.1\r\n{login}\r\n\r\n".encode())
    node.wait_until(lambda: not api.get("cluster")["quorum"], "misses the quorum")
    for path in (("health", "checks", "is-in-service"), ("aliveness-test", "/")):
        response = api.request("GET", *path)
        assert response.status_code == 503
        assert "no quorum" in response.json()["reason"]
    ferrymq = Commands(node.data)
    assert "no quorum" in ferrymq.fails("health")
    assert "Quorum: no" in ferrymq("cluster", "status")
    for change in waiting:
        change.close()
    ferrymq("stop")
