"""A person's decisions. They only record, so they need no tools and work beside a live agent."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ledger import Effect, InvalidValue, Ledger, Status
from ledger.adapters.cli import listings, options, output
from ledger.adapters.cli.options import AsJson, By, Db, EffectId, Reason
from ledger.adapters.cli.toolkit import Toolkit, with_toolkit
from ledger.adapters.views import verdicts
from ledger.adapters.views.needs import acknowledge_group
from ledger.adapters.views.references import read_pinned
from ledger.adapters.views.secrets import Secrets
from ledger.adapters.views.stores import open_existing
from ledger.adapters.views.words import count

Names = Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="The runs' names.")]
Every = Annotated[
    bool, typer.Option("--all", help="Every run, or with --tag every one that has it.")
]


Tell = Annotated[
    str, typer.Option(metavar="TEXT", help="What the model is to hear. The reason stays private.")
]


def _print_decided(ledger: Ledger, effect: Effect, as_json: bool) -> None:
    if as_json:
        print(output.as_json(effect))
        return
    listings.print_summary(Secrets(ledger, effect.run).hide_in_effect(effect))
    if effect.status == Status.QUEUED or effect.history[-1].kind == "retried":
        print("The run's agent takes it from here, or with its tools a worker or `ledger recover`.")


def _decides(named: Callable[[], None]) -> Callable[..., None]:
    """A command that calls the `Ledger` method of the same name, and has this docstring."""

    def command(
        effect: EffectId,
        db: Db,
        reason: Reason,
        tell: Tell = "",
        by: By = None,
        as_json: AsJson = False,
    ) -> None:
        with open_existing(db) as ledger:
            decide = getattr(ledger, named.__name__)
            decided = decide(read_pinned(ledger, effect), evidence=reason, tell=tell, by=by)
            _print_decided(ledger, decided, as_json)

    command.__doc__ = named.__doc__
    return command


@_decides
def approve() -> None:
    """Let one effect be delivered, with exactly its arguments."""


@_decides
def reject() -> None:
    """Refuse approval, for good."""


@_decides
def retry() -> None:
    """Queue a failed effect, or a failed undo, for another try."""


@_decides
def discard() -> None:
    """Drop an unsent or failed effect."""


def acknowledge(
    effect: EffectId,
    db: Db,
    reason: Reason,
    group: Annotated[
        bool,
        typer.Option("--group", help="With the rest of its group, as the audit shows that."),
    ] = False,
    tell: Tell = "",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Accept an unresolved effect as it stands."""
    with open_existing(db) as ledger:
        seen = read_pinned(ledger, effect)
        if not group:
            decided = ledger.acknowledge(seen, evidence=reason, tell=tell, by=by)
            return _print_decided(ledger, decided, as_json)
        members = acknowledge_group(ledger, seen, evidence=reason, tell=tell, by=by)
    if as_json:
        return output.print_json(members)
    return print(f"Acknowledged {count(len(members), 'effect')}.")


@with_toolkit
def resolve(
    kit: Toolkit,
    effect: EffectId,
    db: Db,
    applied: Annotated[
        bool,
        typer.Option("--applied/--not-applied", help="Did the effect, or its undo, happen?"),
    ],
    reason: Annotated[
        str,
        typer.Option(
            "--reason", "--evidence", metavar="TEXT", help="What you looked at, and what it showed."
        ),
    ],
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="What it returned. Its undo may need this.")
    ] = None,
    tell: Tell = "",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Give your verdict on an effect that is in doubt.

    With --applied and its tools, but no --result, the tool's check is asked for the result.
    """
    decision: dict[str, Any] = {"evidence": reason, "tell": tell, "by": by}
    if result is not None and not applied:
        raise InvalidValue("What did not happen has no result. Leave out --result.")
    with open_existing(db, **kit.load()) as ledger:
        seen = read_pinned(ledger, effect)
        try:
            if applied:
                decided = verdicts.happened(ledger, seen, result, **decision)
            else:
                decided = ledger.resolve(seen, applied=False, **decision)
        except verdicts.NoResult as warning:
            output.say(f"No --result was given. {warning}", aside=True)
            if sys.stdin.isatty() and not output.ask("Record it with no result?"):
                raise typer.Exit(1) from None
            decided = ledger.resolve(seen, applied=True, **decision)
        _print_decided(ledger, decided, as_json)


def _sets_hold(named: Callable[[], None]) -> Callable[..., None]:
    on_hold = named.__name__ == "hold"

    def command(
        db: Db,
        reason: Reason,
        names: Names = None,
        every: Every = False,
        tag: options.Tags = None,
        by: By = None,
    ) -> None:
        if bool(names) == bool(every or tag):
            raise InvalidValue("Either name the runs, or choose them with --all or --tag.")
        with open_existing(db) as ledger:
            named = [each for name in names or () for each in ledger.runs(name)]
            chosen = named or ledger.runs(tags=options.tags_of(tag))
            changing = [each for each in chosen if each.on_hold != on_hold]
            for each in changing:
                (ledger.hold if on_hold else ledger.release)(each.name, reason=reason, by=by)
                output.say(f"{'Held' if on_hold else 'Released'} {each.name}")
        if not changing:
            print("Nothing needed changing.")

    command.__doc__ = named.__doc__
    return command


@_sets_hold
def hold() -> None:
    """Stop runs from sending, checking or undoing anything."""


@_sets_hold
def release() -> None:
    """End a hold, such as that on imported runs."""
