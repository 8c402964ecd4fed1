import pytest

from tests.support.command import ledger_command
from tests.support.providers import OpenAIServer
from tests.support.script import call

pytestmark = pytest.mark.slow

OWN = """
from ledger import tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import ToolCall

@tool(outbox=True)
def mail(to: str):
    print("Mailed", to)

done = ToolCall("finish", {"answer": ""})
model = ScriptedModel(ToolCall("mail", {"to": "[red]ann\\x1b[2J"}), done, done)
"""


def test_a_task_is_watched_blocked_and_resumed(tmp_path):
    (site := tmp_path / "site").mkdir()
    script = (
        [call("write_file", path="a.php", content="Hello")],
        "It is up.",
        [call("backtrack", steps=1, reason="Only HTML.")],
        [call("ask_human", question="Which name?")],
        [call("shell", command="echo Hello > index.html")],
        "It is up.",
    )
    with OpenAIServer(*script) as server:
        common = ("--model", "openai:test", "--base-url", server.url, "--name", "page")
        common += ("--db", tmp_path / "agent.db", "--verify", "cat index.html")
        there = ("--workspace", site, "--shell")
        first = ledger_command("run", "Put up a page.", *common, *there, code=1)
        astray = ledger_command("run", *common, "--workspace", tmp_path, code=2)
        second = ledger_command("run", *common, *there, "--question", 4, "--answer", "index")
    for said in ("write_file(", "No such file", "undone", "Blocked. Which name?", "--question 4"):
        assert said in first
    assert "Pass that as --workspace" in astray
    assert "Done." in second
    assert "write_file" not in second
    assert ([each.name for each in site.iterdir()], server.script) == (["index.html"], [])


def test_own_tools_a_policy_file_and_a_raised_cap(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "p.json").write_text('{"budget": {"turns": 1}}\r\n', encoding="utf-8-sig")
    common = ("--model", "own:model", "--tools", "own:mail", "--db", "agent.db", "--name", "mail")
    first = ledger_command("run", "Mail.", *common, "--policy", "p.json", code=1, cwd=tmp_path)
    assert "Not delivered" in first
    assert "[red]ann" in first
    assert "Mailed" not in first
    assert "\x1b" not in first
    assert "Mailed" in ledger_command("run", *common, "--turns", 5, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["Go.", "--model", "gpt"], "openai:NAME"),
        (["Go.", "--model", "own:model", "--policy", "p.json"], "budget.turn"),
        (["--model", "own:model"], "no run 'job' to resume"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, why):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "p.json").write_text('{"budget": {"turn": 1}}')
    common = ("--db", "agent.db", "--name", "job")
    assert why in ledger_command("run", *arguments, *common, code=2, cwd=tmp_path)


RIVALS = """
import re
from ledger.adapters.models import ScriptedModel
from ledger.agent import ToolCall

def reply(prompt):
    number = re.findall(r"You are attempt-(\\d)", str(prompt.messages))[0]
    assert "shell" not in [each.name for each in prompt.tools]
    if prompt.turn == 1 and "write_file" in [each.name for each in prompt.tools]:
        return ToolCall("write_file", {"path": "answer", "content": number})
    return ToolCall("finish", {"answer": number})

model = ScriptedModel(*[reply] * 9)
"""


def test_attempts_show_their_progress_and_say_why_none_passed(tmp_path):
    (tmp_path / "rivals.py").write_text(RIVALS)
    common = ("run", "Guess.", "--model", "rivals:model", "--db", "a.db", "--name", "n")
    assert "needs --verify" in ledger_command(*common, "--best-of", 2, cwd=tmp_path, code=2)
    common += ("--verify", "cat ok")
    lost = ledger_command(*common, "--best-of", 2, "--turns", 2, cwd=tmp_path, code=1)
    for said in ("attempt-1   1 finish(", "attempt-2   1 finish(", "No attempt passed", "cat: ok"):
        assert said in lost
    (tmp_path / "ok").touch()
    assert "→ adopted" in ledger_command(*common, "--turns", 9, cwd=tmp_path)
    assert "2 alternatives of round-2" in ledger_command("log", "n", "--db", "a.db", cwd=tmp_path)


@pytest.mark.parametrize("shell", [(), ("--shell", "--no-sandbox")])
def test_each_attempt_is_verified_in_its_own_copy(tmp_path, shell):
    (site := tmp_path / "site").mkdir()
    (site / "answer").write_text("none")
    (site / "check.awk").write_text("{ exit $0 != 2 }")
    (tmp_path / "rivals.py").write_text(RIVALS.replace(" not in ", " in ") if shell else RIVALS)
    common = ("run", "Guess.", "--model", "rivals:model", "--db", "a.db", "--workspace", site)
    common += (*shell, "--best-of", 3, "--turns", 9)
    ledger_command(*common, "--name", "a", "--verify", "grep 4 answer", cwd=tmp_path, code=1)
    assert (site / "answer").read_text() == "none"
    ledger_command(*common, "--name", "b", "--verify", "awk -f check.awk answer", cwd=tmp_path)
    assert (site / "answer").read_text() == "2"
    ledger_command("audit", "--unresolved", "--db", "a.db", cwd=tmp_path)
    assert "of attempt-2 (won)" in ledger_command("diff", "b", "--db", "a.db", cwd=tmp_path)


FAILING = """
from ledger.adapters.models import ScriptedModel
from ledger.agent import ToolCall

suite = ToolCall("shell", {"command": "seq -f 'passed %g' 900; echo 'E   NameError: totl'; exit 1"})
mend = ToolCall("shell", {"command": "touch ok"})
model = ScriptedModel(suite, "First.", mend, "First.", "Next.")
"""


def test_the_end_of_a_failure_is_shown_and_a_new_task_continues_the_run(tmp_path):
    (site := tmp_path / "site").mkdir()
    (tmp_path / "failing.py").write_text(FAILING)
    check = "seq -f 'checked %g' 900; printf '\\033[31m1 of %s failed\\033[0m\\n' 900; test -e ok"
    common = ("--model", "failing:model", "--db", "a.db", "--name", "n", "--verify", check)
    common += ("--workspace", site, "--shell")
    first = ledger_command("run", "Mend it.", *common, cwd=tmp_path).splitlines()
    assert {"    E   NameError: totl", "    1 of 900 failed", "First."} <= {*first}
    assert len(first) < 40
    for _ in range(2):  # The second is a resume, and the script has no reply for another turn.
        assert "Next." in ledger_command("run", "Now tidy up.", *common, cwd=tmp_path)
