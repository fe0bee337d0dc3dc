"""A real GlassFish, in a folder of its own and on loopback."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

from java import BUILT, GLASSFISH, JAVA, PATIENCE, run
from ports import free_port
from stomp_clients import HOST, eventually

APPLICATION = BUILT / "glassfish/glassfish.war"
STOCK_PORTS = (3700, 3820, 3920, 4848, 6666, 8080, 8181, 8686)


class GlassFish:
    def __init__(self, folder):
        self.home = shutil.copytree(GLASSFISH, folder / "glassfish7")
        self.domain = self.home / "glassfish/domains/domain1"
        self._output = folder / "glassfish.log"
        self._launchers = []
        ports = {str(port): str(free_port()) for port in STOCK_PORTS}
        self._admin_port = ports["4848"]
        settings = self.domain / "config/domain.xml"
        text = settings.read_text().replace("0.0.0.0", HOST)
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda it: ports[it[0]], text)
        unconfined = "<network-listener (?![^>]*address=)"
        text = re.sub(unconfined, f'<network-listener address="{HOST}" ', text)
        options = "".join(f"<jvm-options>{it}</jvm-options>" for it in JAVA[1:])
        settings.write_text(text.replace("<jvm-options>", options + "<jvm-options>", 1))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        # The group has the server, and a broker that the server has started.
        for launcher in self._launchers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)
            launcher.wait()
        if failure:
            print(self.log[-20_000:])

    @property
    def log(self):
        return self._output.read_text()

    def start(self):
        with self._output.open("w") as output:
            command = self._command("start-domain", "--verbose")
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._launchers.append(
                subprocess.Popen(command, start_new_session=True, **pipes)
            )
        wait_for(lambda: "startup time" in self.log, "GlassFish has started")

    def stop(self):
        self.asadmin("stop-domain")
        self._launchers[-1].wait(PATIENCE)

    def asadmin(self, *arguments):
        done = run(*self._command(*arguments))
        assert done.returncode == 0, done.stdout
        return done.stdout

    def _command(self, *arguments):
        tool = [*JAVA, "-jar", self.home / "glassfish/modules/admin-cli.jar"]
        return [*tool, "--host", HOST, "--port", self._admin_port, *arguments]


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
