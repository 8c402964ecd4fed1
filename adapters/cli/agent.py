"""`ledger run`: an agent at work in the terminal."""

import subprocess
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from rich.text import Text

from ledger import InvalidValue, Ledger, Run
from ledger.adapters.cli import options, terminal
from ledger.adapters.views.commands import WORKSPACE_TAG
from ledger.adapters.views.words import arguments, brief, printable
from ledger.agent import Agent, Ending, Policy, Result, Step

_COLOURS = {"success": "green", "partial": "yellow", "failure": "red"}
_NEXT = {
    Ending.WAITING: "Use `ledger approve` or `ledger reject`, then run this again.",
    Ending.BLOCKED: "Run this again once that is settled.",
    Ending.EXHAUSTED: "Nothing staged was sent. To go on, raise the cap with --turns or --policy.",
}


def run(
    model: Annotated[str, typer.Option(help="openai:NAME, anthropic:NAME or MODULE:NAME.")],
    db: options.Db,
    name: Annotated[str, typer.Option(help="The run's name. The same name resumes it.")],
    task: Annotated[str | None, typer.Argument(help="What to do. A resume needs none.")] = None,
    base_url: options.BaseUrl = None,
    workspace: options.Folder = None,
    shell: options.Shell = False,
    destination: options.Destination = None,
    tools: options.Tools = None,
    deps: options.Deps = None,
    redact: options.Redact = None,
    policy: Annotated[
        str | None, typer.Option(help="off, minimal, default, strict, or a JSON file.")
    ] = None,
    turns: Annotated[int | None, typer.Option(min=0, help="The cap on the model's turns.")] = None,
    verify: Annotated[
        str | None, typer.Option(help="A shell command that must pass for the task to be done.")
    ] = None,
    answer: Annotated[str | None, typer.Option(help="Your answer to its question.")] = None,
    question: Annotated[
        str | None, typer.Option(help="The question that --answer is for. It answers no other.")
    ] = None,
) -> None:
    """Give an agent a task, and watch each step. Exits 0 if it is done and all is sent."""
    chosen, loaded = _read_policy(policy), options.load_tools(tools, workspace, shell, destination)
    speaker = options.load_model(model, base_url)
    with Ledger(
        db, loaded, deps=options.load_optional(deps), redact=options.load_optional(redact)
    ) as ledger:
        tags = _tags(ledger, name, workspace, destination, has_task=bool(task))
        with ledger.run(name, tags=tags) as opened:
            if turns is not None:
                chosen = (chosen or _logged_policy(ledger, name)).replace(turns=turns)
            agent = Agent(
                speaker,
                policy=chosen,
                verify=partial(_passes, verify, workspace) if verify else None,
                on_step=_Watcher(opened),
            )
            result = agent.run(opened, task, answer=answer, question=question)
    _print_result(result)
    raise typer.Exit(int(result.status != Ending.DONE or bool(result.undelivered)))


def _read_policy(given: str | None) -> Policy | None:
    if given is None or not given.endswith(".json"):
        return None if given is None else Policy.preset(given)
    try:
        return Policy.model_validate_json(Path(given).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
        raise InvalidValue(f"{given} is not a policy: {'; '.join(problems)}.") from error
    except (OSError, UnicodeError) as error:
        raise InvalidValue(f"Cannot read {given} as UTF-8 text: {error}") from error


def _logged_policy(ledger: Ledger, name: str) -> Policy:
    logged = ledger.iter_events(name, kinds=["ledger.agent.configured"])
    setups = [each.content for each in logged if each.content]
    return Policy(**setups[-1]["policy"]) if setups else Policy.preset("default")


def _tags(
    ledger: Ledger, name: str, workspace: Path | None, destination: str | None, *, has_task: bool
) -> dict[str, str]:
    """The run keeps its workspace, so that a resume cannot act or undo in another by mistake."""
    known = next((each for each in ledger.runs() if each.name == name), None)
    if known is None and not has_task:
        raise InvalidValue(f"There is no run {name!r} to resume. Give a task to start it.")
    options.check_workspace(name, known.tags if known else {}, workspace, destination)
    return {WORKSPACE_TAG: str(workspace.expanduser().resolve())} if workspace else {}


def _passes(command: str, folder: Path | None, answer: str) -> bool | str:
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder and folder.expanduser(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    return done.returncode == 0 or f"`{command}` exited {done.returncode}: {done.stdout[-3000:]}"


class _Watcher:
    """Prints each step, and after a backtrack what became of the branch's effects."""

    def __init__(self, run: Run) -> None:
        self._run, self._out = run, terminal.console()
        self._told = {each.id for each in run.effects if each.abandoned}

    def __call__(self, step: Step) -> None:
        verdict = Text(step.outcome, _COLOURS[step.outcome])
        verdict.append(f", loop: {step.loop}" if step.loop else "", "bold red")
        call = Text.assemble((printable(step.tool), "bold"), f"({arguments(step.args)})")
        terminal.print_line(self._out, f"{step.number:>3} ", call, verdict)
        if step.blocker:
            terminal.print_line(self._out, "    ", Text(brief(step.blocker), "dim"), Text())
        for each in reversed(self._run.effects) if step.tool == "backtrack" else ():
            if each.abandoned and each.id not in self._told:
                self._told.add(each.id)
                terminal.print_line(self._out, "    ", terminal.call(each), terminal.status(each))


def _print_result(result: Result) -> None:
    out, spent = terminal.console(), result.spent
    out.print()
    out.print(Text.assemble((f"{result.status.title()}. ", "bold"), printable(result.reason or "")))
    for line in (result.answer or "").splitlines():
        out.print(printable(line.expandtabs()), soft_wrap=True)
    listed = {"Not delivered": result.undelivered, "Needs a person": result.unresolved}
    for title, effects in listed.items():
        for each in effects:
            prefix = f"{title}: {printable(each.id)} "
            terminal.print_line(out, prefix, terminal.call(each), terminal.status(each))
    if result.question:
        out.print(f"Run this again with --question {result.question} --answer TEXT.")
    elif advice := _NEXT.get(result.status):
        out.print(advice)
    used = f"Turns: {spent.turns}. Backtracks: {spent.backtracks}. Tokens: {spent.tokens:,}."
    out.print(Text(f"{used} Seconds: {spent.seconds:.1f}.", "dim"))
