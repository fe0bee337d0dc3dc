"""The console, in headless Chromium."""

import json
import re

import pytest
from console_pages import PHONE, answer, card, log_in, press, url, watch
from pages import PATIENCE
from playwright.sync_api import expect
from stomp_clients import AMQP_PORT, HOST, eventually

MARKUP = "<img src=x onerror=alert(1)>"


def test_logging_in_leads_to_the_address_that_was_asked_for(broker, page):
    page.goto(url("exchanges", "/", "amq.topic"))
    log_in(page, password="wrong")
    expect(page.get_by_role("alert")).to_contain_text("password is wrong")
    log_in(page)
    expect(page.get_by_role("heading", name="amq.topic")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    page.reload()
    press(page, "Log out")
    expect(page.get_by_label("User name")).to_be_focused()
    assert page.context.cookies() == []


def test_the_overview_has_figures_and_connection_strings(console, mqtt):
    expect(console.get_by_text("Healthy")).to_be_visible()
    client, legend = mqtt(), card(console, "Messages in").locator(".legend")

    def shows_a_rate():
        # A rate soon fades, and a busy machine may not look in time.
        client.publish("a", b"", qos=1)
        return re.search("AMQP0/sMQTT(?!0/s)", legend.text_content())

    eventually(shows_a_rate, "MQTT has a rate", PATIENCE / 1000)
    expect(card(console, "Listeners")).to_contain_text(f"@{HOST}:{AMQP_PORT}/%2F")


@pytest.mark.parametrize(
    ("setting", "alarm"),
    [
        ("disk_free_limit.absolute = 900000GB", "below disk_free_limit"),
        ("vm_memory_high_watermark.absolute = 1MB", "vm_memory_high_watermark allows"),
    ],
)
def test_an_alarm_is_shown_with_whom_it_blocks(idle_broker, page, mqtt, setting, alarm):
    idle_broker.start(setting)
    page.goto(url())
    log_in(page)
    expect(page.get_by_text(alarm)).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("OverviewAlarm")
    mqtt(client_id="idle")
    mqtt(client_id="eager").publish("a")
    page.goto(url("connections"))
    rows = page.locator("table").first.locator("tbody tr")
    expect(rows.filter(has_text="blocked")).to_contain_text(["eager"])
    expect(rows.filter(has_not_text="blocked")).to_contain_text(["idle"])


def test_declare_bind_publish_purge_and_delete(console, amqp):
    console.get_by_role("link", name="Exchanges").click()
    press(console, "Declare an exchange")
    answer(console, "Declare", {"Name": "orders"})
    console.get_by_role("link", name="Queues").click()
    expect(console.get_by_text("No queues yet")).to_be_visible()
    press(console, "Declare a queue")
    answer(console, "Declare", {"Name": "a/b?c#d", "Most messages": "5"})
    expect(card(console, "Settings")).to_contain_text("max-length5its argument")
    press(console, "Bind")
    answer(console, "Bind", {"From exchange": "orders", "Binding key": "order.#"})
    card(console, "Bindings").get_by_role("link", name="orders").click()
    expect(console.get_by_role("heading", name="orders")).to_be_visible()
    press(console, "Publish")
    answer(console, "Publish", {"Routing key": "order.new", "Body": "first"})
    console.go_back()
    expect(card(console, "Messages")).to_contain_text("first")
    press(console, "Publish")
    answer(console, "Publish", {"Body": "second"})
    expect(card(console, "Messages")).to_contain_text("second")

    press(console, "Purge")
    console.keyboard.press("Enter")  # the focus is on Cancel
    expect(console.get_by_role("dialog")).to_have_count(0)
    assert amqp.depth("a/b?c#d") == 2
    press(console, "Purge")
    answer(console, "Purge")
    assert amqp.depth("a/b?c#d") == 0
    press(console, "Unbind")
    answer(console, "Unbind")
    expect(card(console, "Bindings")).not_to_contain_text("order.#")
    press(console, "Delete")
    answer(console, "Delete")
    assert not amqp.exists("a/b?c#d")
    console.go_back()
    expect(console.get_by_text("It is not there")).to_be_visible()


def test_a_list_searches_sorts_and_pages_and_its_address_says_so(console, api, amqp):
    queues = [{"name": f"q{n:03}", "durable": True} for n in range(120)]
    api.post("definitions", "/", queues=queues)
    amqp.publish("q077", exchange="")
    console.goto(url("queues"))
    first = console.locator("tbody tr").first
    press(console, "Next page")
    expect(console.get_by_text("51–100 of 120")).to_be_visible()
    press(console, "Ready")
    expect(first).to_contain_text("q077")
    console.keyboard.press("/")
    console.keyboard.type("Q11")
    expect(console.locator("tbody tr")).to_have_count(10)
    console.reload()
    expect(first).to_contain_text("q119")
    expect(console.get_by_label("Search queues")).to_have_value("Q11")


def test_a_message_by_mqtt_shows_on_the_live_page(console, mqtt):
    rows, sensor = watch(console, "?key=sensor/%2B"), mqtt()
    sensor.publish("other/hall", b"unseen", qos=1)
    sensor.publish("sensor/hall", b'{"celsius":21.5,"id":12345678901234567890}', qos=1)
    expect(rows).to_have_text([re.compile("MQTT.*sensor/hall.*21.5.*no queue")])
    expect(card(console, "Topics")).to_contain_text('sensor/hall{"celsius":21.5')
    expect(card(console, "Plot")).to_contain_text("sensor/hall21.5")

    rows.first.click()
    body = console.get_by_role("dialog").locator("pre")
    expect(body).to_contain_text('"id": 12345678901234567890')
    press(console, "Hex")
    expect(body).to_contain_text("0000  7b 22 63")
    console.keyboard.press("Escape")

    press(console, "Pause")
    sensor.publish("sensor/deck", b"17", qos=1)
    expect(console.get_by_text("1 waiting")).to_be_visible()
    expect(rows).to_have_count(1)
    press(console, "Resume")
    expect(rows).to_have_count(2)
    console.get_by_label("Filter by any text").fill("DECK")
    expect(rows).to_have_text([re.compile("sensor/deck")])


def test_a_flood_is_sampled_and_the_page_says_so(console, mqtt):
    rows, client = watch(console), mqtt()
    client.write(client.publish_packet("flood", b"1") * 20_000)
    expect(console.get_by_text("not sampled")).to_be_visible()
    expect(rows).to_have_count(100)


def test_the_rows_stand_still_for_the_pointer(console, mqtt):
    rows, client = watch(console), mqtt()
    client.publish("first", qos=1)
    # With the page's time stopped, the moment after a move lasts as long as the test needs.
    console.evaluate(
        "() => { const now = performance.now(); performance.now = () => now }"
    )
    rows.first.hover()
    client.publish("second", qos=1)
    expect(console.get_by_text("2 messages seen")).to_be_visible()
    expect(rows).to_have_count(1)
    console.evaluate("delete performance.now")
    expect(rows).to_have_count(2)


def test_leaving_the_live_page_removes_its_tap(console, api):
    def open_tap():
        return api.request("GET", "live", "/", stream=True)

    watch(console)
    others = [open_tap() for _ in range(32)]
    assert [it.ok for it in others] == [True] * 31 + [False]
    assert "may watch 32 times" in others[-1].text
    console.get_by_role("link", name="Queues").click()
    eventually(lambda: open_tap().ok, "there is room for another tap")


def test_a_lost_connection_is_shown_and_heals(broker, console, mqtt):
    rows = watch(console)
    broker.kill()
    lost = console.get_by_text("The connection to the broker is lost")
    expect(lost).to_be_visible()
    broker.start()
    expect(console.get_by_text("Watching")).to_be_visible()
    expect(lost).to_have_count(0)
    mqtt().publish("again", b"", qos=1)
    expect(rows).to_have_count(1)


def test_a_route_is_explained(console, amqp):
    amqp.queue("sensor.*.temperature", name="readings")
    console.get_by_role("link", name="Explain a route").click()
    press(console, "MQTT topic")
    console.get_by_label("Topic", exact=True).fill("sensor/hall/Temperature")
    console.keyboard.press("Enter")
    expect(console.get_by_text("It reaches no queue")).to_be_visible()
    expect(card(console, "Route")).to_contain_text("wants “temperature”")
    press(console, "STOMP destination")
    console.get_by_label("Destination").fill("/topic/sensor.hall.temperature")
    press(console, "Explain")
    expect(console.get_by_text("It reaches 1 queue")).to_be_visible()
    expect(console.locator(".taken .is-queue")).to_contain_text("readings")


def test_dead_letters_say_why_and_are_sent_back(console, amqp):
    dead = amqp.queue()
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    work = amqp.queue(arguments=to_dead)
    for body in (b"one", b"two", b"three"):
        amqp.publish(work, body, "")
        amqp.channel.basic_reject(amqp.channel.basic_get(work)[0].delivery_tag, False)
    console.goto(url("queues", "/", dead))
    rows = card(console, "Messages").locator("tbody tr")
    expect(rows).to_contain_text(["Rejected by a consumer"] * 3)
    press(rows.nth(1), "Send back")
    answer(console, "Send back")
    assert amqp.get(work)[2] == b"two"
    expect(rows).to_have_count(2)
    press(console, "Send all back")
    answer(console, "Send back")
    assert [amqp.get(work)[2] for _ in range(2)] == [b"one", b"three"]
    assert amqp.depth(dead) == 0


def test_mqtt_clients_are_listed_closed_and_forgotten(console, api, mqtt):
    client = mqtt.lasting(client_id="logger")
    client.subscribe("sensor/#", 1)
    client.retain("door", b"open")
    console.goto(url("connections", query="?q=logger"))
    console.locator("tbody").get_by_role("link").click()
    expect(card(console, "Subscriptions")).to_contain_text("amq.topic sensor/#")
    press(console, "Close connection")
    answer(console, "Disconnect")
    console.goto(url("sessions"))
    expect(console.locator("tbody")).to_contain_text("offline")
    console.get_by_role("link", name="logger").click()
    press(console, "End session")
    answer(console, "End")
    console.goto(url("retained"))
    console.get_by_role("link", name="door").click()
    expect(console.locator("pre")).to_have_text("open")
    press(console, "Clear")
    answer(console, "Clear")
    assert api.get("mqtt", "sessions") == api.get("mqtt", "retained", "/") == []


def test_admin(console, api, tmp_path):
    console.goto(url("admin", "vhosts"))
    press(console, "Add a virtual host")
    answer(console, "Save", {"Name": "staging"})
    console.get_by_role("link", name="Users").click()
    press(console, "Add a user")
    answer(console, "Save", {"Name": "ada", "Password": "p", "Tags": "management"})
    created = api.get("users", "ada")
    press(console, "Edit user “ada”")
    answer(console, "Save", {"Tags": "monitoring"})
    assert api.get("users", "ada") == {**created, "tags": ["monitoring"]}
    console.get_by_role("navigation", name="Admin").get_by_text("Permissions").click()
    press(console, "Grant")
    answer(console, "Save", {"User": "ada", "Read": "^public"})
    press(console, "Restrict topics")
    answer(console, "Save", {"User": "ada", "Write": "^own"})
    console.get_by_role("link", name="Policies").click()
    press(console, "Add a policy")
    policy = {"Name": "cap", "Pattern": ".", "Definition, as JSON": '{"max-length": 9}'}
    answer(console, "Save", policy)

    console.get_by_role("link", name="Definitions").click()
    with console.expect_download() as download:
        press(console, "Download")
    download.value.save_as(file := tmp_path / "definitions.json")
    exported = json.loads(file.read_text())
    assert "staging" in [it["name"] for it in exported["vhosts"]]
    assert exported["policies"][0]["definition"] == {"max-length": 9}
    assert exported["topic_permissions"][0]["write"] == "^own"
    console.get_by_role("link", name="Users").click()
    press(console, "Delete user “ada”")
    answer(console, "Delete")
    assert api.status("GET", "users", "ada") == 404
    console.get_by_role("link", name="Definitions").click()
    console.get_by_label("File").set_input_files(file)
    press(console, "Import")
    answer(console, "Import")
    assert api.get("permissions", "/", "ada")["read"] == "^public"


def test_a_user_sees_only_their_own_until_their_session_ends(broker, page, api):
    name, own = api.user("management"), api.vhost()
    api.grant(own, name, configure="")
    for vhost, queue in [("/", "theirs"), (own, "ours")]:
        api.put("queues", vhost, queue, durable=True)
    page.goto(url("queues"))
    log_in(page, name, "secret")
    expect(page.locator("tbody tr")).to_have_text([re.compile("^ours")])
    page.get_by_role("link", name="ours").click()
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("configure access")
    page.goto(url("admin"))
    tabs = page.get_by_role("navigation", name="Admin").get_by_role("link")
    expect(tabs).to_have_text(["Virtual hosts", "Policies"])
    page.goto(url())
    expect(card(page, "Messages in")).to_contain_text("All protocols")
    api.put("users", name, password="another")
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_markup_stays_text_on_every_page_and_fits_a_phone(console, api, amqp, mqtt):
    console.set_viewport_size(PHONE)
    amqp.exchange("topic", MARKUP)
    amqp.queue(MARKUP, MARKUP, MARKUP, {MARKUP: MARKUP})
    api.put("users", MARKUP, password="secret", tags=MARKUP)
    client = mqtt(client_id=MARKUP)
    client.retain(MARKUP, MARKUP.encode())
    client.subscribe(MARKUP)

    def check():
        expect(console.locator("main")).to_contain_text(MARKUP)
        assert console.locator("img").count() == 1, "only the logo"
        assert console.evaluate("document.documentElement.scrollWidth") == 360

    rows = watch(console)
    amqp.publish(
        MARKUP, json.dumps({MARKUP: 1}).encode(), MARKUP, headers={MARKUP: MARKUP}
    )
    rows.first.click()
    expect(console.get_by_role("dialog").locator("pre")).to_contain_text(MARKUP)
    check()
    console.get_by_role("link", name="Explain its route").click()
    expect(card(console, "Route")).to_contain_text(MARKUP)
    check()
    for section in ("queues", "exchanges", "sessions", "retained"):
        for path in ([section], [section, "/", MARKUP]):
            console.goto(url(*path))
            expect(console).to_have_title(
                re.compile(f"^{re.escape(path[-1])}", re.IGNORECASE)
            )
            expect(console.locator("main").locator("td, dd").first).to_be_attached()
            check()
    for section in ("connections", "admin"):
        console.goto(url(section))
        expect(console).to_have_title(re.compile(section, re.IGNORECASE))
        check()


def test_it_works_by_keyboard_and_keeps_the_focus_through_a_refresh(console, amqp):
    amqp.queue(name="work")
    console.goto(url("queues"))
    link = console.get_by_role("link", name="work")
    expect(link).to_be_visible()

    def tab():
        console.keyboard.press("Tab")
        return link.evaluate("it => it === document.activeElement")

    assert any(tab() for _ in range(40)), "Tab never reaches the link"
    amqp.publish("work", exchange="")
    expect(console.locator("tbody td").nth(2)).to_have_text("1")
    console.keyboard.press("Enter")
    expect(console.get_by_role("heading", name="work")).to_be_visible()


def test_the_pager_keeps_the_focus_on_the_last_page(console, api):
    queues = [{"name": f"q{n}", "durable": True} for n in range(51)]
    api.post("definitions", "/", queues=queues)
    console.goto(url("queues"))
    onward = console.get_by_role("button", name="Next page")
    onward.press("Enter")
    expect(onward).to_be_disabled()
    # A browser takes the focus from a disabled button only when it next draws.
    for _ in range(2):
        console.evaluate("new Promise(requestAnimationFrame)")
    expect(onward).to_be_focused()


def test_the_focus_stays_among_live_messages_when_its_row_goes(console, mqtt):
    rows, client = watch(console), mqtt()
    client.publish("first", qos=1)
    first = rows.filter(has_text="first").get_by_role("button")
    first.press("Enter")
    client.write(client.publish_packet("later", b"1") * 100)
    expect(console.get_by_text("101 messages seen")).to_be_visible()
    console.keyboard.press("Escape")
    expect(first).to_have_count(0)
    expect(card(console, "Messages").get_by_role("list")).to_be_focused()
    console.keyboard.press("Tab")
    expect(rows.first.get_by_role("button")).to_be_focused()


def test_a_phone_shows_every_link_and_tells_virtual_hosts_apart(console, api):
    console.set_viewport_size(PHONE)
    api.put("vhosts", "staging")
    console.goto(url("admin"))
    console.reload()
    links = console.get_by_role("navigation").get_by_role("link")
    expect(links.last).to_have_text("Definitions")
    for link in links.all():
        expect(link).to_be_in_viewport(ratio=0.99)
    console.goto(url("exchanges", query="?q=amq.topic"))
    expect(console.locator("tbody tr")).to_contain_text(
        ["in /", "in staging"], use_inner_text=True
    )


def test_the_theme_follows_the_system_until_it_is_switched(console):
    body = console.locator("body")
    light = body.evaluate("it => getComputedStyle(it).backgroundColor")
    console.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", light)
    press(console, "Switch between light and dark")
    console.reload()
    expect(body).to_have_css("background-color", light)
    console.emulate_media(color_scheme="light")
    press(console, "Switch between light and dark")
    expect(body).not_to_have_css("background-color", light)
