"""Print each measure beside its target, and exit 1 if one is missed."""

import argparse
import os
import platform
import sqlite3
import sys
import tempfile
from itertools import chain
from pathlib import Path

from bench import agent, langgraph, shell, store


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--folder", default=".", help="on the disk to measure (default: here)")
    options = parser.parse_args()

    print(
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. "
        f"{options.messages:,} messages of {store.MESSAGE_BYTES} bytes.\n"
    )
    print(f"{'measure':<46}{'figure':>8}{'at most':>9}")
    missed = False
    # Not the system's temporary folder, which may be in memory and make every sync free.
    with tempfile.TemporaryDirectory(dir=options.folder, prefix=".bench-") as folder:
        at = Path(folder)
        for each in chain(
            store.measure(at, options.messages),
            shell.measure(at),
            agent.measure(at),
            langgraph.measure(at),
        ):
            over = each.figure > each.target
            missed |= over
            verdict = "MISSED" if over else "ok"
            line = f"{each.name:<46}{each.figure:>8.2f}{each.target:>9g}  {verdict:<8}{each.detail}"
            print(line, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
