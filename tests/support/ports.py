"""Ports for servers that restart, and so need theirs left alone while they are down.

A process reserves a port by locking that byte of a file which all test processes share, so
tests that run side by side never get the same one. The locks end with the process.
"""

import fcntl
import os
import random
import socket
import tempfile

STANDARD_PORTS = (1883, 5671, 5672, 8883, *range(15670, 15677))
STANDARD_PORTS += (7670, 7671, 7676, 8443, 8888)
STANDARD_PORTS += (15691, 15692, 61613, 61614)

_LOCKS = os.open(
    f"{tempfile.gettempdir()}/ferrymq-test-ports-{os.getuid()}",
    os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW,
    0o600,
)
# A lock does not keep out the process that holds it.
_own = set()


def _reserve(ports):
    """Reserves all of them or none, and says which."""
    if not _own.isdisjoint(ports):
        return False
    try:
        for port in ports:
            fcntl.lockf(_LOCKS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        for port in ports:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
    except OSError:
        _release(ports)
        return False
    _own.update(ports)
    return True


def _release(ports):
    for port in ports:
        fcntl.lockf(_LOCKS, fcntl.LOCK_UN, 1, port)
    _own.difference_update(ports)


def free_offset(ports=STANDARD_PORTS):
    """One that moves all of a broker's ports to free ones."""
    offsets = random.sample(range(2000, 3900), 1900)
    return next(n for n in offsets if _reserve([port + n for port in ports]))


def free_port():
    """Below those that the kernel gives to outgoing connections."""
    ports = random.sample(range(20000, 25000), 1000)
    return next(port for port in ports if _reserve([port]))


def release_offset(offset):
    _release([port + offset for port in STANDARD_PORTS])
