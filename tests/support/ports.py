"""Ports for servers that restart, and so need theirs left alone while they are down."""

import random
import socket

STANDARD_PORTS = (1883, 5671, 5672, 8883, *range(15670, 15677))
STANDARD_PORTS += (7670, 7671, 7676, 8443, 8888)
STANDARD_PORTS += (15691, 15692, 61613, 61614)

_taken = set()


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return port not in _taken


def _take(choices):
    ports = next(ports for ports in choices if all(map(_is_free, ports)))
    _taken.update(ports)
    return ports


def free_offset():
    """One that moves all of a broker's ports to free ones."""
    offsets = random.sample(range(2000, 3900), 1900)
    moved = _take([port + n for port in STANDARD_PORTS] for n in offsets)
    return moved[0] - STANDARD_PORTS[0]


def free_port():
    """Below those that the kernel gives to outgoing connections."""
    return _take([port] for port in random.sample(range(20000, 25000), 1000))[0]


def release_offset(offset):
    _taken.difference_update(port + offset for port in STANDARD_PORTS)
