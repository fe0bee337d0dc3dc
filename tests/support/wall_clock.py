"""A wall clock that a test can set, for the processes that it starts. It needs a C compiler."""

import shutil
import struct
import subprocess

import pytest

SOURCE = b"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static const volatile int64_t *offset;

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!real_clock_gettime) {
        int file = open(getenv("WALL_CLOCK_OFFSET"), O_RDONLY | O_CLOEXEC);
        offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
        real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int result = real_clock_gettime(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += *offset;
    return result;
}
"""


class WallClock:
    """A command that follows `wrapper` sees this clock. Its steady clock is left alone."""

    def __init__(self, folder):
        if not shutil.which("cc"):
            pytest.skip("this machine has no C compiler")
        library, self._offset = folder / "wall-clock.so", folder / "wall-clock"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=SOURCE, check=True)
        self._offset.write_bytes(bytes(8))
        variables = [f"LD_PRELOAD={library}", f"WALL_CLOCK_OFFSET={self._offset}"]
        self.wrapper = ["env", *variables]

    def set_off_by(self, seconds):
        with self._offset.open("r+b") as file:
            file.write(struct.pack("q", seconds))
