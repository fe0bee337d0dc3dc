"""The Java programs of tests/java, and what comes with GlassFish. `tests/run` builds them."""

import os
import subprocess
from pathlib import Path

from stomp_clients import HOST

BUILT = Path(__file__).parents[2] / "target/java"
GLASSFISH = BUILT / "glassfish/glassfish7"
OPEN_MQ = GLASSFISH / "mq"
# Java starts in half the time without its optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
PATIENCE = 240  # in seconds, for a busy machine


def run(*command, stdin=""):
    """Both of its outputs come as one."""
    return subprocess.run(
        command,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def class_path(*parts):
    return ["-cp", os.pathsep.join(map(str, parts))]


def pass_jms_scenarios(address, *options):
    """Runs every scenario with Open MQ's own client. `options` are Java's."""
    # This release's imq.jar lacks a class for basic logins, which imqutil.jar has.
    client = ["imq.jar", "imqutil.jar", "tyrus-standalone-client.jar"]
    path = class_path(BUILT / "jms/classes", *(OPEN_MQ / "lib" / it for it in client))
    done = run(*JAVA, *path, *options, "JmsScenarios", address)
    assert done.returncode == 0, done.stdout
    assert "PASS large_message" in done.stdout


class RealImqcmd:
    """Open MQ's own tool, logged in to the broker with that port mapper."""

    def __init__(
        self, folder, port, user="guest", password="guest", host=HOST, java=JAVA
    ):
        self._java = java
        passfile = folder / f"passfile-{user}"
        passfile.write_text(f"imq.imqcmd.password={password}\n")
        self._login = ["-b", f"{host}:{port}", "-u", user, "-passfile", passfile]

    def run(self, *arguments, stdin=""):
        path = class_path(OPEN_MQ / "lib/imqadmin.jar")
        main = "com.sun.messaging.jmq.admin.apps.broker.BrokerCmd"
        return run(*self._java, *path, main, *arguments, *self._login, stdin=stdin)

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def fails(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 1, done.stdout
        return done.stdout
