"""Mosquitto's passwords and rules beyond MQTT: reloads, other protocols, the API and the console."""

import contextlib
import re

import pika
import pytest
from api_client import Api
from certificates import TlsLink, authority
from console_pages import card, log_in, press, url
from mosquitto_site import ACL, PASSWORDS, SECURED
from playwright.sync_api import expect
from stomp_clients import AMQP_PORT, HOST, OFFSET, STOMP_PORT, Stomp, TcpLink

OTHER_PORTS = "listeners.tcp.default = 5672\nstomp.listeners.tcp.default = 61613\n"
REFUSED = pika.exceptions.ChannelClosedByBroker


@pytest.fixture
def opened(site):
    (site.folder / "ferrymq.conf").write_text(OTHER_PORTS)
    return site.start()


def channel_of(site, user, password=None):
    login = pika.PlainCredentials(user, password or PASSWORDS[user])
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(HOST, AMQP_PORT, "/", login)
    )
    site.callback(lambda: connection.is_open and connection.close())
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def stomp_of(site, user):
    client = site.enter_context(contextlib.closing(Stomp(TcpLink(STOMP_PORT))))
    assert client.login(login=user, passcode=PASSWORDS[user]).command == "CONNECTED"
    return client


def add_account(site, user):
    site.commands("add_user", user, "own-password")
    site.commands("set_permissions", user, ".*", ".*", ".*")
    return "own-password"


def test_a_reload_takes_up_passwords_and_rules(site):
    site.start()
    admin, sensor = site.client("admin"), site.client("sensor")
    changed, dashboard = site.client("home.assistant"), site.subscriber("dashboard")
    assert site.received(dashboard, "dashboard") == []
    assert admin.publish("plant/open", "x", 1).reason == 0
    assert dashboard.receive().topic == "plant/open"

    site.mosquitto_passwd("-D", "passwd", "sensor")
    site.set_password("home.assistant", "new")
    site.set_password("newcomer", "secret")
    rules = ACL.replace("deny plant/secret/#", "deny plant/open")
    (site.folder / "acl").write_text(rules + "user admin\ntopic deny home/#\n")
    said = site.reload()
    assert "(users: 4)" in said and "(rules: 17)" in said and "disconnected=2" in said

    sensor.assert_thrown_out(0x87)
    changed.assert_thrown_out(0x87)
    site.client("newcomer", password="secret")
    assert admin.publish("home/light", "x", 1).reason == 0x87
    for topic in "plant/open", "plant/secret/code":
        admin.publish(topic, "x", 1)
    assert site.received(dashboard, "dashboard") == ["plant/secret/code"]


def test_a_reload_may_end_anonymous_access(site):
    site.start("allow_anonymous true\n")
    clients = site.client(), site.client("admin", password="unchecked")
    site.write("listener {port} {host}\n" + SECURED)
    assert "disconnected=2" in site.reload()
    for client in clients:
        client.assert_thrown_out(0x87)
    site.client("admin")


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("acl", "topic raed a", r"acl:\d+: .*is not read, write"),
        ("passwd", "ann:in-the-clear", "passwd:6: the password is not hashed"),
        ("mosquitto.conf", "alow_anonymous true", "nearest key is allow_anonymous"),
        (
            "mosquitto.conf",
            "listener 1884\nlistener_allow_anonymous true",
            "takes a restart",
        ),
    ],
)
def test_a_file_with_an_error_leaves_all_as_it_was(site, file, line, cause):
    site.start()
    site.set_password("newcomer", "secret")
    (site.folder / "acl").write_text("pattern #\n")
    with (site.folder / file).open("a") as out:
        out.write(line + "\n")
    said = site.reload()
    assert (
        re.search(cause, said)
        and "stay in force" in said
        and "in-the-clear" not in said
    )
    assert site.attempt("newcomer", password="secret").connack.reason == 0x87
    assert site.client("sensor").publish("home/light", "x", 1).reason == 0x87


def test_a_reload_takes_up_a_certificate(site):
    old, new = (authority(site.folder) for _ in range(2))
    server = old.server()
    tls = f"certfile {server.certificate}\nkeyfile {server.key}\n"
    site.start(SECURED + "listener {tls_port} {host}\n" + tls)
    renewed = new.server()
    renewed.certificate.replace(server.certificate)
    renewed.key.replace(server.key)
    assert "certificates=1" in site.reload()
    assert "took up renewed TLS files" in site.ferrymq.log
    site.client("admin", link=TlsLink(8883 + OFFSET, new.trusting()))


def test_a_denied_publication_is_counted_and_logged(site):
    site.start()
    site.client("home.assistant").publish("home/alarm/code", "x", 1)
    assert (
        "line 9 of the acl_file says 'topic deny home/alarm/code'" in site.ferrymq.log
    )
    site.stop()
    assert "discarded messages (forbidden)" in site.ferrymq.log


@pytest.mark.parametrize("has_account", [False, True])
def test_the_rules_hold_on_amqp(opened, has_account):
    def channel(user):
        return channel_of(
            opened, user, add_account(opened, user) if has_account else None
        )

    reader = channel("dashboard")
    queue = reader.queue_declare("").method.queue
    reader.queue_bind(queue, "amq.topic", "#")
    for topic in "plant/secret/code", "home/light", "plant/open":
        opened.client("admin").publish(topic, topic, 1)
    bodies = [reader.basic_get(queue, auto_ack=True)[2] for _ in range(2)]
    assert bodies == [b"plant/open", None]

    admin, writer = opened.subscriber("admin"), channel("home.assistant")
    writer.basic_publish("amq.topic", "home.light", b"x")
    for key, headers in [
        ("home.alarm.code", None),
        ("home.alarm/code", None),
        ("home.light", {"CC": ["home.alarm.code"]}),
        ("$SYS.broker.uptime", None),
    ]:
        again = writer.connection.channel()
        again.confirm_delivery()
        with pytest.raises(REFUSED, match="403"):
            again.basic_publish(
                "amq.topic", key, b"x", pika.BasicProperties(headers=headers)
            )
    assert opened.received(admin, "admin") == ["home/light"]


def test_the_rules_hold_on_stomp(opened):
    admin = opened.client("admin")
    admin.retain("plant/secret/code", "secret")
    admin.retain("plant/open", "retained")
    dashboard = stomp_of(opened, "dashboard")
    dashboard.subscribe("/topic/#", {"x-retained": "true"})
    admin.publish("plant/secret/code", "secret", 1)
    admin.publish("plant/open", "live", 1)
    assert dashboard.bodies(2) == ["retained", "live"]
    dashboard.transmit("SEND", destination="/topic/plant.open")
    assert "acl_file" in dashboard.error().text


@pytest.mark.parametrize("has_account", [False, True])
def test_the_queue_of_anothers_session_is_no_way_round(opened, has_account):
    victim = opened.lasting("admin", "victim")
    victim.subscribe("#", 1)
    victim.disconnect()
    for topic in "plant/secret/code", "plant/open":
        opened.client("admin").publish(topic, topic, 1)
    password = add_account(opened, "dashboard") if has_account else None
    queue, unused = "mqtt-subscription-victimqos1", "stomp-subscription-next"
    for attempt in [
        lambda it: it.basic_get(queue),
        lambda it: it.basic_consume(queue, print),
        lambda it: it.queue_delete(queue),
        lambda it: it.queue_bind(queue, "amq.topic", "plant.#"),
        lambda it: it.basic_publish("", queue, b"x"),
        lambda it: it.basic_publish(
            "", "a", b"x", pika.BasicProperties(headers={"CC": [queue]})
        ),
        lambda it: it.queue_declare("mqtt-subscription-nextqos1", durable=True),
        lambda it: it.queue_declare(
            unused, durable=True, arguments={"x-dead-letter-exchange": "amq.topic"}
        ),
        lambda it: it.queue_declare(
            unused, durable=True, arguments={"x-queue-type": "stream"}
        ),
    ]:
        with pytest.raises(REFUSED, match="403"):
            attempt(channel_of(opened, "dashboard", password))
    thief = stomp_of(opened, "dashboard")
    lasting = {"x-queue-name": queue, "durable": "true", "auto-delete": "false"}
    thief.transmit("SUBSCRIBE", lasting, destination="/topic/#", id="1")
    assert "only its MQTT session" in thief.error().text
    assert opened.lasting("admin", "victim").payloads(2) == [
        "plant/secret/code",
        "plant/open",
    ]


def test_a_user_of_the_password_file_has_nothing_but_topics(opened):
    for attempt in [
        lambda it: it.basic_publish("", "mqtt-subscription-victimqos1", b"x"),
        lambda it: it.basic_publish("amq.fanout", "", b"x"),
        lambda it: it.queue_declare("orders", durable=True),
        lambda it: it.exchange_declare("own", "topic"),
    ]:
        with pytest.raises(REFUSED, match="403.*has no account"):
            attempt(channel_of(opened, "admin"))
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        channel_of(opened, "guest", "guest")


def test_a_key_reaches_no_topic_with_a_dot_that_its_writer_may_not_write(site):
    site.set_password("home", "secret")
    (site.folder / "ferrymq.conf").write_text(OTHER_PORTS)
    site.start()
    victim = site.subscriber("home.assistant", "users/home.assistant/#")
    writer = channel_of(site, "home", "secret")
    for headers in None, {"CC": ["users.home.x"]}:
        properties = pika.BasicProperties(headers=headers)
        writer.basic_publish(
            "amq.topic", "users.home.assistant.x", b"forged", properties
        )
    channel_of(site, "admin").basic_publish(
        "amq.topic", "users.home.assistant.x", b"real"
    )
    assert victim.payloads(1) == ["real"]
    later = pika.BasicProperties(headers={"x-delivery-time": 4_000_000_000_000})
    with pytest.raises(REFUSED, match="delay a message only over MQTT"):
        writer.basic_publish("amq.topic", "users.home.assistant.x", b"forged", later)


def test_an_account_that_the_files_do_not_name_goes_by_its_permissions(opened):
    password = add_account(opened, "service")
    dashboard = opened.subscriber("dashboard")
    channel_of(opened, "service", password).basic_publish(
        "amq.topic", "plant.open", b"x"
    )
    assert dashboard.receive().topic == "plant/open"
    assert opened.attempt("service", password=password).connack.reason == 0x87
    assert "take no accounts" in opened.commands("add_client", "device")


def test_a_listeners_own_passwords_hold_on_no_other_port(site):
    (site.folder / "ferrymq.conf").write_text(OTHER_PORTS)
    site.start("per_listener_settings true\n" + SECURED)
    site.client("admin")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        channel_of(site, "admin")


def test_the_api_shows_and_tests_the_rules(site):
    site.start()
    site.commands("open_console", "owner", "secret")
    with Api("owner", "secret") as api, Api("admin", "admin-secret") as file_user:
        (realm,) = api.get("acl")
        assert (realm["users"], realm["rules"], realm["allow_anonymous"]) == (
            4,
            16,
            False,
        )
        denials = api.get("acl", "rules", page=1, search="deny")["items"]
        assert [(it["line"], it["user"]) for it in denials] == [
            (9, "home.assistant"),
            (14, "dashboard"),
            (24, None),
        ]
        answer = api.get("acl", "check", topic="devices/a/status", client_id="a")
        assert (answer["write"]["line"], answer["read"]["allowed"]) == (21, False)
        assert not api.get("acl", "check", topic="$SYS/x", user="admin")["write"][
            "allowed"
        ]
        assert api.status("GET", "acl", "check", params={"topic": "a/#"}) == 400
        assert file_user.status("GET", "acl") == 401


def test_the_console_is_one_step_away_and_tests_the_rules(site, page):
    site.start()
    said = site.commands("open_console", "owner")
    assert url().removesuffix("#/") in said
    site.stop()
    site.start()
    page.goto(url("admin", "acl"))
    log_in(page, "owner", re.search(r"password is (\S+)", said)[1])
    expect(card(page, "Rules")).to_contain_text("home/alarm/code")
    test = card(page, "Test a client")
    test.get_by_label("User", exact=True).fill("dashboard")
    test.get_by_label("Topic", exact=True).fill("plant/a")
    press(test, "Test")
    expect(test).to_contain_text("It may read: line 13 of the acl_file says")
    expect(test).to_contain_text("It may not write: no line")
