"""The Spring Boot application of tests/java/spring. It is told only the broker's ports."""

import subprocess
from pathlib import Path

import pytest
import requests
from broker import Broker
from java import BUILT, JAVA, PATIENCE, class_path
from pages import strict_page
from ports import free_port
from stomp_clients import AMQP_PORT, HOST, STOMP_PORT, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * PATIENCE)]

STOMP_JS = Path(__file__).parents[1] / "browser/node_modules/@stomp/stompjs/bundles"
JOIN = """user => new Promise(resolve => {
  window.heard = [];
  window.client = new StompJs.Client({ brokerURL: `ws://${location.host}/stomp?${user}` });
  client.onConnect = () => {
    const hear = message => heard.push(message.body);
    client.watchForReceipt("last", resolve);
    client.subscribe("/topic/room", hear);
    client.subscribe("/user/queue/private", hear, { receipt: "last" });
  };
  client.activate();
})"""


class Shop:
    def __init__(self, broker, port):
        self.broker, self.url = broker, f"http://{HOST}:{port}"
        self.http = requests.Session()
        self.http.trust_env = False

    def get(self, path):
        try:
            return self.http.get(self.url + path, timeout=PATIENCE).json()
        except requests.ConnectionError:
            return None

    def post(self, path):
        return self.http.post(self.url + path, timeout=PATIENCE).text

    def wait_to_see(self, text):
        eventually(lambda: text in self.get("/seen"), f"it sees {text}", PATIENCE)

    def wait_for_relay(self):
        eventually(lambda: self.get("/relay"), "the relay is up", PATIENCE)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    port = free_port()
    libraries = (BUILT / "spring/classpath").read_text()
    command = [*JAVA, *class_path(BUILT / "spring/classes", libraries), "shop.Shop"]
    command += [f"--server.address={HOST}", f"--server.port={port}"]
    command += [f"--spring.rabbitmq.port={AMQP_PORT}", f"--stomp.port={STOMP_PORT}"]
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        shop = Shop(broker.start(), port)
        with subprocess.Popen(command) as process, shop.http:
            try:
                shop.wait_for_relay()
                yield shop
            finally:
                process.kill()


def test_a_listener_retries_and_then_dead_letters(shop):
    assert shop.post("/publish/order/impossible") == "confirmed"
    shop.wait_to_see("rejected in orders: impossible")
    assert shop.get("/seen").count("order: impossible") == 3


def test_confirms_and_returns(shop):
    assert shop.post("/publish/order/tea") == "confirmed"
    assert shop.post("/publish/nowhere/tea") == "returned: NO_ROUTE"
    assert shop.post("/publish/full/tea") == "refused"


def test_request_and_reply(shop):
    assert shop.post("/price/coffee") == "coffee costs 6"


def chat(shop, chromium):
    def say(page, destination, body):
        page.evaluate(
            "it => client.publish(it)", {"destination": destination, "body": body}
        )

    def hears(page, *texts):
        eventually(
            lambda: len(page.evaluate("heard")) >= len(texts), "it hears", PATIENCE
        )
        assert page.evaluate("heard") == list(texts)

    with strict_page(chromium) as ann, strict_page(chromium) as bob:
        for user, page in ("ann", ann), ("bob", bob):
            page.goto(shop.url)
            page.add_script_tag(path=STOMP_JS / "stomp.umd.js")
            page.evaluate(JOIN, user)
        say(ann, "/app/whisper/bob", "psst")
        hears(bob, "ann whispers psst")
        say(bob, "/app/say", "hello")
        hears(ann, "bob says hello")
        hears(bob, "ann whispers psst", "bob says hello")


def test_the_relay_reaches_a_topic_and_one_user(shop, chromium):
    chat(shop, chromium)


def test_everything_recovers_after_a_restart(shop, chromium):
    shop.broker.kill()
    eventually(lambda: not shop.get("/relay"), "the relay is down", PATIENCE)
    shop.broker.start()
    assert shop.post("/publish/order/again") == "confirmed"
    shop.wait_to_see("order: again")
    is_routed = lambda: shop.post("/publish/notice/back") == "confirmed"
    eventually(is_routed, "the listener has its queue again", PATIENCE)
    shop.wait_to_see("notice: back")
    assert shop.post("/price/tea") == "tea costs 3"
    shop.wait_for_relay()
    chat(shop, chromium)
