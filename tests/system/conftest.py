"""Tests of FerryMQ's own promises. Each has a broker to itself, to set up and to kill."""

import contextlib

import pytest
from api_client import Api
from broker import Broker
from console_pages import log_in, url
from jms_client import Jms
from mosquitto_site import Site
from mqtt_clients import MqttClients
from openmq_clients import Clients
from pages import launch_chromium, strict_page
from playwright.sync_api import expect
from stomp_clients import Amqp, StompClients


@pytest.fixture
def idle_broker(tmp_path):
    """Not yet started."""
    with Broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def broker(idle_broker):
    return idle_broker.start()


@pytest.fixture
def site(tmp_path):
    """Mosquitto's files, which nothing serves yet."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def amqp(idle_broker):
    with Amqp() as view:
        yield view


@pytest.fixture
def stomp(idle_broker):
    with StompClients() as clients:
        yield clients


@pytest.fixture
def mqtt(idle_broker):
    with MqttClients() as clients:
        yield clients
        # The data folder goes with the test, so nothing needs clearing.
        clients.stored.clear()
        clients.retained.clear()


@pytest.fixture
def api(idle_broker):
    client = Api()
    yield client
    client.http.close()


@pytest.fixture
def mq(idle_broker):
    with Clients() as clients:
        yield clients


@pytest.fixture
def jms(idle_broker):
    """Opens a connection that has logged in and started."""
    with contextlib.ExitStack() as opened:
        yield lambda **login: opened.enter_context(Jms()).login(**login).start()


@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    with strict_page(chromium) as page:
        yield page


@pytest.fixture
def console(broker, page):
    page.goto(url())
    log_in(page)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page
