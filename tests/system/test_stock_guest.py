"""A web page, or a client behind a proxy, is not the stock guest, on any service."""

import contextlib
import socket

import pytest
import requests
import websocket
from api_client import HTTP_PORT, METRICS_PORT
from jms_client import Jms, Refusal
from mqtt_clients import MQTT_PORT, V5, WEB_MQTT_PORT, connect_packet
from openmq_clients import (
    Clients,
    JsonStomp,
    Stomp,
    envelope,
    http,
    simple,
    simple_ok,
)
from stomp_clients import (
    AMQP_PORT,
    HOST,
    STOMP_PORT,
    WAIT,
    WEB_STOMP_PORT,
    encode,
)

ELSEWHERE = "https://elsewhere.example"
GUEST, ANONYMOUS = ("guest", "guest"), (None, None)
METRICS_LOGIN = "prometheus.authentication.enabled = true\n"

# Each service takes headers and a login. It returns None, or the words of its refusal.


def upgrade(headers):
    """As options of websocket-client."""
    others = {name: it for name, it in headers.items() if name != "Host"}
    return {"header": others, "host": headers.get("Host"), "suppress_origin": True}


def exchange(port, subprotocol, headers, hello):
    url = f"ws://{HOST}:{port}/ws"
    options = {"subprotocols": [subprotocol], "http_no_proxy": [HOST]}
    link = websocket.create_connection(url, WAIT, **options, **upgrade(headers))
    with contextlib.closing(link):
        link.send_binary(hello)
        return link.recv_data()[1]


def web_stomp(headers, user, password):
    hello = encode("CONNECT", {"login": user, "passcode": password})
    answer = exchange(WEB_STOMP_PORT, "v12.stomp", headers, hello).decode()
    return None if answer.startswith("CONNECTED") else answer


def web_mqtt(headers, user, password):
    hello = connect_packet("c", V5, username=user, password=password)
    connack = exchange(WEB_MQTT_PORT, "mqtt", headers, hello)
    reason = connack[3 if connack[1] < 0x80 else 4]
    return None if reason == 0 else connack.decode(errors="replace")


def open_mq_stomp(headers, user, password, dialect=Stomp):
    with Clients() as clients:
        client = clients.socket(dialect, **upgrade(headers))
        answer = client.connect({"login": user, "passcode": password})
        return None if answer.command == "CONNECTED" else answer.headers["message"]


def open_mq_json(headers, user, password):
    return open_mq_stomp(headers, user, password, JsonStomp)


def web_jms(headers, user, password):
    with Jms("ws", **upgrade(headers)) as client:
        try:
            client.login(user, password)
        except Refusal as refusal:
            return str(refusal)
    return None


def refusal_in(response):
    return None if response.status_code == 200 else response.text


def ums_simple(headers, user, password):
    return refusal_in(simple("login", "", headers, user=user, password=password))


def ums_xml(headers, user, password):
    request = envelope("login", user=user, password=password)
    headers = {"Content-Type": "text/xml", **headers}
    return refusal_in(http("POST", "/xml", data=request, headers=headers))


def ums_monitor(headers, user, password):
    query = {"service": "debug", "user": user, "password": password}
    return refusal_in(http("GET", "/simple", params=query, headers=headers))


def fetch(method, port, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://{HOST}:{port}{path}"
        return session.request(method, url, timeout=WAIT, **options)


def the_api(headers, *login):
    return refusal_in(
        fetch("GET", HTTP_PORT, "/api/whoami", headers=headers, auth=login)
    )


def metrics(headers, *login):
    return refusal_in(
        fetch("GET", METRICS_PORT, "/metrics", headers=headers, auth=login)
    )


def console_login(headers, user, password):
    """To a browser, a page that a foreign name serves has the console's own origin."""
    form = {"username": user, "password": password}
    headers = {**headers, "Sec-Fetch-Site": "same-origin"}
    return fetch("POST", HTTP_PORT, "/session", headers=headers, data=form)


def console(headers, *login):
    return refusal_in(console_login(headers, *login))


WITH_ANONYMOUS = [web_stomp, web_mqtt, ums_simple, ums_xml]
SERVICES = [
    *WITH_ANONYMOUS,
    *(open_mq_stomp, open_mq_json, web_jms, ums_monitor, the_api, metrics, console),
]
FOREIGN = [
    ({"Origin": ELSEWHERE}, ELSEWHERE),
    ({"Origin": "null"}, "any site can send"),
    ({"Host": "rebound.example:8000"}, "rebound.example"),
    ({"Origin": "http://localhost", "X-Forwarded-For": HOST}, "x-forwarded-for"),
]


@pytest.mark.parametrize("service", SERVICES)
def test_only_a_local_request_is_the_stock_guest(idle_broker, api, service):
    idle_broker.start(METRICS_LOGIN)
    user = api.user("administrator")
    api.grant("/", user)
    for login in [GUEST, ANONYMOUS] if service in WITH_ANONYMOUS else [GUEST]:
        assert service({}, *login) is None
        assert service({"Origin": "http://localhost:3000"}, *login) is None
        for headers, cause in FOREIGN:
            refusal = service(headers, *login) or ""
            assert cause in refusal
            assert "add a user" in refusal
    for headers, _ in FOREIGN:
        assert service(headers, user, "secret") is None


def test_which_names_are_this_machines(broker):
    own = ["localhost", "LocalHost.", "app.localhost", "127.8.9.1", "[::1]", "0.0.0.0"]
    own += ["[::ffff:127.0.0.1]", socket.gethostname()]
    foreign = ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1"]
    foreign += ["localhost:1@example.com", "localhost, example.com", "[::2]"]
    for name in own + foreign:
        for headers in {"Host": f"{name}:81"}, {"Origin": f"https://{name}"}:
            assert (the_api(headers, *GUEST) is None) == (name in own), headers
    for origin in "file://", "", "*":
        assert "origin" in the_api({"Origin": origin}, *GUEST)


def test_each_usual_header_of_a_proxy_counts(broker):
    for name in "Forwarded", "X-Forwarded-Host", "X-Real-IP", "Via", "CF-Connecting-IP":
        assert name.lower() in the_api({name: "x"}, *GUEST)


def test_a_link_or_an_image_of_a_foreign_page_is_foreign(broker):
    cross_site = {"Sec-Fetch-Site": "cross-site"}
    assert "any site" in ums_monitor(cross_site, *GUEST)
    refusal = ums_monitor({"Referer": f"{ELSEWHERE}/private?a"}, *GUEST)
    assert f"'{ELSEWHERE}'" in refusal
    assert ums_monitor({**cross_site, "Referer": "http://localhost/a"}, *GUEST) is None


@pytest.mark.parametrize(
    ("service", "key"),
    [
        (web_stomp, "web_stomp.allow_origins"),
        (web_mqtt, "web_mqtt.allow_origins"),
        (ums_simple, "ums.allow_origins"),
        (the_api, "management.cors.allow_origins"),
        (open_mq_stomp, "imq.wsjms.allowedOrigins"),
    ],
)
def test_a_listed_origin_is_local_but_no_wildcard_is(idle_broker, service, key):
    if key.startswith("imq."):
        option = f"-D{key}=https://app.example,*"
        idle_broker.start(command=[*idle_broker.command(), option])
    else:
        idle_broker.start(f"{key}.1 = https://app.example\n{key}.2 = *\n{key}.3 = null")
    listed = {"Origin": "https://app.example"}
    assert service(listed, *GUEST) is None
    assert service({**listed, "Host": "app.example:8000"}, *GUEST) is None
    assert service({**listed, "Host": "other.example"}, *GUEST)
    assert service({**listed, "Via": "1.1 proxy"}, *GUEST)
    assert service({"Origin": "null"}, *GUEST)
    assert f"list the origin in {key}" in service({"Origin": ELSEWHERE}, *GUEST)


@pytest.mark.parametrize("hashing", ["sha256", "argon2id"])
def test_guest_with_a_password_of_its_own_is_a_real_user(idle_broker, hashing):
    idle_broker.start(f"default_pass = better\npassword_hashing_module = {hashing}")
    foreign = {"Origin": ELSEWHERE}
    assert web_stomp(foreign, "guest", "better") is None
    sid = simple_ok("login", headers=foreign, user="guest", password="better").text
    simple_ok("send", headers=foreign, sid=sid, destination="q")


@pytest.mark.parametrize(
    "keys",
    [
        ("anonymous_login_user", "anonymous_login_pass"),
        ("stomp.default_user", "stomp.default_pass"),
    ],
)
def test_a_page_is_not_a_loopback_user_by_giving_no_name(idle_broker, keys):
    idle_broker.start(
        "default_user = kiosk\ndefault_pass = secret\nloopback_users.kiosk = true\n"
        f"{keys[0]} = kiosk\n{keys[1]} = secret"
    )
    assert web_stomp({}, *ANONYMOUS) is None
    assert ELSEWHERE in web_stomp({"Origin": ELSEWHERE}, *ANONYMOUS)
    assert web_stomp({"Origin": ELSEWHERE}, "kiosk", "secret") is None


def test_a_guest_who_may_come_from_anywhere_may_from_any_page(idle_broker):
    idle_broker.start("loopback_users = none")
    assert web_stomp({"Origin": ELSEWHERE, "Host": "mq.example"}, *GUEST) is None
    assert "any web page" in idle_broker.log


def test_there_is_no_warning_while_guest_is_confined(broker):
    assert "guest/guest" not in broker.log


def test_guests_sid_is_of_no_use_to_a_foreign_page(broker):
    where = {"sid": simple_ok("login").text, "destination": "q"}
    simple_ok("send", "private", **where)
    for headers, cause in FOREIGN:
        assert cause in simple("receive", "", headers, **where).text
    assert simple_ok("receive", **where).text == "private"


@pytest.mark.parametrize("hashing", ["sha256", "argon2id"])
def test_guests_console_session_is_of_no_use_elsewhere(idle_broker, hashing):
    idle_broker.start(f"password_hashing_module = {hashing}")
    login = console_login({}, *GUEST)
    session = {
        "Cookie": login.headers["Set-Cookie"].split(";")[0],
        "X-CSRF-Token": login.json()["token"],
    }

    def status(**headers):
        answer = fetch("GET", HTTP_PORT, "/api/whoami", headers=session | headers)
        return answer.status_code

    for _ in range(2):
        assert status(Host=f"rebound.example:{HTTP_PORT}") == 401
        assert status(Forwarded="for=192.0.2.1") == 401
        assert status() == 200
        idle_broker.restart("stop")


def test_each_request_of_a_connection_is_judged_alone(broker, api):
    for host, status in [("localhost", 200), ("rebound.example", 401), (HOST, 200)]:
        assert api.status("GET", "whoami", headers={"Host": host}) == status


@pytest.mark.parametrize("target", ["/", "/a/longer/path"])
@pytest.mark.parametrize("setting", ["", "stomp.implicit_connect = true"])
def test_a_post_to_a_plain_port_does_nothing(idle_broker, amqp, setting, target):
    idle_broker.start(setting)
    queue = amqp.queue("t")
    send = encode("SEND", {"destination": "/topic/t", "receipt": "r"}, b"forged")
    bodies = {
        STOMP_PORT: [b"\0" + send, b"\0CONNECT\n\n\0" + send],
        MQTT_PORT: [connect_packet("c") + b"\x30\x05\0\x01t\0x"],
        AMQP_PORT: [b"AMQP\0\0\x09\x01"],
    }
    for port, attempts in bodies.items():
        for body in attempts:
            head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nOrigin: {ELSEWHERE}"
            request = f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            with socket.create_connection((HOST, port), WAIT) as link:
                link.sendall(request)
                assert b"RECEIPT" not in link.makefile("rb").read()
    assert amqp.channel.basic_get(queue)[0] is None


def test_a_page_in_a_browser(broker, chromium):
    """The browser itself chooses the headers. The pages come from the test, not a server."""
    script = """async (url) => {
      const socket = new WebSocket(url);
      socket.onopen = () => socket.send("CONNECT\\n\\n\\0");
      return new Promise((resolve) => (socket.onmessage = (it) => resolve(it.data)));
    }"""
    url = f"ws://{HOST}:{WEB_STOMP_PORT}/ws"
    with chromium.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"http://{HOST}:{HTTP_PORT}/")
        assert page.evaluate(script, url).startswith("CONNECTED")
        frame = "<iframe sandbox=allow-scripts srcdoc=x></iframe>"
        page.set_content(frame)
        assert "origin 'null'" in page.frames[-1].evaluate(script, url)


@pytest.mark.parametrize(
    ("env", "config", "gets_in"),
    [
        ({"FERRYMQ_IMAGE": "true", "RABBITMQ_DEFAULT_USER": "guest"}, "", True),
        ({"FERRYMQ_IMAGE": "true"}, "", False),
        ({"RABBITMQ_DEFAULT_USER": "guest"}, "", False),
        (
            {"FERRYMQ_IMAGE": "true", "RABBITMQ_DEFAULT_USER": "guest"},
            "loopback_users.guest = true",
            False,
        ),
    ],
)
def test_the_image_lets_in_a_guest_who_is_named(idle_broker, env, config, gets_in):
    idle_broker.start(config, env=env)
    assert (the_api({"X-Forwarded-For": "192.0.2.1"}, *GUEST) is None) == gets_in
