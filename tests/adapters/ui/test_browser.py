"""The viewer in headless Chromium, against a real `ledger ui`."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from ledger import Ledger
from ledger.adapters.ui.run_page import VIEWS
from tests.adapters.ui import stores
from tests.support import chromium
from tests.support.viewer import viewer

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not chromium.PROGRAM, reason=chromium.MISSING)]
expect.set_options(timeout=30_000)

# For a test that sets the clock or stores a theme, which all pages of a context share.
own_context = pytest.mark.parametrize("context", ["own"], indirect=True)

TRIP = "run?name=trip-lisbon"
CHOSEN = ".line[aria-current]"

# The lowest contrast between any visible text and what is behind it, as WCAG defines it.
CONTRAST = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const light = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (each) => {
    const colour = getComputedStyle(each).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
  };
  const hasText = (each) => [...each.childNodes].some((node) => node.data?.trim());
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((each) => each.offsetParent && hasText(each))
    .map((each) => light(getComputedStyle(each).color) / light(behind(each)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def apart(function, *args):
    """Playwright runs an event loop in this thread, and a run would take that for its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def write(db, name, steps):
    def in_a_run():
        with Ledger(db, stores.TOOLS) as ledger, ledger.run(name) as run:
            return steps(run)

    return apart(in_a_run)


def effects(db, run):
    with Ledger(db, read_only=True) as ledger:
        return ledger.effects(run)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    apart(stores.on_call, folder / "agent.db", folder / "files")
    apart(stores.hostile, folder / "agent.db", folder / "other files")
    return folder / "agent.db"


@pytest.fixture(scope="module")
def address(db):
    with viewer(db, "--by", "on-call") as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_context(browser, address):
    """Each context opens a window, which takes longer than most tests."""
    with closing(browser.new_context(base_url=address)) as context:
        context.new_page()  # The window would close with its last page.
        yield context


@pytest.fixture
def context(request, browser, address):
    if getattr(request, "param", "shared") == "shared":
        yield request.getfixturevalue("shared_context")
        return
    with closing(browser.new_context(base_url=address)) as context:
        yield context


@pytest.fixture
def page(context):
    """No script may fail, break the content policy, open a dialog or ask another server."""
    troubles = []
    with closing(context.new_page()) as page:
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog), dialog.dismiss()))
        page.on("console", lambda said: "Policy" in said.text and troubles.append(said.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or troubles.append(sent.url))
        yield page
    assert troubles == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def navigate(page, *keys):
    with page.expect_navigation():
        press(page, *keys)


def test_a_run_is_found_and_read_by_keyboard(page):
    page.goto("")
    navigate(page, "/", *"customer=7", "Enter")
    navigate(page, "j", "Enter")
    expect(page.locator(CHOSEN)).to_contain_text("You are on LX34")
    view = page.locator("#view")

    press(page, "g")
    expect(page.locator(CHOSEN)).to_contain_text("start")
    press(page, *"jjjjj")
    expect(view.locator("ins").first).to_have_text("+Flight: LX12, Zurich 07:40")
    expect(page.locator(CHOSEN)).to_be_focused()
    press(page, "3")
    expect(view).to_contain_text('"LX12"')
    press(page, "k", "ArrowUp", "2")
    expect(view.locator(".turn").last).to_contain_text("LX12 is the cheapest.")
    press(page, "k", "4")
    expect(view).to_contain_text("ledger backtrack trip-lisbon 3 --workspace")
    page.reload()
    expect(page.locator(CHOSEN)).to_contain_text("choose-flight")

    navigate(page, "/", *"is:flagged", "Enter")
    expect(page.locator(".line")).to_have_text([re.compile("abandoned.*post.*flagged", re.S)])
    navigate(page, "f")
    navigate(page, "o")
    expect(page.locator(".line")).to_have_count(7)
    press(page, "Enter", "Escape", "?")
    expect(page.locator("#help")).to_be_visible()
    navigate(page, "Escape", "s")
    expect(page.locator("h1")).to_have_text("Statistics")


def test_the_three_decisions_are_made_by_keyboard_and_send_nothing(page, db):
    def steps(run):
        run.call(stores.post, {"text": "Too soon."})
        run.backtrack("start", reason="too soon")
        run.call(stores.wire, {"iban": "1", "cents": 1})
        run.call(stores.refund, {"order": "1", "cents": 1})

    write(db, "three", steps)
    page.goto("inbox?run=three")
    for left, reason in enumerate(["Deleted by hand.", "It is on the statement.", "It is due."]):
        expect(page.locator(".card")).to_have_count(3 - left)
        press(page, "j", "Enter", *reason, "Enter")  # Enter in the field must not decide.
        navigate(page, *["Tab"] * (3 if left == 1 else 2), "Enter")  # A doubt asks for a result.
        expect(page.locator("#recorded")).to_contain_text("Recorded by on-call")
    expect(page.locator("main")).to_contain_text("Nothing here needs a person.")
    last = [each.history[-1] for each in effects(db, "three")]
    assert [(each.kind, each.status, each.actor, each.detail) for each in last] == [
        ("acknowledged", "applied", "on-call", "Deleted by hand."),
        ("happened", "applied", "on-call", "person: It is on the statement."),
        ("approved", "queued", "on-call", "It is due."),
    ]


def test_a_form_never_changes_under_a_person_and_a_late_decision_is_refused(page, db):
    effect = write(db, "late", lambda run: run.call(stores.wire, {"iban": "2", "cents": 2}).effect)
    page.goto(f"run?name=late&at={effect.offset}")
    page.get_by_label("Evidence").fill("Half a thought")
    button = page.get_by_role("button", name="It did not happen")
    place = button.bounding_box()
    page.wait_for_event("response", lambda response: response.status == 304)
    expect(page.locator("#stale")).to_be_hidden()
    with Ledger(db) as ledger:
        ledger.resolve(effect, applied=True, evidence="Seen.", by="the bank")

    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator(CHOSEN)).to_contain_text("applied")
    assert button.bounding_box() == place
    expect(button).to_be_disabled()
    button.evaluate("(each) => (each.disabled = false)")  # As for a click just before the update.
    button.click()
    expect(page.get_by_role("alert")).to_contain_text("is now applied")
    expect(page.locator("main")).to_contain_text("Half a thought")
    assert effects(db, "late")[0].history[-1].actor == "the bank"


def test_a_long_live_run_is_followed_until_a_line_is_chosen(page, db):
    write(db, "live", lambda run: [stores.say(run, "user", f"Line {n}.") for n in range(499)])
    page.goto("run?name=live")
    write(db, "live", lambda run: stores.say(run, "user", "News."))
    expect(page.locator(CHOSEN)).to_contain_text("News.")
    expect(page.locator(CHOSEN)).to_be_in_viewport()
    assert page.locator(".line").count() <= 300

    press(page, "k")  # That is in another block, so the window moves.
    expect(page.locator(CHOSEN)).to_contain_text("Line 498.")
    expect(page.locator(CHOSEN)).to_be_in_viewport()
    place = page.locator(CHOSEN).bounding_box()
    write(db, "live", lambda run: run.backtrack(run.head - 1, reason="Later news."))
    expect(page.locator("#tree")).to_contain_text("Later news.")
    expect(page.locator(CHOSEN)).to_contain_text("Line 498.")
    expect(page.locator(CHOSEN)).to_be_focused()
    assert page.locator(CHOSEN).bounding_box() == place

    page.locator("#earlier").click()
    expect(page.locator(CHOSEN)).to_contain_text("Line 298.")
    expect(page.locator(CHOSEN)).to_be_in_viewport()
    navigate(page, "f")
    expect(page.locator(CHOSEN)).to_contain_text("Later news.")


def test_a_page_says_when_its_server_has_gone(page, db):
    with viewer(db) as address:
        page.goto(address)
        write(db, "newcomer", lambda run: None)
        expect(page.locator("#runs")).to_contain_text("newcomer")
        expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#offline")).to_be_visible()


@own_context
def test_a_page_says_when_its_store_hangs_and_soon_follows_it_again(page):
    page.clock.install(time=0)
    page.clock.pause_at(1000)  # From here, only the test moves the clock.
    page.goto("")
    held = []
    page.route("**/", lambda route: held.append(route), times=1)
    with page.expect_request("**/"):
        page.clock.run_for(1000)
    page.clock.run_for(60_000)
    expect(page.locator("#offline")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#offline")).to_be_hidden()
    with page.expect_request("**/"):
        page.clock.run_for(10_000)


@own_context
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_at_any_width(page, scheme):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search("[0-9]+", colour)[0]) < 128

    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 360 if scheme == "dark" else 1280, "height": 720})
    for path in ("", "effects", "inbox", "stats", f"{TRIP}&at=10", f"{TRIP}&at=6"):
        page.goto(path)
        assert is_dark() == (scheme == "dark")
        assert 4.5 <= page.evaluate(CONTRAST) <= 21, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    press(page, "t")
    page.reload()
    assert is_dark() == (scheme == "light")


def test_blank_and_long_names_can_be_opened_and_leave_room(page, db):
    page.set_viewport_size({"width": 360, "height": 720})
    for name in (" ", "long " * 100):
        write(db, name, lambda run: None)
        page.goto("")
        assert page.locator("tbody tr").first.bounding_box()["height"] < 60
        page.locator(".name").first.click()
        assert page.locator("h1").text_content() == name
        expect(page.locator(CHOSEN)).to_be_in_viewport()


def test_enter_goes_to_the_form_of_a_line_that_the_address_chose(page):
    page.goto("run?name=refund-1182")
    press(page, "Enter")
    expect(page.get_by_label("Why?")).to_be_focused()


def test_statuses_and_abandoned_branches_are_told_in_words(page, db):
    page.goto(TRIP)
    for effect in effects(db, "trip-lisbon"):
        said = page.locator(f"#at-{effect.offset}").text_content()
        assert effect.status in said
        assert ("flagged" in said, "abandoned" in said) == (effect.flagged, effect.abandoned)
    dropped, live = page.locator("#at-6 .caption"), page.locator("#at-2 .caption")
    expect(dropped).not_to_have_css("color", live.evaluate("e => getComputedStyle(e).color"))


def test_hostile_text_stays_text(page, db):
    def check(path):
        assert page.goto(path).ok
        text = page.locator("body").text_content()
        assert stores.HOSTILE[:-1] + "\\u202e" in text
        assert not re.search("[\0\x1b\u202e]", text)
        assert page.locator("body script, [onerror], main img").count() == 0
        assert page.title().endswith("· Ledger")

    run = f"run?{urlencode({'name': stores.HOSTILE})}"
    for path in ("", "effects", "inbox", "stats", *(f"{run}&view={view}" for view in VIEWS)):
        check(path)
    for offset in page.locator(".line .offset").all_text_contents():
        check(f"{run}&at={offset}")

    navigate(page, "/", *"write_file", "Enter")  # The form must give the run's name back whole.
    expect(page.locator("#view ins")).to_have_text(f"+{stores.HOSTILE[:-1]}\\u202e\\x1b")
