"""The parts of `ledger run`: setting up an agent, and printing what it does."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from rich.text import Text

from ledger import Effect, InvalidValue, Ledger, LedgerError, Run, Tool
from ledger.adapters.cli import terminal
from ledger.adapters.cli.output import say
from ledger.adapters.cli.terminal import write, write_fitted
from ledger.adapters.cli.toolkit import Toolkit, load
from ledger.adapters.cli.verifying import Check
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.adapters.views.commands import OF_THE_SHELL, WORKSPACE_TAG
from ledger.adapters.views.words import arguments, brief, count, printable
from ledger.agent import Agent, Ending, Model, Policy, Result, Step, resuming
from ledger.secret_files import shown_result
from ledger.tools.shell.process import why_no_sandbox

_PROVIDERS = {"openai": OpenAIModel, "anthropic": AnthropicModel}
_A_DAY = 24 * 60 * 60
_LAST_LINES = 10
_COLOURS = {"success": "green", "partial": "yellow", "failure": "red"}
_NEXT = {
    Ending.WAITING: "Use `ledger approve` or `ledger reject`, then run this again.",
    Ending.BLOCKED: "Run this again once that is settled.",
    Ending.EXHAUSTED: "Nothing staged was sent. To go on, raise the cap with --turns or --policy.",
}


def load_model(reference: str, base_url: str | None) -> Model:
    provider, _, name = reference.partition(":")
    if provider in _PROVIDERS:
        return _PROVIDERS[provider](name, base_url=base_url)
    kinds = "Use openai:NAME, anthropic:NAME, or MODULE:NAME for a model of your own."
    if base_url or not name:
        raise InvalidValue(f"{reference!r} is no model of a provider's. {kinds}")
    try:
        model: Model = load(reference)
    except LedgerError as error:
        raise InvalidValue(f"{error}. {kinds}") from error
    return model


def load_tools(
    kit: Toolkit, *, approve_outside: bool, timeout: float | None, in_forks: str | None
) -> tuple[dict[str, Any], list[Tool]]:
    """The arguments for `Ledger`, and the tools that the model gets.

    Unless the options say otherwise, commands get a sandbox wherever there can be one. `in_forks`
    is the --verify command if attempts will run it, for which they need a shell.
    """
    if approve_outside and not (kit.shell and kit.sandbox is not False):
        raise InvalidValue("--approve-outside is about the sandbox, so it needs --shell with one.")
    if kit.shell and kit.sandbox is None:
        why = None if approve_outside else why_no_sandbox()
        kit = replace(kit, sandbox=why is None)
        if why:
            say(
                f"Commands are not sandboxed, since {why}. They can do all that you can.",
                aside=True,
            )
    options: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
    is_hidden = bool(in_forks and kit.workspace and not kit.shell)
    if in_forks and kit.workspace:
        # It is the user's own command, so a loser is not to be flagged for having run it.
        options["confined"] = lambda command: command == in_forks
    if is_hidden:  # Only that command is run, and it gets what it would get without forks.
        kit = replace(kit, shell=True, pass_env=["*"])
        options.setdefault("timeout", _A_DAY)
    loaded = kit.load(**options)
    for at, each in enumerate(loaded["tools"]):
        if approve_outside and each.name in ("shell", "start_process"):
            loaded["tools"][at] = each.replace(approval=lambda outside: outside)
    offered = [each for each in loaded["tools"] if not (is_hidden and each.name in OF_THE_SHELL)]
    return loaded, offered


def read_policy(given: str | None) -> Policy | None:
    if given is None or not given.endswith(".json"):
        return None if given is None else Policy.preset(given)
    try:
        return Policy.model_validate_json(Path(given).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
        raise InvalidValue(f"{given} is not a policy: {'; '.join(problems)}.") from error
    except (OSError, UnicodeError) as error:
        raise InvalidValue(f"Cannot read {given} as UTF-8 text: {error}") from error


def has_had_attempts(db: str, name: str) -> bool:
    """A resume need not repeat --best-of. Whatever is wrong with the store is reported later."""
    with suppress(LedgerError), Ledger(db, read_only=True) as ledger:
        return resuming.has_had_attempts(ledger, name)
    return False


def open_run(ledger: Ledger, name: str, kit: Toolkit, *, has_task: bool) -> Run:
    """The run keeps its workspace, so that a resume cannot act or undo in another by mistake."""
    known = next((each for each in ledger.runs() if each.name == name), None)
    if known is None and not has_task:
        raise InvalidValue(f"There is no run {name!r} to resume. Give a task to start it.")
    kit.check_workspace(name, known.tags if known else {})
    tags = {WORKSPACE_TAG: str(kit.workspace.expanduser().resolve())} if kit.workspace else {}
    return ledger.run(name, tags=tags)


def watched_agent(
    run: Run,
    model: Model,
    policy: Policy | None,
    verify: str | None,
    kit: Toolkit,
    tools: list[Tool],
) -> Agent:
    check = Check(verify, kit) if verify else None
    return Agent(model, tools, policy=policy, verify=check, on_step=_StepPrinter(run))


def work(
    agent: Agent,
    run: Run,
    task: str | None,
    answer: str | None,
    question: str | None,
    best_of: int | None,
) -> Result:
    """The same task resumes the run, and another one continues it."""
    try:
        if task is None or not resuming.is_other_task(run, task):
            return agent.run(run, task, answer=answer, question=question, best_of=best_of)
        if answer is not None:
            raise InvalidValue("Give --answer or a new task, and not both.")
        return agent.send(run, task, best_of=best_of)
    except KeyboardInterrupt:
        say("Stopped. Run this again to resume.", aside=True)
        raise


def _end_of(text: str) -> list[str]:
    """The first line may say what failed, and the last ones say why."""
    plain = (Text.from_ansi(each).plain.expandtabs() for each in text.splitlines())
    lines = [printable(each) for each in plain if each.strip()]
    lines[1:-_LAST_LINES] = ["…"] * (len(lines) > _LAST_LINES + 1)
    return lines


class _StepPrinter:
    """Prints each step, and after a backtrack what became of the branch's effects."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self._told = {e.id for view in run.view.family() for e in view.effects() if e.abandoned}

    def __call__(self, step: Step) -> None:
        who = f"{step.attempt} " if step.attempt else ""
        indent = " " * (len(who) + 4)
        verdict = Text(step.outcome, _COLOURS[step.outcome])
        verdict.append(f", loop: {step.loop}" if step.loop else "", "bold red")
        call = Text.assemble((printable(step.tool), "bold"), f"({arguments(step.args)})")
        with self._lock:  # Attempts run in threads, and a step's lines belong together.
            write_fitted(f"{who}{step.number:>3} ", call, verdict)
            if step.blocker and not step.trace.ends:  # The report tells why a run has ended.
                said = shown_result(step.args, step.blocker) if step.effect else step.blocker
                for line in _end_of(said):
                    write((indent + line, "dim"))
            for each in reversed(self._effects(step)) if step.tool == "backtrack" else ():
                if each.abandoned and each.id not in self._told:
                    self._told.add(each.id)
                    write_fitted(indent, terminal.call(each), terminal.status(each))

    def _effects(self, step: Step) -> list[Effect]:
        if step.attempt is None:
            return self._run.effects
        forks = (each for each in self._run.view.family() if each.name.endswith(f"/{step.attempt}"))
        return [effect for each in forks for effect in each.effects()]


def report(result: Result) -> int:
    """Print how it ended, and return the exit status."""
    spent = result.spent
    write()
    for attempt in result.attempts:
        fate = (
            Text("adopted", "bold green") if attempt.won else Text(brief(attempt.reason or "open"))
        )
        write_fitted(f"{attempt.name} ", Text(count(attempt.spent.turns, "turn")), fate)
    reason = (result.reason or "").expandtabs().splitlines()
    write((f"{result.status.title()}. ", "bold"), "\n  ".join(map(printable, reason)))
    for line in (result.answer or "").splitlines():
        write(printable(line.expandtabs()))
    listed = {"Not delivered": result.undelivered, "Needs a person": result.unresolved}
    for title, effects in listed.items():
        for each in effects:
            prefix = f"{title}: {printable(each.id)} "
            write_fitted(prefix, terminal.call(each), terminal.status(each))
    if result.question:
        write(f"Run this again with --question {result.question} --answer TEXT.")
    elif advice := _NEXT.get(result.status):
        write(advice)
    used = f"Turns: {spent.turns}. Backtracks: {spent.backtracks}. Tokens: {spent.tokens:,}."
    write(f"{used} Seconds: {spent.seconds:.1f}.", style="dim")
    return int(result.status != Ending.DONE or bool(result.undelivered))
