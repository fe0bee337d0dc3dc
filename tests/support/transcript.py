"""The transcript that must hold for RabbitMQ's rabbitmqctl and for FerryMQ's."""

from broker import ROOT


def transcript():
    """Each command, with the lines that it prints and its exit code."""
    text = (ROOT / "tests/system/rabbitmqctl.txt").read_text().replace("→", "\t")
    for entry in text.split("\n$ ")[1:]:
        command, *lines = entry.splitlines()
        code = int(lines.pop()[2:]) if lines and lines[-1].startswith("! ") else 0
        yield command, lines, code
