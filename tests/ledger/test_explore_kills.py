"""SIGKILL at each commit of an `explore` whose alternatives each charge, mail and edit a file."""

import signal
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from ledger import Ledger
from tests.support import processes
from tests.support.explorer import PLAN, PRICES, job
from tests.support.victim import Destination

ROOT = Path(__file__).parents[2]
SHARES = 4


class Trip:
    """A store, a shop, a folder to work in and a cache for its copies."""

    def __init__(self, store, folder, monkeypatch):
        self.store, self.folder = store, folder
        (folder / "work").mkdir(parents=True)
        (folder / "work/plan.txt").write_text(PLAN)
        self.shop = Destination(folder / "shop.db", "lookup")
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        Ledger(store).close()

    def start(self, *point):
        command = [sys.executable, "-m", "tests.support.explorer", self.store, self.folder, *point]
        return processes.run(command, cwd=ROOT, capture_output=True, text=True)

    def files(self):
        return {each.name: each.read_text() for each in (self.folder / "work").iterdir()}

    def copies(self):
        return list(self.folder.glob("cache/*/forks/*"))

    def finished(self):
        """The alternatives whose functions have returned, as far as the log knows."""
        with Ledger(self.store, read_only=True) as ledger:
            names = (each.name for each in ledger.runs())
            return [e[-1] for e in names if any(x.kind == "finished" for x in ledger.events(e))]

    def standing(self):
        """An alternative that was cut short is refunded, and charges again as it starts over."""
        saw = self.shop.saw()
        refunded = Counter(e.replace("refund", "charge") for e in saw if e.startswith("refund"))
        found = Counter(each for each in saw if not each.startswith("refund"))
        found.subtract(refunded)
        return {what: times for what, times in found.items() if times}

    def check_only_the_winner_is_left(self):
        assert self.standing() == {"charge:B": 1, "mail:B": 1}
        assert (self.files(), self.copies()) == ({"plan.txt": "Stay at: B\n"}, [])
        with Ledger(self.store, read_only=True) as ledger:
            assert (ledger.effects(unresolved=True), ledger.verify().problems) == ([], [])
            applied = [(each.run, each.tool) for each in ledger.effects(status="applied")]
            keys = {key for each in ledger.effects() for key in (each.key, each.undo_key)}
        assert sorted(applied) == [("trip", "charge"), ("trip", "edit_file"), ("trip", "mail")]
        landed = Counter(key for (key,) in self.shop.sql("SELECT key FROM landed"))
        assert (set(landed) - keys, set(landed.values())) == (set(), {1})


@pytest.fixture
def new_trip(request, where, tmp_path, monkeypatch):
    """Each ends the one before, whose schema can then be used again."""

    def make(name):
        stack.close()
        store = str(tmp_path / name / "agent.db")
        if not where.startswith("sqlite"):
            schemas = request.getfixturevalue("schemas")
            stack.callback(schemas.release, schema := schemas.create())
            store = schemas.url_of(schema)
        return Trip(store, tmp_path / name, monkeypatch)

    with ExitStack() as stack:
        yield make


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_a_killed_exploration_resumes_and_leaves_only_the_winner(new_trip, share, thorough):
    whole = new_trip("whole")
    ended = whole.start()
    assert ended.returncode == 0, ended.stderr
    whole.check_only_the_winner_is_left()
    assert len(whole.shop.saw()) == 2 * len(PRICES)

    points = sorted(ended.stdout.splitlines(), key=lambda each: each.split()[::-1])
    assert len(points) > 60
    points = points[share::SHARES]
    for point in points if thorough else points[share::7]:
        print("Killed", point)
        trip = new_trip(point.replace("/", "-").replace(" ", "-"))
        ended = trip.start(point)
        assert ended.returncode == -signal.SIGKILL, ended.stderr
        assert trip.files()["plan.txt"] in (PLAN, "Stay at: B\n")

        finished = trip.finished()
        result = job(trip.store, trip.folder, trip.shop)
        assert [(e.name, e.value, e.error) for e in result.alternatives] == [
            (*each, None) for each in PRICES.items()
        ]
        assert (result.winner.name, result.report.clean) == ("B", True)
        assert all(trip.shop.saw().count(f"charge:{each}") == 1 for each in finished)
        trip.check_only_the_winner_is_left()
