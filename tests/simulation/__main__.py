"""`make soak`: as many schedules as fit in the time, then real SIGKILLs."""

import argparse
import gc
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulation.bugs import BUGS
from tests.simulation.kills import Broken, kill_many, processes
from tests.simulation.machine import Machine
from tests.simulation.schedule import Seed, explore, simulate

REPORT_SECONDS = 60


def explore_for(seconds, number, stride):
    """One core's share. Returns the next seed, its counts, and the first failure if any."""
    deadline, counts, faults = time.monotonic() + seconds, Counter(), Counter()
    with Machine() as machine:
        gc.freeze()  # Or each collection would walk all that the imports made.
        while time.monotonic() < deadline:
            for result in explore(machine, [number]):
                swept = result.seed.crash_at is not None
                counts.update(schedules=1, swept=swept, commits=result.boundaries // 2)
                counts["reopened"] += result.reopened.total()
                faults += result.faults
                if result.violation:
                    return number, counts, faults, result.complaint()
            number += stride
    return number, counts, faults, None


def soak(seconds, first, cores):
    print(f"Simulating for {seconds:g} s on {cores} cores, from seed {first}.", flush=True)
    counts, faults, started = Counter(), Counter(), time.monotonic()
    seeds = range(first, first + cores)
    with ProcessPoolExecutor(cores, processes) as pool:
        while (left := started + seconds - time.monotonic()) > 0:
            shares = [pool.submit(explore_for, min(left, REPORT_SECONDS), n, cores) for n in seeds]
            seeds, *tallies, complaints = zip(*(each.result() for each in shares), strict=True)
            counts, faults = sum(tallies[0], counts), sum(tallies[1], faults)
            if any(complaints):
                sys.exit("\n".join(filter(None, complaints)))
            print(f"{time.monotonic() - started:6.0f} s  {counts['schedules']:,}", flush=True)
    for fault, count in sorted(faults.items()):
        print(f"{count:>12,}  {fault}")
    print(
        f"{counts['schedules']:,} schedules, no violation. {counts['swept']:,} of them were crash "
        f"sweeps. They met {faults.total():,} faults in about {counts['commits']:,} commits. "
        f"A run from its snapshot equalled its whole replay {counts['reopened']:,} times."
    )


def kill(kills, seed):
    print(f"Killing {kills:,} real processes.", flush=True)
    started = time.monotonic()
    try:
        tally = kill_many(kills, seed)
    except Broken as error:
        sys.exit(str(error))
    print(
        f"{tally['kills']:,} SIGKILLs in {tally['jobs']:,} jobs, no violation. After "
        f"{tally['left a doubt']:,} of them an effect was in doubt. "
        f"It took {time.monotonic() - started:.0f} s."
    )


def replay(seed):
    with Machine() as machine:
        result = simulate(machine, seed)
    print(result.story(), flush=True)
    if result.violation:
        sys.exit(result.complaint())
    print(f"Seed {seed} breaks no promise.")


def at_least(least, convert):
    def number(text):
        if not least <= (value := convert(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be {least} or more, not {text}")
        return value

    return number


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    option = parser.add_argument
    option("--minutes", type=at_least(0, float), default=20, help="how long to simulate")
    option("--kills", type=at_least(0, int), default=1000, help="how many real SIGKILLs to send")
    option("--cores", type=at_least(1, int), default=os.cpu_count(), help="how many to simulate on")
    option("--first", type=at_least(0, int), default=random.randrange(10**9), help="the first seed")
    option("--seed", type=Seed.parse, help="replay this one schedule, and print it")
    option("--bug", choices=BUGS, metavar="NAME", help="plant a bug from bugs.py")
    options = parser.parse_args()

    with BUGS[options.bug].planted() if options.bug else nullcontext():
        if options.seed:
            replay(options.seed)
            return
        if options.minutes:
            soak(options.minutes * 60, options.first, options.cores)
        if options.kills:
            kill(options.kills, options.first)


if __name__ == "__main__":
    main()
