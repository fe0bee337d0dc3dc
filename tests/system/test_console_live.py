"""The console's Live page, off its straight path."""

import json
import re
import time
from urllib.parse import quote

import pytest
from console_pages import PHONE, card, log_in, press, url, watch
from mqtt_clients import Kind
from playwright.sync_api import expect

CONTRAST = """element => {
  const luminance = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((it) => it / 255)
      .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const text = luminance(getComputedStyle(element).color);
  const back = luminance(getComputedStyle(element.closest(".card")).backgroundColor);
  return Math.max(text / back, back / text);
}"""


@pytest.mark.parametrize("qos", [1, 2])
def test_a_message_that_a_full_queue_refuses_is_shown_so(console, amqp, mqtt, qos):
    amqp.queue("a", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    rows, client = watch(console), mqtt()
    for number in 1, 2:
        client.write(client.publish_packet("a", b"m", qos, id=number))
        client.expect(Kind.PUBACK if qos == 1 else Kind.PUBREC)
    expect(rows.locator(".fate")).to_have_text(["refused", "1 queue"])
    rows.first.click()
    expect(console.get_by_role("dialog")).to_contain_text("the queue is full")


@pytest.mark.slow
def test_a_long_pause_keeps_the_last_values_and_says_what_it_lacks(console, mqtt):
    watch(console)
    client = mqtt()
    client.publish("door", b"closed", qos=1)
    expect(card(console, "Topics")).to_contain_text("doorclosed")
    press(console, "Pause")
    client.publish("door", b"open", qos=1)
    client.publish("window", b"ajar", qos=1)
    # The broker samples what comes faster than 200 a second.
    waiting, start = 2, time.monotonic()
    while waiting < 5010:
        if waiting < 800 + 190 * (time.monotonic() - start):
            client.write(client.publish_packet("noise", b"1") * 8)
            waiting += 8
        else:
            time.sleep(0.02)
    expect(console.get_by_text("5,010 waiting")).to_be_visible()
    press(console, "Resume")
    expect(card(console, "Topics")).to_contain_text(
        re.compile("dooropen2.*windowajar1")
    )
    expect(console.get_by_text("lacks the first 10 messages")).to_be_visible()


def test_a_paused_capture_outlasts_a_visit_to_explain(console, mqtt):
    rows = watch(console)
    mqtt().retain("door", b"open")
    expect(rows).to_have_count(1)
    press(console, "Pause")
    rows.first.click()
    expect(console.get_by_role("dialog")).to_contain_text("QoS1Retainyes")
    console.get_by_role("link", name="Explain its route").click()
    expect(console.get_by_text("It reaches no queue")).to_be_visible()
    console.go_back()
    expect(console.get_by_text("Paused")).to_be_visible()
    expect(rows).to_contain_text(["door"])
    expect(console.get_by_text("while you were on another page")).to_be_visible()


def test_a_pattern_that_can_match_nothing_gets_a_hint(console):
    hints = {
        "sensor/*/temperature": "the wildcard for one level is +",
        "sensor.+.temperature": "the wildcard for one word is *",
        "sensor*": "has to be a whole word",
        "sensor/#/temperature": "# can only come last",
    }
    for pattern, hint in hints.items():
        watch(console, f"?key={quote(pattern, safe='')}")
        expect(console.locator(".notice")).to_contain_text(hint)
    for pattern in "sensor/+/v1.2/#", "order.*.#.eu":
        watch(console, f"?key={quote(pattern, safe='')}")
        expect(console.locator(".notice")).to_have_count(0)


def test_a_user_learns_what_they_may_not_read(broker, page, api):
    name = api.user("management")
    api.grant("/", name, read="")
    page.goto(url("live"))
    log_in(page, name, "secret")
    expect(page.get_by_text("You may read nothing")).to_be_visible()
    api.grant("/", name)
    api.put("topic-permissions", "/", name, exchange="amq.topic", write="", read="^own")
    page.reload()
    expect(
        page.get_by_text("only the topics that your topic permissions")
    ).to_be_visible()


def test_the_plot_passes_over_times_and_tells_large_numbers_apart(console, mqtt):
    watch(console)
    client = mqtt()
    for step in range(3):
        reading = {
            "sent": int(time.time() * 1000),
            "ts": step,
            "total": 1_235_000 + 7 * step,
        }
        client.publish("meter", json.dumps(reading).encode(), qos=1)
    plot = card(console, "Plot")
    expect(plot.locator(".legend")).to_have_text("meter1,235,014")
    labels = plot.locator(".rule").all_text_contents()
    assert len(set(labels)) == len(labels) > 2
    assert (
        plot.locator(".rule span").first.bounding_box()["x"] > plot.bounding_box()["x"]
    )


def test_long_topics_show_their_ends_and_counts_can_be_read(console, mqtt):
    console.set_viewport_size(PHONE)
    rows, client = watch(console), mqtt()
    for end in "inlet", "outlet":
        client.retain(f"plant/{'pressure-' * 50}{end}", b"1")

    def check(names):
        expect(names).to_have_count(2)
        for name in names.all():
            assert name.text_content().endswith("let")
            # The last letter is drawn where it can be seen.
            assert name.evaluate(
                """it => {
                  it.scrollIntoView({ block: "end" });
                  const text = document.createTreeWalker(it, NodeFilter.SHOW_TEXT).lastChild();
                  const range = new Range();
                  range.setStart(text, text.length - 1);
                  range.setEnd(text, text.length);
                  const { x, y, width, height } = range.getBoundingClientRect();
                  return it.contains(document.elementFromPoint(x + width / 2, y + height / 2));
                }"""
            )

    check(rows.locator(".topic"))
    check(card(console, "Topics").locator(".word", has_text="pressure"))
    for scheme in "dark", "light":
        console.emulate_media(color_scheme=scheme)
        assert console.locator(".level small").first.evaluate(CONTRAST) >= 4.5
    console.goto(url("retained"))
    check(console.locator("tbody a"))
