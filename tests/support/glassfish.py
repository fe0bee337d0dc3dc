"""A real GlassFish, in a folder of its own and on loopback."""

import contextlib
import os
import re
import shutil
import signal

from java import BUILT, GLASSFISH, JAVA, PATIENCE, run
from ports import free_port
from stomp_clients import HOST, eventually

APPLICATION = BUILT / "glassfish/glassfish.war"
STOCK_PORTS = (3700, 3820, 3920, 4848, 6666, 8080, 8181, 8686)


class GlassFish:
    def __init__(self, folder):
        self.home = shutil.copytree(GLASSFISH, folder / "glassfish7")
        self.domain = self.home / "glassfish/domains/domain1"
        ports = {str(port): str(free_port()) for port in STOCK_PORTS}
        self._admin_port = ports["4848"]
        settings = self.domain / "config/domain.xml"
        text = settings.read_text().replace("0.0.0.0", HOST)
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda it: ports[it[0]], text)
        text = text.replace(
            "<network-listener ", f'<network-listener address="{HOST}" '
        )
        options = "".join(f"<jvm-options>{it}</jvm-options>" for it in JAVA[1:])
        settings.write_text(text.replace("<jvm-options>", options + "<jvm-options>", 1))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.log[-20_000:])
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    @property
    def pid(self):
        return int((self.domain / "config/pid").read_text())

    @property
    def log(self):
        return (self.domain / "logs/server.log").read_text()

    def run(self, *arguments):
        tool = [*JAVA, "-jar", self.home / "glassfish/modules/admin-cli.jar"]
        return run(*tool, "--host", HOST, "--port", self._admin_port, *arguments)

    def asadmin(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stdout
        return done.stdout


def take_results(client, count):
    """What the application has reported, in any order."""
    consumer = client.consume("results")
    client.socket.settimeout(PATIENCE)
    messages = [client.message(consumer) for _ in range(count)]
    for message in messages:
        client.acknowledge(message)
    client.cancel(consumer)
    return sorted(message.body.decode() for message in messages)


def wait_for(check, what):
    return eventually(check, what, PATIENCE)
