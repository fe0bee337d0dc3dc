"""The ways into the console, and what it tells a user of their own login."""

import subprocess

import pytest
from api_client import HTTP_PORT, Api
from certificates import authority, tls_settings
from commands import Commands
from console_pages import answer, card, log_in, press, submit, url
from pages import strict_page
from playwright.sync_api import expect
from ports import free_offset
from provider import Signer, public_pem
from stomp_clients import AMQP_PORT, HOST, OFFSET, eventually


def test_a_user_changes_their_own_password(broker, page, api):
    name = api.user("management")
    before = api.get("users", name)
    page.goto(url())
    log_in(page, name, "secret")
    press(page, "Change your password")
    fields = {
        "Current password": "wrong",
        "New password": " new ",
        "New password again": "old",
    }
    expect(submit(page, "Change", fields)).to_contain_text(
        "The two new passwords differ"
    )
    dialog = submit(page, "Change", {"New password again": " new "})
    expect(dialog).to_contain_text("the current password is wrong")
    answer(page, "Change", {"Current password": "secret"})
    expect(page.get_by_text("Your password is changed")).to_be_visible()
    log_in(page, name, " new ")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert api.get("users", name)["tags"] == before["tags"]
    empty = {"current_password": " new ", "password": ""}
    assert Api(name, " new ").status("PUT", "whoami", "password", json=empty) == 400


@pytest.mark.parametrize("tag", ["management", "administrator"])
def test_a_connection_string_leads_where_its_user_may_go(broker, page, api, tag):
    name = api.user(tag)
    page.goto(url())
    log_in(page, name, "secret")
    listeners = card(page, "Listeners")
    expect(listeners).to_contain_text("You have permissions in no virtual host")
    expect(listeners).not_to_contain_text("amqp:")
    api.put("vhosts", "my shop")
    api.grant("my shop", name)
    expect(listeners).to_contain_text(
        f"amqp://{name}:PASSWORD@{HOST}:{AMQP_PORT}/my%20shop"
    )
    expect(listeners).to_contain_text(f"as the user my shop:{name}")
    expect(listeners).to_contain_text("with the header host:my shop")


def test_a_second_tab_follows_a_new_login(console, api):
    name, second = api.user("management"), console.context.new_page()
    second.goto(url())
    expect(second.locator(".who")).to_have_text("guest")
    press(console, "Log out")
    expect(second.get_by_label("User name")).to_be_visible()
    log_in(console, name, "secret")
    expect(second.locator(".who")).to_have_text(name)


def use(page, mqtt):
    """Makes a request of each kind: one that reads, one that changes, and one that does not end."""
    page.get_by_role("link", name="Queues", exact=True).click()
    press(page, "Declare a queue")
    answer(page, "Declare", {"Name": "a/b"})
    expect(page.get_by_text("No messages are waiting")).to_be_visible()
    page.get_by_role("link", name="Live", exact=True).click()
    expect(page.get_by_text("Watching")).to_be_visible()
    mqtt().publish("door", b"open", qos=1)
    expect(card(page, "Topics")).to_contain_text("dooropen")


def test_it_works_over_tls(idle_broker, chromium, mqtt, tmp_path):
    server = authority(tmp_path).server()
    idle_broker.start(
        "management.ssl.port = 15671\n" + tls_settings(server, family="management.ssl")
    )
    with strict_page(chromium, ignore_https_errors=True) as page:
        page.goto(f"https://{HOST}:{15671 + OFFSET}/")
        log_in(page)
        expect(card(page, "Listeners")).to_contain_text(
            f"https://{HOST}:{15671 + OFFSET}"
        )
        assert [it["secure"] for it in page.context.cookies()] == [True]
        use(page, mqtt)


def test_it_works_with_a_token(idle_broker, page, mqtt, tmp_path):
    signer = Signer()
    (tmp_path / "key.pem").write_bytes(public_pem(signer.key))
    idle_broker.start(
        "auth_backends.1 = internal\nauth_backends.2 = oauth2\n"
        "auth_oauth2.resource_server_id = rabbitmq\n"
        f"auth_oauth2.signing_keys.one = {tmp_path}/key.pem\n"
    )
    token = signer.token(sub="guest")
    page.goto(url())
    log_in(page, "", token)
    use(page, mqtt)
    expect(page.get_by_role("button", name="Change your password")).to_have_count(0)
    change = {"current_password": "guest", "password": "new"}
    assert Api("token", token).status("PUT", "whoami", "password", json=change) == 400


def test_it_works_behind_a_proxy_with_a_path_prefix(idle_broker, page, mqtt, tmp_path):
    idle_broker.start("management.path_prefix = /tools/mq\n")
    ferrymq = Commands(idle_broker.data)
    ferrymq("add_client", "ada", "p")
    ferrymq("set_user_tags", "ada", "management")
    port = 8888 + free_offset((8888,))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid {tmp_path}/pid;
        events {{}}
        http {{
            access_log off;
            {"".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)}
            server {{
                listen {HOST}:{port};
                location /tools/mq {{
                    proxy_pass http://{HOST}:{HTTP_PORT};
                    proxy_http_version 1.1;
                    proxy_set_header Host $http_host;
                }}
            }}
        }}"""
    )
    with subprocess.Popen(
        ["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    ) as proxy:
        try:
            eventually((tmp_path / "pid").exists, "nginx listens")
            page.goto(f"http://{HOST}:{port}/tools/mq")
            log_in(page, "ada", "p")
            use(page, mqtt)
            assert [it["path"] for it in page.context.cookies()] == ["/tools/mq/"]
        finally:
            proxy.terminate()
