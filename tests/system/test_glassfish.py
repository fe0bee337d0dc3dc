"""A real GlassFish runs the application of tests/java/glassfish, set up as the manual says."""

import contextlib
import os
import signal

import pytest
from broker import BINARY
from glassfish import APPLICATION, GlassFish, take_results, wait_for
from java import PATIENCE, RealImqcmd
from jms_client import Jms
from openmq_clients import HOST
from openmq_services import MAPPER_PORT, WS_PORT, is_open, mapped

pytestmark = [pytest.mark.slow, pytest.mark.timeout(4 * PATIENCE)]

SERVICE = "server.jms-service"
JMS_HOST = f"{SERVICE}.jms-host.default_JMS_host"


def connect():
    return Jms().login().start()


def use_the_application(glassfish, restart_broker):
    assert "pinged successfully" in glassfish.asadmin("jms-ping").lower()
    glassfish.asadmin("deploy", APPLICATION)
    with connect() as client:
        client.send("orders", b"easy")
        client.send("orders", b"difficult")
        client.send("topic:news", b"first")
        expected = ["news: first", "order again: difficult", "order: easy"]
        assert take_results(client, 3) == expected

    restart_broker()
    with connect() as client:
        # The subscriber has yet to come back.
        client.send("topic:news", b"second")
        client.send("orders", b"later")
        assert take_results(client, 2) == ["news: second", "order: later"]
        client.send("orders", b"last")
        assert take_results(client, 1) == ["order: last"]


def test_a_remote_broker(broker, tmp_path):
    with GlassFish(tmp_path) as glassfish:
        glassfish.asadmin("start-domain")
        glassfish.asadmin(
            "set",
            f"{SERVICE}.type=REMOTE",
            f"{JMS_HOST}.host={HOST}",
            f"{JMS_HOST}.port={MAPPER_PORT}",
            f"{JMS_HOST}.admin-user-name=guest",
            f"{JMS_HOST}.admin-password=guest",
        )
        glassfish.asadmin("stop-domain")
        glassfish.asadmin("start-domain")
        use_the_application(glassfish, lambda: broker.restart("stop"))


@contextlib.contextmanager
def ending_the_broker_of(folder):
    """GlassFish leaves its broker running if it is killed."""
    try:
        yield
    finally:
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{process}/cmdline") as line:
                if line.read().startswith(str(folder / "glassfish7/mq/bin/imqbrokerd")):
                    os.kill(int(process), signal.SIGKILL)


def test_glassfish_starts_the_broker_itself(tmp_path):
    with ending_the_broker_of(tmp_path), GlassFish(tmp_path) as glassfish:
        link = glassfish.home / "mq/bin/imqbrokerd"
        link.rename(link.with_suffix(".open-mq"))
        link.symlink_to(os.path.abspath(BINARY))
        arguments = "-Dimq.service.activelist=jms,admin,wsjms"
        arguments += f" -Dimq.wsjms.ws.port={WS_PORT} -Dimq.hostname={HOST}"
        glassfish.asadmin("start-domain")
        glassfish.asadmin(
            "set",
            f"{SERVICE}.type=LOCAL",
            f"{SERVICE}.start-args={arguments}",
            f"{JMS_HOST}.port={MAPPER_PORT}",
            f"{JMS_HOST}.lazy-init=false",
        )
        glassfish.asadmin("stop-domain")
        glassfish.asadmin("start-domain")
        imqcmd = RealImqcmd(tmp_path, MAPPER_PORT, "admin", "admin")

        def restart_broker():
            assert "Successfully restarted" in imqcmd(
                "restart", "bkr", "-f", "-rtm", "3", "-rtr", "60"
            )

        use_the_application(glassfish, restart_broker)
        assert set(mapped()[1]) == {"portmapper", "jms", "admin", "wsjms"}
        assert "reader" in imqcmd("list", "dur")
        log = glassfish.domain / "imq/instances/imqbroker/log/log.txt"
        assert log.read_text().count("ready") == 2

        glassfish.asadmin("stop-domain")
        wait_for(lambda: not is_open(MAPPER_PORT), "the broker has stopped")
