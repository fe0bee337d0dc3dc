"""Runs the real binary, on loopback and at the ports that the clients use."""

import os
import signal
import subprocess
from pathlib import Path

from stomp_clients import HOST, OFFSET, WAIT, eventually

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("FERRYMQ", ROOT / "target/debug/ferrymq")


def ferrymq(*arguments, env=None):
    """Runs a command to its end."""
    return _run([BINARY, *arguments], env)


def _run(command, env=None):
    return subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=WAIT, check=False
    )


def wait_for_log(process):
    """Returns once a broker has written all that it has logged so far."""

    def is_written():
        try:
            threads = Path(f"/proc/{process.pid}/task").glob("*/stat")
            states = [it.read_text() for it in threads]
        except OSError:
            return process.poll() is not None
        return not any("(log) R" in it or "(log) D" in it for it in states)

    if process:
        eventually(is_written, "the log is written")


class Broker:
    """One data folder, and the process that serves it now."""

    def __init__(self, folder):
        self.data = folder / "data"
        self.banner = ""
        self._config = folder / "rabbitmq.conf"
        self._log = folder / "log"
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self.stop()
        assert "panicked" not in self.log

    @property
    def log(self):
        wait_for_log(self._process)
        return self._log.read_text() if self._log.exists() else ""

    @property
    def pid(self):
        return self._process.pid

    def command(self, config="", offset=OFFSET):
        self._config.write_text(config)
        places = ["--data-dir", self.data, "--config", self._config]
        return [BINARY, "serve", "--bind", HOST, "--port-offset", str(offset), *places]

    def complaint(self, config="", offset=OFFSET):
        """Runs a start that must fail, and returns its one line."""
        done = _run(self.command(config, offset))
        assert (done.returncode, done.stdout) == (1, "")
        (line,) = done.stderr.splitlines()
        return line

    def launch(self, config="", command=None, env=None):
        """Does not wait for the broker to be ready."""
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                command or self.command(config),
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                text=True,
            )

    def start(self, config="", command=None, env=None):
        """Returns once the broker has printed its table, which ends in a blank line."""
        self.launch(config, command, env)
        self.banner = ""
        while self.banner.count("\n\n") < 2:
            line = self._process.stdout.readline()
            assert line, f"the broker did not start: {self.log}"
            self.banner += line
        return self

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self):
        process, self._process = self._process, None
        try:
            return process.wait(WAIT)
        finally:
            process.kill()
            process.stdout.close()

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def restart(self, how):
        """`how` is "stop" or "kill". The settings stay."""
        getattr(self, how)()
        self.start(self._config.read_text())
