"""The addresses and options that docs/reference/viewer.md calls stable. Add, but change none."""

import re
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from ledger import Ledger, Settings
from tests.adapters.ui import stores
from tests.adapters.ui.site import text_of
from tests.support.command import ledger_command
from tests.support.viewer import viewer

# An address, what its page says, and what it does not.
STABLE = [
    ("", "Runs 5", "No run"),
    ("?q=lisb", "trip-lisbon", "invoice-41"),
    ("?q=customer=7", "trip-lisbon", "a/../b"),
    ("?tag=customer=7", "trip-lisbon", "a/../b"),
    ("?tag=task=pay+out", "a/../b", "invoice-41"),
    ("run?name=a/../b", "task= pay out", "trip-lisbon"),
    ("run?name=trip-lisbon", "Following", "Show in tree"),
    ("run?name=trip-lisbon&q=is:flagged", "Booking LX12", "LX34"),
    ("run?name=trip-lisbon&at=6", "+Flight: LX12", "Following"),
    ("run?name=trip-lisbon&at=6&view=event", "+Flight: LX12", "+Flight: LX34"),
    ("run?name=trip-lisbon&at=6&view=conversation", "assistant 4", "assistant 25"),
    ("run?name=trip-lisbon&at=6&view=state", 'flight "LX12"', 'flight "LX34"'),
    ("run?name=trip-lisbon&at=3&view=backtrack", "went back to 3", "Following"),
    ("effect?id={wire}", "no reply from the bank", "refund"),
    ("?sort=changed", "Last event ↓", "Started ↓"),
    ("?since=7d", "trip-lisbon", "earlier"),
    ("effects", "Effects 9", "No effect"),
    ("effects?tag=customer=3", "invoice-41", "LX12"),
    ("effects?run=invoice-41", "Effects 1", "LX12"),
    ("effects?tool=charge&status=undone", "LX12", "LX34"),
    ("effects?destination=bank", "No effect matches", "LX12"),
    ("effects?since=7d&until=2999-01-01", "Effects 9", "No effect"),
    ("effects?until=1d", "No effect matches", "LX12"),
    ("effects.csv?tool=wire", "id,run,tool", "LX12"),
    ("inbox?need=question", "Nothing here", "wire"),
    ("stats?sort=failures-per-run&tag=customer=3", "payout", "booking"),
    ("inbox", "all 3", "Nothing here"),
    ("inbox?run=invoice-41", "wire", "refund"),
    ("inbox?need=in+doubt", "wire", "refund"),
    ("inbox?need=waiting", "refund", "wire"),
    ("inbox?need=flagged", "post", "wire"),
    ("inbox?need=held", "Nothing here", "wire"),
    ("inbox?need=stuck", "Nothing here", "wire"),
    ("stats", "By task", "By customer"),
    ("stats?group-by=customer", "By customer", "By task"),
    ("stats?since=1d", "booking", "earlier"),
    ("stats?since=7d", "booking", "earlier"),
    ("stats?since=30d", "earlier", "No run"),
]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    stores.on_call(db := folder / "agent.db", folder / "files")
    with Ledger(db) as ledger:
        ledger.run("a/../b", tags={"task": "pay out", "customer": "72"}).close()
    with Ledger(db, settings=Settings(clock=lambda: time.time() - 10 * 24 * 3600)) as ledger:
        ledger.run("old", tags={"task": "earlier"}).close()
    return db


@pytest.fixture(scope="module")
def read(db):
    with Ledger(db, read_only=True) as ledger:
        [wire] = ledger.effects(tool="wire")
    with viewer(db) as address, httpx.Client(trust_env=False, follow_redirects=True) as web:
        yield lambda path: text_of(
            web.get(address + path.format(wire=wire.id)).raise_for_status().text
        )


@pytest.mark.parametrize(("address", "said", "unsaid"), STABLE)
def test_a_stable_address_shows_what_it_did(read, address, said, unsaid):
    page = read(address)
    assert said in page
    assert unsaid not in page


def test_a_bookmark_outlasts_what_is_not_stable_in_it(read):
    assert "all 3" in read("inbox?recorded=purged@1&unknown=1")


def test_the_manual_lists_exactly_these():
    manual = (Path(__file__).parents[3] / "docs/reference/viewer.md").read_text()
    rows = re.findall(r"^\| `/(\w*)` \|(.*)", manual, re.MULTILINE)
    listed = {(page, name) for page, rest in rows for name in re.findall(r"`([\w-]+)=", rest)}
    parts = [urlsplit(address) for address, _, _ in STABLE]
    assert listed == {
        (each.path.removesuffix(".csv"), name) for each in parts for name in parse_qs(each.query)
    }


def test_the_options_stay():
    said = ledger_command("ui", "--help")
    assert set(re.findall("--[a-z-]+", said)) >= {
        "--db",
        "--port",
        "--by",
        "--read-only",
        "--tools",
    }
