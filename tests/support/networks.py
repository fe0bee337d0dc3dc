"""Network namespaces, for tests that need a well-known port or a second machine."""

import contextlib
import subprocess

import pytest


class Machine(contextlib.ExitStack):
    """A network of its own, with nothing on it. `enter` is put before a command to run it there."""

    def __init__(self, unshare=("unshare", "-Urn")):
        super().__init__()
        script = "ip link set lo up && echo up && exec cat"
        holder = subprocess.Popen(
            [*unshare, "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.enter_context(holder)
        if not holder.stdout.readline():
            self.close()
            pytest.skip("this machine gives no network namespace")
        self.pid = str(holder.pid)
        self.enter = ["nsenter", "--preserve-credentials", "-U", "-n", "-t", self.pid]

    def neighbour(self, own_address, its_address):
        """Another machine, with a cable to this one."""
        other = self.enter_context(Machine([*self.enter, "unshare", "-n"]))
        self._ip(f"link add name cable type veth peer name cable netns {other.pid}")
        for machine, address in ((self, own_address), (other, its_address)):
            machine._ip(f"address add {address}/24 dev cable")
            machine._ip("link set cable up")
        return other

    def unplug(self):
        """Its neighbour hears nothing more, not even that it has gone."""
        self._ip("address flush dev cable")

    def _ip(self, words):
        subprocess.run([*self.enter, "ip", *words.split()], check=True)
