"""A real GlassFish runs the application of tests/java/glassfish, set up as the manual says."""

import os

import pytest
from broker import BINARY
from commands import Commands
from glassfish import APPLICATION, GlassFish, take_results, wait_for
from java import PATIENCE, RealImqcmd
from jms_client import Jms
from openmq_clients import HOST
from openmq_services import MAPPER_PORT, WS_PORT, is_open, mapped

pytestmark = [pytest.mark.slow, pytest.mark.timeout(4 * PATIENCE)]

SERVICE = "server.jms-service"
JMS_HOST = f"{SERVICE}.jms-host.default_JMS_host"
POOL = (
    "resources.connector-connection-pool.jms/__defaultConnectionFactory-Connection-Pool"
)


def use_the_application(glassfish, restart_broker, *login):
    def connect():
        return Jms().login(*login).start()

    assert "JMS-ping command executed successfully" in glassfish.asadmin("jms-ping")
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
        # A bean may be back before the pool that it reports through, and then tries again.
        news, order = take_results(client, 2)
        assert news == "news: second"
        assert order in ("order: later", "order again: later")
        client.send("topic:news", b"last")
        assert take_results(client, 1) == ["news: last"]


def test_a_remote_broker(broker, tmp_path):
    ferrymq = Commands(broker.data)
    ferrymq("add_user", "app", "secret")
    ferrymq("set_permissions", "app", ".*", ".*", ".*")
    ferrymq("delete_user", "guest")
    with GlassFish(tmp_path) as glassfish:
        glassfish.start()
        glassfish.asadmin(
            "set",
            f"{SERVICE}.type=REMOTE",
            f"{JMS_HOST}.host={HOST}",
            f"{JMS_HOST}.port={MAPPER_PORT}",
            f"{JMS_HOST}.admin-user-name=app",
            f"{JMS_HOST}.admin-password=secret",
            f"{POOL}.property.UserName=app",
            f"{POOL}.property.Password=secret",
        )
        login = "UserName=app:Password=secret"
        glassfish.asadmin(
            "create-resource-adapter-config", "--property", login, "jmsra"
        )
        glassfish.stop()
        glassfish.start()
        use_the_application(glassfish, lambda: broker.restart("stop"), "app", "secret")


def test_glassfish_starts_the_broker_itself(tmp_path):
    with GlassFish(tmp_path) as glassfish:
        link = glassfish.home / "mq/bin/imqbrokerd"
        link.rename(link.with_suffix(".open-mq"))
        link.symlink_to(os.path.abspath(BINARY))
        arguments = "-Dimq.service.activelist=jms,admin,wsjms"
        arguments += f" -Dimq.wsjms.ws.port={WS_PORT} -Dimq.hostname={HOST}"
        glassfish.start()
        glassfish.asadmin(
            "set",
            f"{SERVICE}.type=LOCAL",
            f"{SERVICE}.start-args={arguments}",
            f"{JMS_HOST}.port={MAPPER_PORT}",
            f"{JMS_HOST}.lazy-init=false",
        )
        glassfish.stop()
        glassfish.start()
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

        glassfish.stop()
        wait_for(lambda: not is_open(MAPPER_PORT), "the broker has stopped")
