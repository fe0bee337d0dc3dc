"""Whether FerryMQ's costs grow faster than its work: each at its size, and at a tenth."""

import os
import re
import signal
import time
from pathlib import Path

from .brokers import BUILT, FERRYMQ, Bench, new_folder

BACKLOG = 20_000_000
OBJECTS = {"queues": 100_000, "bindings": 1_000_000, "retained": 1_000_000}
IDLE_SECONDS = 10

Figures = dict[str, str]


def backlog(bench: Bench, count: int) -> Figures:
    """It is killed when the backlog is full, and drained after the restart."""
    with new_folder() as folder:
        with bench.running(FERRYMQ, folder) as broker:
            filled = bench.load(broker, "backlog-fill", "--messages", count)
            os.kill(broker.pid, signal.SIGKILL)
        with bench.running(FERRYMQ, folder) as broker:
            drained = bench.load(broker, "backlog-drain", "--messages", count)
    return {
        "memory when full, MiB": f"{filled['rss_mib']:.0f}",
        "restart after `kill -9`, s": f"{broker.seconds_to_start:.2f}",
        "fill, drain, µs each": microseconds(
            filled["fill_per_s"], drained["drain_per_s"]
        ),
    }


def objects(bench: Bench, kind: str, count: int) -> Figures:
    with new_folder() as folder, bench.running(FERRYMQ, folder) as broker:
        report = bench.load(broker, f"many-{kind}", "--objects", count)
    rates = [report[f"{step}_per_s"] for step in ("declare", "route", "delete")]
    return {
        "declare, route, delete, µs each": microseconds(*rates),
        "peak memory, MiB": f"{report['rss_peak_mib']:.0f}",
    }


def microseconds(*rates: float) -> str:
    return ", ".join(f"{1e6 / rate:.1f}" for rate in rates)


def cpu_nanoseconds(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def empty(bench: Bench) -> str:
    # Of a binary that has just been written, Linux maps in megabytes that are never run.
    with (BUILT / "ferrymq").open("rb") as binary:
        os.fsync(binary)
        os.posix_fadvise(binary.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with new_folder() as folder, bench.running(FERRYMQ, folder) as broker:
        time.sleep(1)
        before = cpu_nanoseconds(broker.pid)
        time.sleep(IDLE_SECONDS)
        spent = (cpu_nanoseconds(broker.pid) - before) / 1e6
        status = Path(f"/proc/{broker.pid}/status").read_text()
        memory = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024
        crowd = bench.load(broker, "idle-connections")
    return (
        f"An empty broker is ready in {broker.seconds_to_start * 1000:.0f} ms and holds "
        f"{memory:.1f} MiB. In {IDLE_SECONDS} idle seconds it uses {spent:.1f} ms of CPU. "
        f"With {crowd['connections']:,} silent connections it uses {crowd['broker_cores']:.1%} of a core."
    )


def run(bench: Bench) -> None:
    print("| Growth | At a tenth | At the size |\n|---|--:|--:|")

    def show(subject: str, tenth: Figures, whole: Figures) -> None:
        for name, value in whole.items():
            print(f"| {subject}: {name} | {tenth[name]} | {value} |", flush=True)

    show(
        f"{BACKLOG:,} messages", backlog(bench, BACKLOG // 10), backlog(bench, BACKLOG)
    )
    for kind, count in OBJECTS.items():
        tenth, whole = objects(bench, kind, count // 10), objects(bench, kind, count)
        show(f"{count:,} {kind}", tenth, whole)
    print(f"\n{empty(bench)}")
