"""An exploration of three hotels, in a process that kills itself at one of its commits.

python -m tests.support.explorer STORE FOLDER [POINT]

A point is `before` or `after`, a run, and the offset at which the commit begins, with spaces
between. Unlike a count of commits, that names the same one however the threads interleave. With no
point, it goes to the end and prints them all.
"""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from ledger import Ledger
from ledger.store.journal import Journal
from ledger.tools import Workspace
from tests.support.victim import Destination

PRICES = {"A": 9, "B": 7, "C": 8}
LEAD_OUTSIDE = ("opened", "called", "attempted", "undo_attempted", "adopted")
PLAN = "Stay at: nowhere\n"


def book(hotel, fork):
    fork.call("charge", {"order": hotel}).unwrap()
    fork.call("mail", {"order": hotel})
    fork.call("edit_file", {"path": "plan.txt", "old": "nowhere", "new": hotel}).unwrap()
    return PRICES[hotel]


def job(store, folder, shop):
    tools = [*shop.tools(), *Workspace(folder / "work").tools]
    with Ledger(store, tools) as ledger, ledger.run("trip") as run:
        hotels = {each: partial(book, each) for each in PRICES}
        result = run.explore("hotel", hotels, score=lambda fork, price: -price)
        run.commit()
        return result


def main(store, folder, kill_at=None):
    shop, commit = Destination(Path(folder, "shop.db"), "lookup", kill_at), Journal._commit
    points = []

    def reach(point):
        points.append(point)
        shop.maybe_die(point)

    def commit_or_die(journal, batch):
        offset = batch.next_offset - len(batch.drafts)
        place = f"{batch.replay.name if offset else 'trip'} {offset}"
        reach(f"before {place}")
        if not commit(journal, batch):  # It lost a race, and is drafted again.
            points.remove(f"before {place}")
            return False
        # After any other commit, nothing outside the store changes until the next one.
        if any(entry.kind in LEAD_OUTSIDE for entry, _, _ in batch.drafts):
            reach(f"after {place}")
        return True

    with patch.object(Journal, "_commit", commit_or_die):
        job(store, Path(folder), shop)
    print(*points, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
