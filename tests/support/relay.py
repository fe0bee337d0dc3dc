"""A TCP relay on loopback that can go silent, as a broken network does."""

import contextlib
import socket
import threading

from ports import free_port
from stomp_clients import HOST


class Relay:
    """While it is cut, bytes and hang-ups wait. They arrive late once it is healed."""

    def __init__(self, target):
        self.port, self._target = free_port(), target
        self._listener = socket.create_server((HOST, self.port))
        self._whole = threading.Event()
        self._whole.set()
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._listener.close()
        self.heal()

    def cut(self):
        self._whole.clear()

    def heal(self):
        self._whole.set()

    def alter(self, data):
        """What is passed on for `data`. A subclass may damage it."""
        return data

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, near):
        self._whole.wait()
        with near, socket.socket() as far:
            if far.connect_ex((HOST, self._target)) == 0:
                back = _in_background(self._copy, far, near)
                self._copy(near, far)
                back.join()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self._whole.wait()
                sink.sendall(self.alter(data))
        self._whole.wait()
        _hang_up(sink)


def _hang_up(sock):
    """Unlike `close`, this wakes a thread that waits on the socket."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
