"""Chooses the ports, before any client module reads them, and the order of the files."""

import os
from collections import Counter

from ports import free_offset

# A worker inherits its parent's offset, and needs one of its own to start brokers.
needs_own = "PYTEST_XDIST_WORKER" in os.environ and not os.environ.get("OTHER_BROKER")
if needs_own or "PORT_OFFSET" not in os.environ:
    os.environ["PORT_OFFSET"] = str(free_offset())


def pytest_collection_modifyitems(items):
    """The files with most slow tests start first, so that no worker is left with one at the end."""
    slow_tests = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (-slow_tests[item.path], item.path))
