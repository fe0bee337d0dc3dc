"""Measures the broker under clients that misbehave, under long use, and at scale. Linux only."""

import argparse
import os
import resource
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=str(ROOT / "target/dist/ferrymq"))
    parser.add_argument("--port-offset", default="1700")
    trials = parser.add_subparsers(dest="trial", required=True)
    neglect = trials.add_parser("neglect", help="clients that do not read or settle")
    neglect.add_argument("--megabytes", type=int, default=1000)
    neglect.add_argument("--size", type=int, default=1000, help="of each body")
    neglect.add_argument("--only", default="", help="a part of a case's name")
    soak = trials.add_parser("soak", help="mixed load that comes and goes")
    soak.add_argument("--minutes", type=float, default=60)
    scale = trials.add_parser("scale", help="many sessions, queues or readers")
    scale.add_argument("--times", type=float, default=1, help="multiplies each size")
    scale.add_argument("--only", default="", help="a part of a case's name")
    options = parser.parse_args()

    # The test clients read these when they are imported.
    os.environ.update(FERRYMQ=options.binary, PORT_OFFSET=options.port_offset)
    sys.path.append(str(ROOT / "tests/support"))
    import neglect as neglecting
    import scale as scaling
    import soak as soaking

    if options.trial == "soak":
        holds = soaking.run(options.minutes * 60)
    elif options.trial == "scale":
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        holds = scaling.run(options.times, options.only)
    else:
        holds = neglecting.run(options.megabytes * 10**6, options.size, options.only)
    return 0 if holds else 1


sys.exit(main())
