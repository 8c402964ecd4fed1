"""What each unresolved effect needs from a person, and the commands that give it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Literal

from ledger import Effect, Ledger, NotAllowed, RunInfo, Status
from ledger.adapters.views import commands
from ledger.adapters.views.previews import files_in_the_way, unknown_programs
from ledger.adapters.views.references import pin
from ledger.adapters.views.secrets import Secrets
from ledger.adapters.views.words import brief
from ledger.log.lifecycle import NOT_UNDONE, UNDER_WAY
from ledger.overview import Overview
from ledger.secret_files import shown_args

Kind = Literal["in doubt", "flagged", "held", "waiting", "stuck"]
Action = Literal[
    "approve",
    "reject",
    "resolve --applied",
    "resolve --not-applied",
    "retry",
    "discard",
    "acknowledge",
    "acknowledge --group",
    "undo",
    "undo --force",
    "undo --keep-file",
    "recover",
    "release",
    "show",
]


@dataclass(frozen=True)
class Need:
    """Any one of the `actions` helps. If it waits for a `blocker`, that must be dealt with.

    If it stands for a `group`, its effect is the one of those that changed last.
    """

    run: RunInfo
    effect: Effect
    kind: Kind
    why: str
    actions: tuple[Action, ...]
    blocker: "Need | None" = None
    group: tuple[Effect, ...] = ()

    @property
    def would_send(self) -> bool:
        """A person must then be shown all of its arguments."""
        return "approve" in self.actions or "retry" in self.actions

    @property
    def hides_what_it_sends(self) -> bool:
        """It is about a secret file, whose contents nothing shows but JSON."""
        return self.would_send and shown_args(self.effect.args) != self.effect.args

    def commands(self, *options: str, tools: Sequence[str] = ()) -> list[str]:
        """Ready for a shell, with `options` added. `tools` are the flags that name users' code."""
        if self.blocker:
            return self.blocker.commands(*options, tools=tools)
        return [self._command(action, options, tools) for action in self.actions]

    def _command(self, action: Action, options: Sequence[str], tools: Sequence[str]) -> str:
        verb, *flags = action.split()
        if flags == ["--keep-file"]:
            flags = commands.keeping(files_in_the_way([self.effect]))
        if verb in ("undo", "recover"):
            flags += commands.tool_flags(self.run, [self.effect], tools)
        flags += [*options] if verb == "show" else ["--reason", "WHY", *options]
        subject = self.effect.run if verb in ("recover", "release") else pin(self.effect)
        return commands.line(verb, [subject], flags)


def needs(ledger: Ledger, run: str | None = None, **filters: Any) -> Iterator[Need]:
    """Takes the filters of `Ledger.effects`."""

    def need_of(effect: Effect, of: RunInfo) -> Need:
        if effect.status == Status.QUEUED and not of.on_hold:
            if (first := ledger.blocker_of(effect)) and first.status == Status.STAGED:
                why = f"It waits behind effect {first.id}, which its run has yet to commit."
                return Need(of, effect, "held", why, ("discard",))
            if first:
                why = f"It waits behind effect {first.id}. Settle that."
                return Need(of, effect, "held", why, (), need_of(first, of))
        return Need(of, effect, *_diagnose(effect, on_hold=of.on_hold))

    def in_batches() -> Iterator[Need]:
        while some := list(islice(effects, 100)):
            runs = {e.name: e for e in Overview(ledger).runs_named([*{e.run for e in some}])}
            yield from (need_of(each, runs[each.run]) for each in some if each.run in runs)

    effects = ledger.iter_effects(run, **filters, unresolved=True)
    return in_batches()


def questions(ledger: Ledger, run: str | None = None, **filters: Any) -> list[RunInfo]:
    """The runs whose agents wait for an answer. A filter that is about effects leaves none."""
    if any(given for name, given in filters.items() if name not in ("tags", "since")):
        return []
    found = ledger.iter_runs(run, tags=filters.get("tags"), asking=True)
    return [e for e in found if not filters.get("since") or e.changed_at >= filters["since"]]


def question_of(ledger: Ledger, run: RunInfo) -> str:
    """As a person is shown it."""
    return str(Secrets(ledger, run.name).hide(run.question or ""))


def how_to_answer(ledger: Ledger, run: RunInfo, *options: str) -> list[tuple[str, str]]:
    """Each way, in words and then as the code or the command for it. Only its program can."""
    if run.tags.get("ledger.framework") == "langgraph":
        config = {"configurable": {"thread_id": run.name}}
        return [("Resume its graph:", f'graph.invoke(Command(resume="ANSWER"), {config!r})')]
    if not any(ledger.iter_events(run.name, kinds=["ledger.agent.configured"])):
        closing = f"ledger.run({run.name!r}).set_question(None)"
        return [("Answer it in the program that asked, which then closes it with:", closing)]
    flags = [f"--name={run.name}", "--model", "MODEL", "--answer", "ANSWER", *options]
    if folder := run.tags.get(commands.WORKSPACE_TAG):
        flags += ["--workspace", folder]
    return [
        ("In its program:", f'agent.run(ledger.run({run.name!r}), answer="ANSWER")'),
        ("Or if `ledger run` started it, with its other options:", commands.line("run", [], flags)),
    ]


def grouped(ledger: Ledger, found: Iterable[Need]) -> Iterator[Need]:
    """One need stands for all of a run's effects that are `only_unknown`, after its others."""
    for _, of_run in groupby(found, key=lambda need: need.run.id):
        unknown = None
        for need in of_run:
            if need.effect.only_unknown:
                unknown = need
            else:
                yield need
        if unknown and len(group := _unknown_of(ledger, unknown.run.name)) > 1:
            last = max(group, key=lambda each: each.history[-1].offset)
            programs = ", ".join(brief(each, 60) for each in unknown_programs(group)[:30])
            why = (
                f"Their undos did what they could. Nobody can know what else these did: {programs}."
            )
            yield Need(unknown.run, last, "flagged", why, ("acknowledge --group",), group=group)
        elif unknown:
            yield unknown


def acknowledge_group(
    ledger: Ledger, seen: Effect, *, evidence: str, by: str | None, tell: str = ""
) -> list[Effect]:
    """Accept the group as it was when this effect was shown, without what has joined since."""
    if not seen.only_unknown:
        raise NotAllowed(
            f"Effect {seen.id} is in no group, or is in one no longer. See `ledger audit "
            "--unresolved`."
        )
    others = (each for each in _unknown_of(ledger, seen.run) if each.id != seen.id)
    shown = [each for each in others if each.history[-1].offset < seen.history[-1].offset]
    return ledger.acknowledge_all([*shown, seen], evidence=evidence, tell=tell, by=by)


def _unknown_of(ledger: Ledger, run: str) -> tuple[Effect, ...]:
    return tuple(each for each in ledger.iter_effects(run, unresolved=True) if each.only_unknown)


def with_need(ledger: Ledger, effect: Effect) -> tuple[Effect, Need | None]:
    """The effect and its need come from one read, so that a decision is about what was shown."""
    found = (each for each in needs(ledger, effect.run) if each.effect.id == effect.id)
    return (need.effect, need) if (need := next(found, None)) else (effect, None)


def count_by_run(ledger: Ledger, **filters: Any) -> Counter[str]:
    """How many unresolved effects each run has."""
    return Counter(each.run for each in ledger.iter_effects(**filters, unresolved=True))


def _diagnose(effect: Effect, *, on_hold: bool) -> tuple[Kind, str, tuple[Action, ...]]:
    status = effect.status
    kind: Kind = "flagged" if effect.flagged else "stuck"
    if status.is_doubtful:
        what = "it" if status == Status.IN_DOUBT else "its undo"
        why = f"Nobody knows whether {what} happened. Look at the destination."
        why += "" if status == Status.IN_DOUBT else " Here, applied means that the undo happened."
        return "in doubt", why, ("resolve --applied", "resolve --not-applied")
    if status == Status.AWAITING_APPROVAL:
        return "waiting", "It waits for approval.", ("approve", "reject")
    if status in UNDER_WAY:
        return "flagged" if effect.flagged else "held", "It is still under way.", ("show",)
    if status == Status.FAILED:
        if effect.erased:
            return kind, "It was not sent, and can no longer be.", ("discard",)
        return kind, "It was not sent.", ("retry", "discard")

    if status == Status.UNDONE and not effect.flagged:
        return (
            kind,
            "It belongs to a fork that won, and has yet to be redone.",
            ("recover", "acknowledge"),
        )

    is_undo_due = effect.undoable and (effect.abandoned or _undo_was_asked_for(effect))
    is_undo_due &= status in NOT_UNDONE
    if on_hold and (status == Status.QUEUED or is_undo_due):
        return "held", "Its run is on hold.", ("release",)
    if status == Status.QUEUED:
        why = "It could not be sent." if effect.error else "No worker or agent has sent it."
        return "stuck", why, ("recover", "discard")
    if is_undo_due and effect.overtaken:
        why = "Undo the other run's effect first, or force this one, or accept it."
        return kind, why, ("undo --force", "acknowledge")
    if is_undo_due and files_in_the_way([effect]):
        why = "Undo it once those files are as it left them, or keep them and restore the rest."
        return kind, why, ("undo", "undo --keep-file", "acknowledge")
    if is_undo_due:
        return kind, "It should have been undone, and still stands.", ("undo", "acknowledge")
    if status == Status.PARTIAL and not effect.flagged:
        return kind, "Only part of it happened. Finish it by hand.", ("acknowledge",)
    return kind, "No tool can take it back. Put it right by hand, or accept it.", ("acknowledge",)


def _undo_was_asked_for(effect: Effect) -> bool:
    return any(change.kind == "undo_requested" for change in effect.history)
