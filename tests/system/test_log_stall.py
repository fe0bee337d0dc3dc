"""A log that nobody reads holds up no client, and loses nothing in silence."""

import socket
import subprocess

from amqp_clients import connect
from stomp_clients import HOST, OFFSET, WAIT

REFUSALS = 100
CONNECT = b"CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n\n\0"
# The refusal quotes the name, so a few lines of the log fill the pipe.
SUBSCRIBE = b"SUBSCRIBE\nid:1\ndestination:/amq/queue/%s\n\n\0" % (b"q" * 200)


def be_refused():
    with socket.create_connection((HOST, 61613 + OFFSET), WAIT) as client:
        client.sendall(CONNECT + SUBSCRIBE)
        assert b"ERROR" in client.makefile("rb").read()


def test_clients_are_served_while_the_log_stalls_and_its_last_lines_survive(
    idle_broker,
):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen(idle_broker.command(), text=True, **pipes) as process:
        try:
            assert "is ready" in process.stdout.readline()
            for _ in range(REFUSALS):
                be_refused()
            connect().close()
            process.terminate()
            _, log = process.communicate(timeout=WAIT)
        finally:
            process.kill()
    assert process.returncode == 0
    assert log.count("closed a connection") == REFUSALS
    assert "stopping" in log
