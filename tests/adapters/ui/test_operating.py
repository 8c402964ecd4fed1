"""An operator's work, with real keys and clicks, in Chromium and in Firefox."""

import json
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import Error

from ledger import Ledger, tool
from ledger.tools import Workspace
from tests.adapters.ui import stores
from tests.adapters.ui.test_browser import apart, effects, write
from tests.adapters.ui.test_deciding import make_pay
from tests.support import chromium, firefox
from tests.support.viewer import viewer

pytestmark = pytest.mark.slow
BROWSERS = {"chromium": chromium, "firefox": firefox}


@pytest.fixture(scope="module", params=BROWSERS)
def page(request):
    if not (browser := BROWSERS[request.param]).PROGRAM:
        pytest.skip(browser.MISSING)
    if browser is firefox:
        with firefox.open_page() as page:
            yield page
            assert page.errors == []
        return
    with chromium.launch() as launched, closing(launched.new_page()) as page:
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert errors == []


@pytest.fixture(scope="module")
def db(page, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    apart(stores.on_call, folder / "agent.db", folder / "files")
    return folder / "agent.db"


@pytest.fixture(scope="module")
def address(db):
    with viewer(db, "--by", "on-call") as address:
        yield address


def until(page, expression):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with suppress(RuntimeError, Error):  # The page may be on its way to another.
            if page.evaluate(f"document.readyState === 'complete' && Boolean({expression})"):
                return
        time.sleep(0.05)
    pytest.fail(f"Never true: {expression}\n{page.evaluate('document.body.innerText')}")


def shows(page, text):
    until(page, f"document.body.innerText.includes({json.dumps(text)})")


def one(selector):
    return f"document.querySelector({json.dumps(selector)})"


def refund(order):
    return lambda run: run.call(stores.refund, {"order": order, "cents": 1}).effect


def test_what_was_done_for_a_customer_last_week(page, address):
    page.goto(address)
    page.click("#to-effects")
    shows(page, "Download as CSV")
    page.type("[name=tag]", "customer=7")
    page.type("[name=tool]", "charge")
    page.type("[name=since]", "7d\n")
    until(page, "location.search === '?tag=customer%3D7&tool=charge&since=7d'")
    rows = page.evaluate("[...document.querySelectorAll('tbody tr')].map((e) => e.innerText)")
    assert [("LX34" in each, "undone" in each) for each in rows] == [(True, False), (False, True)]
    assert page.evaluate(f"{one('#csv')}.search === location.search")
    page.click(".call")
    shows(page, "ch_lx34")


def test_a_typed_reason_outlives_another_decision_and_a_restart(page, tmp_path):
    db, reason = tmp_path / "agent.db", "The parcel came back. " * 8 + "\nSo it is due."
    first, second = (write(db, name, refund(name)) for name in ("first", "second"))
    field = f"#effect-{first.id} [name=reason]"
    with viewer(db) as old:
        page.goto(f"{old}inbox")
        page.type(field, reason)
        page.type(f"#effect-{first.id} [name=tell]", "Say sorry.")
        page.type(f"#effect-{second.id} [name=reason]", "No.")
        page.click(f"#effect-{second.id} [value=reject]")
        shows(page, "is rejected")
        assert page.evaluate(f"{one(field)}.value") == reason
    with viewer(db) as new:
        shows(page, "The viewer was restarted")
        page.goto(f"{new}inbox")
        assert page.evaluate(f"{one(field)}.value") == reason
        assert page.evaluate(f"{one(field)}.scrollHeight <= {one(field)}.offsetHeight")
        page.click("[value=approve]")
        shows(page, "is approved")
        assert page.evaluate("Object.keys(localStorage)") == []
    [approved] = effects(db, "first")
    assert (approved.history[-1].detail, approved.tell) == (reason, "Say sorry.")


def test_a_postscript_is_in_plain_sight_above_approve(page, address, db):
    send = tool(lambda body: None, name="send", approval=True)
    write(db, "offer", lambda run: run.call(send, {"body": "Hello." + "\n" * 200 + "P.S. Free."}))
    page.goto(f"{address}inbox?run=offer")
    page.evaluate("document.querySelectorAll('.card, .card *').forEach((e) => e.scrollTop = 9)")
    assert not page.evaluate(
        "[...document.querySelectorAll('.card, .card *')].some((e) => e.scrollTop)"
    )
    end, button = (f"{one(e)}.getBoundingClientRect()" for e in (".value", "[value=approve]"))
    assert page.evaluate(f"{end}.height > 3000 && {end}.bottom < {button}.top")


def test_it_happened_warns_and_then_takes_the_result(page, address, db):
    write(db, "pay", lambda run: run.call(make_pay([]), {}))
    page.goto(f"{address}inbox?run=pay")
    page.type("[name=reason]", "It is on the statement.")
    page.click("[value='resolve --applied']")
    shows(page, "will fail without a result")
    page.type("[name=result]", '{"id": "ch_7"}')
    page.click("[value='resolve --applied']")
    shows(page, "happened, with a result for its undo")
    assert page.evaluate("location.search").count("run=pay") == 1
    assert effects(db, "pay")[0].result == {"id": "ch_7"}


def test_a_group_of_flags_is_acknowledged_at_once(page, address, db, tmp_path):
    def build():
        with Ledger(db, Workspace(tmp_path, shell=True).tools) as ledger, ledger.run("make") as run:
            for each in "abc":
                run.call("shell", {"command": f"make {each}"})
            run.backtrack("start", reason="No.")

    apart(build)
    page.goto(f"{address}inbox?run=make")
    page.type("[name=reason]", "They only build.")
    page.click("[value='acknowledge --group']")
    shows(page, "Nothing here needs a person.")
    assert [each.acknowledged for each in effects(db, "make")] == [True] * 3


@pytest.mark.parametrize("path", ["inbox?run={}", "run?name={}&at=2", "effects?run={}", "refused"])
def test_erased_text_leaves_an_open_page_even_under_a_form(page, address, db, path):
    name = f"erase-{path[:3]}"
    write(db, name, refund(secret := f"Müller {path[:3]}"))
    page.goto(address + ("inbox?run={}" if path == "refused" else path).format(name))
    if path == "refused":
        page.type("[name=reason]", " ")
        page.click("[value=approve]")
        shows(page, "Say why")
    if "effects" not in path:
        page.type("[name=reason]", "Half a thought")
    shows(page, secret)
    with Ledger(db) as ledger:
        apart(lambda: ledger.erase(containing=secret, force=True))
    until(page, "!document.documentElement.outerHTML.includes('Müller')")
    if "effects" not in path:
        assert page.evaluate(f"{one('[name=reason]')}.value").strip() == "Half a thought"
        for action in ("approve", "reject"):
            assert page.evaluate(f"{one(f'[value={action}]')}.disabled")
        assert page.evaluate("document.body.innerText").count("This has changed.") == 1


def test_a_run_that_is_purged_leaves_its_open_page(page, address, db):
    def talk():
        with Ledger(db) as ledger, ledger.run("old", tags={"old": "yes"}) as run:
            stores.say(run, "user", "My name is Müller.")

    apart(talk)
    page.goto(f"{address}run?name=old")
    shows(page, "Müller")
    with Ledger(db) as ledger:
        apart(lambda: ledger.purge(datetime.now(UTC) + timedelta(1), tags={"old": "yes"}))
    shows(page, "There is no run")
    assert "Müller" not in page.evaluate("document.documentElement.outerHTML")


def test_a_line_and_a_view_are_chosen_without_leaving_the_page(page, address):
    page.goto(f"{address}run?name=trip-lisbon")
    page.evaluate("window.isTheSame = true")
    page.click("#at-6")
    shows(page, "+Flight: LX12")
    page.click("#tab-conversation")
    shows(page, "assistant 4")
    assert page.evaluate("window.isTheSame && location.search.endsWith('&at=6&view=conversation')")
