"""The console's files, its login and its session, without a browser."""

import json
import stat
from http.cookies import SimpleCookie

import pytest
from console_client import ROOT, Console
from live import Live


@pytest.fixture
def console(broker):
    client = Console()
    assert client.log_in().ok
    return client


def cookie_of(response):
    (cookie,) = SimpleCookie(response.headers["Set-Cookie"]).values()
    return cookie


def test_the_files_need_no_login_and_allow_only_themselves(broker):
    client = Console()
    page = client.fetch("GET", "/")
    policy = dict(
        it.split(" ", 1) for it in page.headers["Content-Security-Policy"].split("; ")
    )
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    known = {"If-None-Match": page.headers["ETag"]}
    assert client.fetch("GET", "/", headers=known).status_code == 304
    assert client.fetch("GET", "/js/main.js", headers=known).status_code == 200
    assert client.fetch("GET", "/js").status_code == 404
    assert client.fetch("POST", "/").status_code == 404


def test_the_cookie_is_kept_from_scripts_and_other_sites(broker, api):
    cookie = cookie_of(Console().log_in())
    assert (cookie["httponly"], cookie["samesite"]) == (True, "Strict")
    assert not cookie["secure"]
    behind_proxy = {"Origin": "https://mq.example", "Sec-Fetch-Site": "same-origin"}
    login = Console().log_in(api.user("management"), "secret", headers=behind_proxy)
    assert cookie_of(login)["secure"]


def test_a_request_needs_both_the_cookie_and_its_token(console):
    assert console.get("whoami")["name"] == "guest"
    other = Console()
    other.log_in()
    for token in (None, "", other.http.headers["X-CSRF-Token"]):
        assert console.status("GET", "whoami", headers={"X-CSRF-Token": token}) == 401
    console.http.cookies.clear()
    # Not even a password that the browser remembers stands in for the session.
    response = console.request("GET", "whoami", auth=("guest", "guest"))
    assert response.status_code == 401
    assert "WWW-Authenticate" not in response.headers


def test_the_cookies_of_other_programs_do_no_harm(console):
    (cookie,) = console.http.cookies
    header = f"théme=dünkel; {cookie.name}=stale; {cookie.name}={cookie.value}"
    assert console.status("GET", "whoami", headers={"Cookie": header}) == 200


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.example"}]
)
def test_another_site_can_neither_log_in_nor_act(console, headers):
    assert Console().log_in(headers=headers).status_code == 401
    assert console.fetch("DELETE", "/session", headers=headers).status_code == 401
    assert console.status("PUT", "queues", "/", "q", headers=headers) == 401
    assert console.is_logged_in()


def test_a_refused_login_says_why(broker, api):
    assert "is wrong" in Console().log_in(password="other").json()["reason"]
    assert "tag management" in Console().log_in(api.user(), "secret").json()["reason"]
    assert "username and password" in Console().fetch("POST", "/session").text
    assert Console().log_in(password="p" * 70_000).status_code == 413


def test_logging_out_ends_the_session_and_its_stream(console):
    cookies = console.http.cookies.copy()
    with Live(console) as live:
        assert console.fetch("DELETE", "/session").status_code == 204
        assert live.item()["error"] == "no_session"
    assert not console.http.cookies
    console.http.cookies = cookies
    assert not console.is_logged_in()


def test_a_session_ends_with_its_password_or_its_account(broker, api):
    name, client = api.user("management"), Console()
    client.log_in(name, "secret")
    api.put("users", name, "tags", tags="monitoring")
    assert client.is_logged_in()
    api.put("users", name, password="another")
    assert not client.is_logged_in()
    client.log_in(name, "another")
    api.delete("users", name)
    api.put("users", name, password="another", tags="management")
    assert not client.is_logged_in()


def test_sessions_outlast_a_crash_unless_they_have_ended(broker, console):
    gone = Console()
    gone.log_in()
    cookies = gone.http.cookies.copy()
    gone.fetch("DELETE", "/session")
    gone.http.cookies = cookies
    broker.restart("kill")
    assert (console.is_logged_in(), gone.is_logged_in()) == (True, False)
    file = broker.data / "console-sessions.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert console.http.headers["X-CSRF-Token"] not in file.read_text()


def test_a_session_ends_with_its_time(idle_broker):
    idle_broker.start("management.login_session_timeout = 1\n")
    client = Console()
    client.log_in()
    file = idle_broker.data / "console-sessions.json"
    (session,) = json.loads(file.read_text())
    file.write_text(json.dumps([{**session, "ends": session["ends"] - 60_000}]))
    idle_broker.restart("stop")
    assert not client.is_logged_in()


def test_the_oldest_of_too_many_sessions_ends(console):
    others = [Console() for _ in range(100)]
    for other in others:
        assert console.is_logged_in()
        other.log_in()
    assert (console.is_logged_in(), others[0].is_logged_in()) == (False, True)


def test_under_a_prefix(idle_broker):
    idle_broker.start("management.path_prefix = /mq\n")
    client = Console()
    assert client.fetch("GET", "/mq").url == f"{ROOT}/mq/"
    assert client.fetch("GET", "/").status_code == 404
    assert cookie_of(client.log_in(prefix="/mq"))["path"] == "/mq/"
    assert client.fetch("GET", "/mq/api/whoami").ok
