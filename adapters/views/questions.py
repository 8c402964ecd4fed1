"""What an agent has asked of a person, and the ways to answer. Only its own program can."""

import json
from typing import Any, NamedTuple

from ledger import Ledger, RunInfo
from ledger.adapters.views import commands
from ledger.adapters.views.graphs import Graph
from ledger.adapters.views.secrets import Secrets


class Way(NamedTuple):
    words: str
    code: str
    is_command: bool = False


class Question(NamedTuple):
    """As a person is shown it. `id` is the agent loop's."""

    run: RunInfo
    text: str
    ways: list[Way]
    id: str | None = None

    @property
    def commands(self) -> list[str]:
        return [each.code for each in self.ways if each.is_command]


def asking(ledger: Ledger, run: str | None = None, **filters: Any) -> list[RunInfo]:
    """The runs whose agents wait for an answer. A filter that is about effects leaves none."""
    if any(given for name, given in filters.items() if name not in ("tags", "since")):
        return []
    found = ledger.iter_runs(run, tags=filters.get("tags"), asking=True)
    return [e for e in found if not filters.get("since") or e.changed_at >= filters["since"]]


def question_of(ledger: Ledger, run: RunInfo, *options: str) -> Question:
    """`options` are added to each command."""
    if run.tags.get("ledger.framework") == "langgraph":
        found = _of_graph(ledger, run)
    elif any(ledger.iter_events(run.name, kinds=["ledger.agent.configured"])):
        found = _of_loop(ledger, run, *options)
    else:
        words = "Answer it in the program that asked, which then closes it with:"
        closing = Way(words, f"ledger.run({run.name!r}).set_question(None)")
        found = Question(run, run.question or "", [closing])
    return found._replace(text=Secrets(ledger, run.name).hide(found.text))


def _of_loop(ledger: Ledger, run: RunInfo, *options: str) -> Question:
    """Without the question's id, an answer that repeats an earlier one would be refused."""
    asked = list(ledger.iter_events(run.name, kinds=["questioned"]))
    id = (asked[-1].content or {}).get("id") if asked else None
    flags = [f"--name={run.name}", "--model", "MODEL", *(["--question", id] if id else [])]
    flags += ["--answer", "ANSWER", *options]
    if folder := run.tags.get(commands.WORKSPACE_TAG):
        flags += ["--workspace", folder]
    opened, naming = f"ledger.run({run.name!r})", f", question={id!r}" if id else ""
    command = commands.line("run", [], flags)
    ways = [
        Way("In its program:", f'agent.run({opened}, answer="ANSWER"{naming})'),
        Way("Or as the next message of its chat:", f'agent.send({opened}, "ANSWER")'),
        Way("Or if `ledger run` started it, with its other options:", command, is_command=True),
    ]
    return Question(run, run.question or "", ways, id)


def _of_graph(ledger: Ledger, run: RunInfo) -> Question:
    """LangGraph takes the answers to several interrupts only by their ids."""
    waiting, text = Graph(ledger.iter_events(run.name)).interrupts(), run.question or ""
    several = len(waiting) > 1
    as_asked = [each if isinstance(each, str) else repr(each) for each in waiting.values()]
    is_cut = "\n".join(as_asked).startswith(text)
    # What was redacted or erased in the question must not come back from the graph's state.
    if waiting and (is_cut or all(each in text for each in as_asked)):
        text = "\n".join(f"{id}: " * several + _words(each) for id, each in waiting.items())
    resume = json.dumps(dict.fromkeys(waiting, "ANSWER") if several else "ANSWER")
    config = {"configurable": {"thread_id": run.name}}
    words = f"Resume its graph{', with an answer for each id' * several}:"
    return Question(run, text, [Way(words, f"graph.invoke(Command(resume={resume}), {config!r})")])


def _words(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
