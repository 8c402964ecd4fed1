"""An agent is really killed after each of its commits in turn, and resumed."""

import itertools
import os
import signal

import pytest

from ledger import Ledger
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent
from ledger.store.store import Store
from tests.support import processes
from tests.support.script import DONE, call, check_transcript
from tests.support.victim import Destination

pytestmark = pytest.mark.slow

PARENT = (
    [call("charge", order="A"), call("mail", order="A")],
    call("note", text="A is wrong."),
    call("backtrack", to="start", reason="A is wrong."),
    call("junior", task="Charge B."),
    call("mail", order="B"),
    DONE,
    DONE,
)


def work(folder, kill_after):
    world, commits, append = (
        Destination(folder / "world.db", "lookup"),
        itertools.count(),
        Store.append,
    )

    def append_and_die(*args, **kwargs):
        stored = append(*args, **kwargs)
        if next(commits) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return stored

    def model(name, script):
        def reply(prompt):
            check_transcript(prompt.messages)
            with (folder / "asked").open("a") as asked:
                print(name, prompt.turn, file=asked)
            return script[prompt.turn - 1]

        return ScriptedModel(*[reply] * len(script))

    Store.append = append_and_die
    junior = Agent(model("junior", (call("charge", order="B"), "Charged.", "Charged.")))
    agent = Agent(model("parent", PARENT), helpers={"junior": junior})
    with Ledger(folder / "agent.db", world.tools()) as ledger, ledger.run("job") as run:
        assert agent.run(run, "Charge the right order.").status == "done"
        assert (run.notes, ledger.verify().problems) == (["A is wrong."], [])


@pytest.mark.parametrize("stride", range(2))
def test_no_reply_is_asked_for_twice_and_no_effect_repeated(tmp_path, stride):
    def exit_code(*args):
        process = processes.Process(target=work, args=args)
        process.start()
        process.join()
        return process.exitcode

    for kill_after in itertools.count(stride, 2):
        (folder := tmp_path / str(kill_after)).mkdir()
        Ledger(folder / "agent.db").close()
        if (code := exit_code(folder, kill_after)) == 0:
            break
        assert (code, exit_code(folder, None)) == (-signal.SIGKILL, 0)
        asked = (folder / "asked").read_text().splitlines()
        assert len(asked) == len(set(asked))
        saw = Destination(folder / "world.db", "lookup").saw()
        assert saw == ["charge:A", "refund:A", "charge:B", "mail:B"]
    assert kill_after > 25


ASKING = (
    call("ask_human", question="Look at it?"),
    call("ask_human", question="Charge it?"),
    call("charge", order="A"),
    DONE,
)
PAYING = DONE, *[[call("charge", order="A"), call("mail", order="A")], DONE] * 2


def converse(folder, script, message, kill_after):
    """A kill after the last commit loses only the result. Telling that apart takes an id."""
    commits, append = itertools.count(), Store.append

    def die_and_append(*args, **kwargs):
        if next(commits) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return append(*args, **kwargs)

    tools = Destination(folder / "world.db", "lookup").tools()
    with Ledger(folder / "agent.db", tools) as ledger, ledger.run("job") as run:
        Store.append = die_and_append
        result = Agent(ScriptedModel(*script)).send(run, message)
        Store.append = append
    (folder / "result").write_text(result.reason or result.status)


@pytest.mark.parametrize(
    ("script", "message", "result", "saw"),
    [(ASKING, "Yes.", "Charge it?", []), (PAYING, "Pay.", "done", ["charge:A", "mail:A"])],
    ids=["an answer", "a task"],
)
def test_a_message_that_is_sent_again_after_a_kill_counts_once(
    tmp_path, script, message, result, saw
):
    for kill_after in itertools.count():
        (folder := tmp_path / str(kill_after)).mkdir()
        converse(folder, script, "Hello.", None)
        process = processes.Process(target=converse, args=(folder, script, message, kill_after))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        converse(folder, script, message, None)
        assert (folder / "result").read_text() == result
        assert Destination(folder / "world.db", "lookup").saw() == saw
    assert kill_after > 3
