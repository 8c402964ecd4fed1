"""All that is logged can be read, and is put in the right mouth."""

import html
import re

import pytest

from ledger import tool
from ledger.adapters.models import ScriptedModel
from ledger.adapters.views.conversation import History
from ledger.adapters.views.words import printable
from ledger.agent import Agent
from tests.adapters.ui.site import on_sqlite
from tests.support.command import ledger_command

UNSEEN = (
    "\U000e0100\U000e01ef\ufe0f\ufe00\u034f\u3164\u2800\u115f\uffa0\u17b4\u180b\u200d\U000e0041"
)


@pytest.mark.parametrize("char", UNSEEN, ids=ascii)
def test_an_invisible_character_is_spelled_out(char):
    spelt = ascii(char)[1:-1]
    assert printable(f"a{char}b 1{char}") == f"a{spelt}b 1{spelt}"
    assert spelt in printable(f"\u2764{char}{char}{char}é")


def test_emoji_and_ordinary_writing_stay():
    scotland = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    emoji = "\u2764\ufe0f 1\ufe0f\u20e3 \u2764\ufe0f\u200d\U0001f525"
    emoji += "\U0001f469\U0001f3fd\u200d\U0001f4bb"
    text = f"{emoji} {scotland} \u0645\u06cc\u200c\u062e e\u0301\xa0\u65e5"
    assert printable(text) == text


@on_sqlite
def test_an_approval_shows_what_is_invisible(where, site, run):
    run.call(tool(lambda body: None, name="mail", approval=True), {"body": "Hi\U000e0100\u3164"})
    printed = ledger_command("audit", "--unresolved", "--db", where, code=1)
    for shown in (site.read("/inbox"), printed):
        assert r"Hi\U000e0100\u3164" in shown


@on_sqlite
def test_what_the_loop_says_is_not_the_users(ledger, run):
    agent = Agent(ScriptedModel("One.", "Two."))
    for said in ("Hello.", "[Step 1: mine]"):
        agent.send(run, said)
    history = History(ledger, run.name)
    turns = history.turns(len(history.events) - 1)
    assert [e.parts for e in turns if e.role == "user"] == [["Hello."], ["[Step 1: mine]"]]
    assert {e.parts[0][:5] for e in turns if e.role == "ledger"} == {"[Ledg", "[Step"}


@on_sqlite
@pytest.mark.parametrize("view", ["event", "conversation"])
def test_a_long_answer_can_be_read_to_its_end(site, run, view):
    Agent(ScriptedModel("Long. " * 5000 + "The end.")).run(run, "Write.")
    page = site.html("/run", name=run.name, view=view)
    link = re.search(r'<a href="([^"]*)">Show [0-9,]+ more', page)[1]
    assert "The end." not in page
    assert "The end." in site.client.get(html.unescape(link)).text
