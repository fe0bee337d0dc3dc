"""Chooses the ports, before any client module reads them."""

import os

from ports import free_offset

os.environ.setdefault("PORT_OFFSET", str(free_offset()))
