"""A broker of its own for a trial, and what that uses."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from broker import Broker

LONGEST_SETTLING_SECONDS = 120


@contextlib.contextmanager
def running() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        yield broker.start()


def megabytes(broker: Broker, field: str) -> float:
    """`VmRSS` is the resident memory, and `VmHWM` its peak."""
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def reset_peak(broker: Broker) -> float:
    """Returns the resident memory, which is the peak now."""
    Path(f"/proc/{broker.pid}/clear_refs").write_text("5")
    return megabytes(broker, "VmHWM")


def cpu_seconds(broker: Broker) -> float:
    after_name = Path(f"/proc/{broker.pid}/stat").read_text().rsplit(")", 1)[1]
    user, system = after_name.split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def settle(broker: Broker) -> None:
    """Waits until the broker has done next to nothing for a second."""
    for _ in range(LONGEST_SETTLING_SECONDS):
        before = cpu_seconds(broker)
        time.sleep(1)
        if cpu_seconds(broker) - before < 0.015:
            return


def descriptors(broker: Broker) -> int:
    return len(os.listdir(f"/proc/{broker.pid}/fd"))


def disk_megabytes(broker: Broker) -> float:
    blocks = 0
    for file in broker.data.iterdir():
        with contextlib.suppress(FileNotFoundError):
            blocks += file.stat().st_blocks
    return blocks * 512 / 1e6
