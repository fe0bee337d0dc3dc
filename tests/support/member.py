"""What can befall any process of a cluster, be it a node or a NATS server."""

import signal
import subprocess

from broker import wait_for_log
from stomp_clients import eventually

RECOVERY = 45.0
"""Seconds allowed for what needs elections or a lapsed lease."""


class Member:
    """A subclass gives `command` and `is_ready`."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.folder = folder
        self.relays = []
        # What its command is run through, such as `nsenter` or `env`.
        self.wrapper = []
        self._process = None

    def __repr__(self):
        return self.folder.name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self.kill()

    @property
    def log(self):
        """Of all its starts."""
        wait_for_log(self._process)
        return (self.folder / "log").read_text(errors="replace")

    @property
    def output(self):
        """Of its last start."""
        return (self.folder / "output").read_text()

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def launch(self):
        """Does not wait for it to be ready."""
        assert not self.is_running
        with (
            (self.folder / "output").open("w") as output,
            (self.folder / "log").open("a") as log,
        ):
            command = [*self.wrapper, *self.command()]
            self._process = subprocess.Popen(command, stdout=output, stderr=log)

    def wait_until(self, check, what):
        def attempt():
            assert self.is_running, f"{self} has ended: {self.log[-4000:]}"
            return check()

        return eventually(attempt, f"{self} {what}; see {self.folder}", RECOVERY)

    def wait_ready(self):
        self.wait_until(self.is_ready, "is ready")
        return self

    def start(self):
        self.launch()
        return self.wait_ready()

    def stop(self):
        self._process.terminate()
        assert self._process.wait(RECOVERY) == 0, self.log[-4000:]

    def last_words(self):
        """Waits for it to end with a failure, and returns the last line of its log."""
        assert self._process.wait(RECOVERY) == 1, self.log[-4000:]
        return self.log.splitlines()[-1]

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self, how):
        """`how` is "stop" or "kill"."""
        getattr(self, how)()
        self.start()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def cut_off(self):
        """A node loses NATS, and a server the other servers. Both keep their clients."""
        assert self.relays, "the cluster was made without relays"
        for relay in self.relays:
            relay.cut()

    def heal(self):
        for relay in self.relays:
            relay.heal()
