"""The example pages on 15670, in headless Chromium."""

import pytest
from playwright.sync_api import expect
from stomp_clients import HOST, OFFSET


@pytest.fixture
def example(idle_broker, page, tmp_path):
    (tmp_path / "enabled_plugins").write_text(
        "[ferrymq_open_mq,rabbitmq_mqtt,rabbitmq_web_stomp_examples]."
    )
    idle_broker.start()

    def open_example(title):
        page.goto(f"http://{HOST}:{15670 + OFFSET}/")
        page.get_by_role("link", name=title).click()
        expect(page.locator("#status")).to_contain_text("Connected.")
        return page

    return open_example


@pytest.mark.parametrize("path", ["web-stomp-examples/", "web-mqtt-examples/echo.html"])
def test_the_addresses_in_tutorials_lead_to_the_examples(example, page, path):
    page.goto(f"http://{HOST}:{15670 + OFFSET}/{path}")
    expect(page.get_by_role("link", name="Web STOMP")).to_be_visible()


@pytest.mark.parametrize("title", ["Web STOMP", "JSON STOMP"])
def test_a_dashboard_shows_readings(example, mqtt, title):
    page = example(title)
    mqtt().publish("sensor/hall/temperature", "21.5 °C".encode(), qos=1)
    expect(page.get_by_role("article")).to_have_text(["sensor.hall.temperature21.5 °C"])
    mqtt().publish("sensor/hall/temperature", b'{"by": "a", "celsius": 22}', qos=1)
    expect(page.get_by_role("article").locator("output")).to_have_text(["22 celsius"])
    page.get_by_label("Pretend").check()
    expect(page.get_by_role("article")).to_have_count(4)
    page.get_by_label("Password").fill("wrong")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#status")).to_contain_text("CONNECT")


@pytest.mark.parametrize("title", ["Web STOMP", "JSON STOMP"])
def test_a_title_is_the_key_as_it_was_published(example, mqtt, title):
    page = example(title)
    mqtt().publish("sensor/küche/aa:bb\\c 5%", b"1", qos=1)
    expect(page.locator("article h2")).to_have_text("sensor.küche.aa:bb\\c 5%")


def test_the_receiver_takes_messages_by_ums(example, amqp):
    page = example("UMS")
    page.get_by_role("button", name="Send one").click()
    expect(page.get_by_role("listitem")).to_contain_text(["Hello at"])
    amqp.publish("inbox", b"<b>bold</b>", "", content_type="text/plain")
    expect(page.get_by_role("listitem")).to_contain_text(["<b>bold</b>", "Hello at"])
