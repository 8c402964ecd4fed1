"""The full-size drill, against a destination that honours keys and one that does not."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.load.drill import Drill, Plan
from tests.support.postgres import find_binaries


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.load", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the order of the faults")
    seed = parser.parse_args().seed
    if not find_binaries():
        parser.error("The drill needs PostgreSQL's programs. Install the package postgresql.")

    for tool in ("keyed", "plain"):
        plan, began = Plan((tool,), seed=seed), time.monotonic()
        folder = Path(tempfile.mkdtemp(prefix="ledger-drill-"))
        size = f"{plan.workers} workers, {plan.runs} runs, {plan.deliveries:,} deliveries"
        print(f"The {tool} destination: {size}.", flush=True)
        drill = Drill(plan, folder).run()
        for what, count in drill.counts.items():
            print(f"{count:>8,}  {what}")
        if drill.problems:
            print(*drill.problems, f"The workers' logs and the requests are in {folder}.", sep="\n")
            return 1
        print(f"Nothing lost, repeated or out of order, in {time.monotonic() - began:.0f} s.\n")
        shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
