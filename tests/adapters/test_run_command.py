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
