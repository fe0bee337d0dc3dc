"""What has lately happened to a client, and the last hour of the figures."""

import pytest
from amqp_clients import Client
from api_client import Api
from console_pages import card, log_in, url
from playwright.sync_api import expect
from stomp_clients import eventually


def told(events):
    return [(it["kind"], it["reason"]) for it in events]


def test_a_client_has_its_connections_drops_and_refusals(broker, console, api, mqtt):
    def wait_for(count):
        return api.poll(
            "client-events", client_id="pump", until=lambda it: len(it) == count
        )

    assert mqtt.raw().connect("pump", password="old").reason != 0
    mqtt.lasting(client_id="pump").disconnect()
    wait_for(3)
    mqtt.lasting(client_id="pump").close()
    wait_for(5)
    mqtt.lasting(client_id="pump")
    mqtt.lasting(client_id="pump")
    mqtt(client_id="other")
    events = wait_for(8)
    assert told(events)[0] == ("refused", "the user name or password is wrong")
    assert [it for it in told(events)[1:] if it[0] != "connected"] == [
        ("closed", "the client has closed it"),
        ("dropped", "the connection was lost, or the client left without a word"),
        ("dropped", "another connection has taken over"),
    ]
    console.goto(url("sessions", "/", "pump"))
    rows = card(console, "History").locator("tbody tr")
    expect(rows).to_have_count(8)
    expect(rows.last).to_contain_text("password is wrong")
    card(console, "Details").get_by_role("link").first.click()
    expect(console.get_by_text("Connection to virtual host")).to_be_visible()
    expect(rows).to_have_count(8)
    console.goto(url("connections", query="?events-q=wrong"))
    expect(rows).to_contain_text(["pump"])


def test_a_history_is_bounded_and_its_user_sees_it(broker, api):
    name = api.user("management")
    api.grant("/", name)
    for _ in range(25):
        with Client(user=name, password="secret"):
            pass
    own = Api(name, "secret")
    events = own.poll("client-events", until=lambda it: it[-1]["kind"] == "closed")
    assert (len(events), {it["user"] for it in events}) == (40, {name})
    assert api.status("GET", "client-events", params={"peer_host": "x"}) == 400


def test_a_new_account_has_nothing_of_a_deleted_namesake(broker, api):
    name = api.user("management")
    api.grant("/", name)
    own = Api(name, "secret")
    with Client(user=name, password="secret") as client:
        client.publish("amq.direct", "private.key")
    own.poll("client-events", until=lambda it: it[-1]["kind"] == "closed")
    api.put("users", name, password="secret", tags="management,policymaker")
    assert (len(own.get("client-events")), len(own.get("findings"))) == (2, 1)

    api.delete("users", name)
    api.put("users", name, password="secret", tags="management")
    api.grant("/", name)
    assert own.get("client-events") == own.get("findings") == []
    assert len(api.get("client-events", user=name)) == 2
    with Client(user=name, password="secret"):
        assert told(own.get("client-events")) == [("connected", None)]


@pytest.mark.slow
def test_a_chart_opens_with_what_has_happened_before(broker, page, api, amqp, mqtt):
    queue, device = amqp.queue("a"), mqtt.lasting(client_id="logger")
    device.subscribe("a", 1)
    device.disconnect()
    name = api.user("management")
    api.grant(api.vhost(), name)
    for _ in range(700):
        amqp.publish("a")

    def peak(figure, *path, client=api):
        samples = client.get("history", *path)["samples"].values()
        return max((it.get(figure, 0) for it in samples), default=0)

    eventually(lambda: peak("messages_ready") == 1400, "there is a sample", 60)
    amqp.channel.queue_purge(queue)
    assert peak("messages_ready", "queues", "/", queue) == 700
    assert peak("messages_ready", "mqtt", "sessions", "/", "logger") == 700
    assert (
        peak("publish.amqp091") == peak("publish_in", "exchanges", "/", "amq.topic") > 0
    )
    assert peak("recv_oct", "connections", api.get("connections")[0]["name"]) > 0
    assert all(it["mem_used"] > 0 for it in api.get("history")["node_samples"].values())
    stranger = Api(name, "secret")
    assert peak("messages_ready", client=stranger) == 0
    assert "node_samples" not in stranger.get("history")
    assert stranger.status("GET", "history", "queues", "/", queue) == 401

    page.goto(url("queues", "/", queue))
    log_in(page)
    chart = card(page, "Backlog")
    expect(chart.locator(".legend")).to_contain_text("Ready0")
    expect(chart.locator(".rule").last).to_have_text("1K")
