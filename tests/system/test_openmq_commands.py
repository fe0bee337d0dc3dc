"""The links imqbrokerd and imqcmd."""

import pytest
from commands import Commands
from openmq_clients import HOST, OFFSET
from openmq_services import MAPPER_PORT, WS, WS_PORT, StompAt, mapped, round_trip

PLACED = ["--bind", HOST, "--port-offset", str(OFFSET)]


@pytest.fixture
def imqcmd(tmp_path):
    """It knows of no data folder, only of a home."""
    link = Commands(tmp_path / "data").link(tmp_path / "bin", "imqcmd")
    link.env = {"HOME": str(tmp_path)}
    return link


@pytest.fixture
def imqbrokerd(idle_broker, imqcmd, tmp_path):
    def start(*arguments):
        command = [tmp_path / "bin/imqbrokerd", *arguments, *PLACED]
        return idle_broker.start(command=command, env=imqcmd.env)

    return start


def rows(listing):
    """Of the second table, without its three lines of dashes and two of headings."""
    return [line.split() for line in listing.split("\n\n")[2].splitlines()[4:]]


def test_imqbrokerd_starts_the_broker_and_imqcmd_lists_it(imqbrokerd, imqcmd):
    imqbrokerd("-Dimq.service.activelist=wsjms,admin", "-tty")
    with StompAt(WS) as client:
        client.subscribe("/topic/news", {"ack": "client"})
        client.send("/topic/news", "today")
        client.message()
        client.send("/queue/news", "1")
        client.send("/queue/news", "four")
        where = ["-b", f":{MAPPER_PORT}"]
        listing = imqcmd("list", "dst", *where, "-u", "admin", "-passfile", "unread")
        queues = imqcmd(*where, "list", "dst", "-t", "q")
    assert listing.startswith("Listing all the destinations on the broker specified by")
    assert f"localhost    {MAPPER_PORT}\n" in listing
    assert "Successfully listed destinations." in listing
    assert [" ".join(row) for row in rows(listing) if row[0] != "mq.sys.dmq"] == [
        "news Queue RUNNING - - 0 - 2 0 0 - 2.5",
        "news Topic RUNNING - - 1 - 1 0 1 - 5.0",
    ]
    assert {row[1] for row in rows(queues)} == {"Queue"}


def test_an_instance_has_its_own_settings_and_data(imqbrokerd, imqcmd, tmp_path):
    instance = tmp_path / "var/instances/shop"
    for name, text in [
        ("props/config.properties", "imq.service.activelist=wsjms\n"),
        ("etc/passwd", ""),
    ]:
        (instance / name).parent.mkdir(parents=True)
        (instance / name).write_text(text)
    arguments = ["-name", "shop", "-port", "7671", "-loglevel", "WARNING"]
    arguments += ["-vmargs", "-Xmx1g -Dimq.autocreate.topic=false"]
    broker = imqbrokerd(*arguments, "-varhome", tmp_path / "var")
    port = 7671 + OFFSET
    services = {"portmapper": ("tcp", port), "wsjms": ("ws", WS_PORT)}
    assert mapped(port) == ("shop", services)
    assert str(instance / "ferrymq") in broker.banner
    assert "etc/passwd has no effect" in broker.log
    assert "INFO" not in broker.log
    with StompAt(WS) as client:
        client.refused("SEND", {"destination": "/topic/t"}, "x")
    assert "IMQ_VARHOME" in imqcmd.fails("list", "dst", "-b", f":{port}")
    imqcmd.env["IMQ_VARHOME"] = str(tmp_path / "var")
    assert "Successfully" in imqcmd("list", "dst", "-b", f"localhost:{port}")


def test_a_named_instance_is_found_by_its_port(imqbrokerd, imqcmd):
    broker = imqbrokerd("-name", "second", "-silent")
    round_trip(WS)
    assert broker.log == ""
    assert "Queue" in imqcmd("list", "dst", "-b", f"{HOST}:{MAPPER_PORT}")
    refusal = imqcmd.fails("list", "dst", "-b", f":{WS_PORT}")
    assert f"port mapper on port {WS_PORT}" in refusal


def test_what_the_links_cannot_do_is_refused(imqcmd, tmp_path):
    assert "-b must be" in imqcmd.fails("list", "dst", "-b", ":jms")
    assert "possible values: list" in imqcmd.fails("pause", "dst")
    imqbrokerd = Commands(tmp_path / "data", tmp_path / "bin/imqbrokerd")
    assert imqbrokerd("-version").startswith("imqbrokerd 0.")
    assert "-reset" in imqbrokerd.fails("-reset", "store")
    assert "-name must be" in imqbrokerd.fails("-name", "../other")
    assert "cannot read missing" in imqbrokerd.fails("-passfile", "missing")
    assert "name=value" in imqbrokerd.fails("-Dimq.service.activelist")
