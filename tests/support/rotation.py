"""Sends each new connection of this process to the next node, whatever library makes it."""

import itertools
import socket

from ports import STANDARD_PORTS
from stomp_clients import HOST, OFFSET


class Rotation:
    """No proxy stands between, so a node sees the client's own address, pace and hang-up."""

    def __init__(self, offsets):
        self.spared_port = None
        self._offsets = itertools.cycle(offsets)

    def __enter__(self):
        connect = socket.socket.connect
        socket.socket.connect = lambda sock, address: connect(sock, self._next(address))
        return self

    def __exit__(self, *_):
        del socket.socket.connect

    def _next(self, address):
        host, port = address[:2]
        if host != HOST or port - OFFSET not in STANDARD_PORTS:
            return address
        if port == self.spared_port:
            return address
        return host, port - OFFSET + next(self._offsets)
