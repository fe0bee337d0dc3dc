"""Work that is large in one way, each on a new broker: many sessions, queues or readers."""

import math
import sys

import delays
import footprint
import usage

CASES = footprint.CASES | delays.CASES


def run(times: float, only: str) -> bool:
    """Returns whether every figure kept to its limit."""
    chosen = {name: case for name, case in CASES.items() if only in name}
    if not chosen:
        sys.exit(f"no case is called {only}; there are: {'; '.join(CASES)}")
    print("| Case | Size | Figure | Measured | Limit | |")
    print("|---|---|---|--:|--:|---|")
    all_hold = True
    for name, case in chosen.items():
        size = math.ceil(case.size * times)
        with usage.running() as broker:
            for figure in case.run(broker, size):
                all_hold &= figure.holds()
                cells = [name, f"{size:,} {case.counts}", figure.name]
                cells += [f"{figure.value:,.1f}", f"{figure.limit:,.0f}"]
                cells.append("" if figure.holds() else "too much")
                print(f"| {' | '.join(cells)} |", flush=True)
    return all_hold
