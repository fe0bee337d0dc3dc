"""The signals that rotate a log never stop the broker."""

import os
import signal

import pytest
from amqp_clients import connect
from stomp_clients import eventually

pytestmark = pytest.mark.parametrize(
    "number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
)


def test_a_broker_with_no_log_file_goes_on_serving(broker, number):
    with connect() as connection:
        broker.signal(number)
        eventually(lambda: number.name in broker.log, "the signal is logged")
        connection.channel().queue_declare("q")


def test_a_broker_that_is_still_reading_its_settings_goes_on(
    idle_broker, tmp_path, number
):
    (tmp_path / "conf.d").mkdir()
    pipe = tmp_path / "conf.d/slow.conf"
    os.mkfifo(pipe)
    idle_broker.launch()
    # Opening returns once the broker reads, and the broker waits until this is closed.
    with pipe.open("w"):
        idle_broker.signal(number)
    eventually(lambda: "ready" in idle_broker.log, "the broker is ready")
    connect().close()
