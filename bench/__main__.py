"""Print each measure beside its target, and exit 1 if one is missed."""

import argparse
import os
import platform
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from bench.measure import Measure

# Each is a module here, whose `measure(folder)` yields measures, and text to print as it is.
SECTIONS = [
    "sqlite",
    "postgres",
    "drain",
    "scale",
    "reopening",
    "attempts",
    "idle",
    "start_up",
    "faults",
    "shell",
    "forks",
    "hooks",
    "agent",
    "langgraph",
    "frameworks",
    "windows",
    "audit",
    "viewer",
    "across_runs",
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--folder", default=".", help="on the disk to measure (default: here)")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"There is no section {unknown[0]!r}. Choose from {', '.join(SECTIONS)}.")

    print(
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}."
    )
    began, missed = time.monotonic(), 0
    for name in options.sections or SECTIONS:
        print(f"\n{f'== {name} ':=<49}{'figure':>8}{'at most':>9}", flush=True)
        # Not the system's temporary folder, which may be in memory and make every sync free.
        with tempfile.TemporaryDirectory(dir=options.folder, prefix=".bench-") as folder:
            for each in import_module(f"bench.{name}").measure(Path(folder).resolve()):
                missed += show(each)
        print(f"({time.monotonic() - began:.0f} s so far)")
    print(f"\n{missed} missed.")
    return int(missed > 0)


def show(result: Measure | str) -> bool:
    """Print a result, and say whether it misses its target."""
    if isinstance(result, str):
        print(result, flush=True)
        return False
    name, figure, target, detail = result
    verdict = "MISSED" if figure > target else "ok"
    print(f"{name:<49}{figure:>8.2f}{target:>9.3g}  {verdict:<8}{detail}", flush=True)
    return figure > target


if __name__ == "__main__":
    sys.exit(main())
