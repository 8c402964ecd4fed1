"""The commands that take effects back, and bring them back."""

import shlex
import sys
from functools import partial
from typing import Annotated

import typer

from ledger import (
    Effect,
    EffectMovedOn,
    InvalidValue,
    Ledger,
    NotAllowed,
    Report,
    Status,
)
from ledger.adapters.cli import listings, options, output
from ledger.adapters.cli.acting import check_not_held, finish
from ledger.adapters.cli.options import AsJson, By, Db, DryRun, RunName, Yes
from ledger.adapters.cli.toolkit import Toolkit, require_tools, with_toolkit
from ledger.adapters.hosts.homes import Home
from ledger.adapters.views import commands, previews
from ledger.adapters.views.references import position, read_latest, read_pinned
from ledger.adapters.views.secrets import Secrets


@with_toolkit
def backtrack(
    kit: Toolkit,
    run: RunName,
    to: Annotated[str, typer.Argument(help="A checkpoint or an offset.")],
    db: Db,
    reason: options.ReasonUnlessDry = "",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="EFFECT", help="Leave it standing. May be repeated.")
    ] = None,
    keep_files: options.KeepFiles = None,
    redo: Annotated[
        bool,
        typer.Option("--redo", help="Make again what that branch counts on, if it was taken back."),
    ] = False,
    by: By = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Rewind a run, and undo, discard or flag its effects since. Shows what, and asks first.

    Exits 1 if anything is left flagged or missing.
    """
    options.check_reason(reason, dry_run=dry_run)
    with kit.open(db, run, read_only=dry_run) as ledger:
        _find_workspace(ledger, run)
        draw = partial(listings.print_report, secrets=Secrets(ledger, run), done=False, redo=redo)
        target, kept, files = position(ledger, run, to), keep or (), keep_files or []

        def preview(names: list[str]) -> Report:
            return ledger.preview(run, target, reason=reason, keep=kept, keep_files=names)

        foreseen = preview(files)
        offered = previews.files_to_offer(foreseen, files, preview)
        if dry_run:
            clean = not foreseen.flagged if redo else foreseen.clean
            output.show(foreseen, draw, as_json, clean=clean, dry_run=True, redo=redo)
            return _offer(offered, "add")
        check_not_held(ledger, run)
        require_tools(ledger, previews.needing_tools(foreseen))
        _check_can_redo(ledger, foreseen.missing if redo else [])
        if not yes:
            if offered and sys.stdin.isatty() and output.ask(_question(offered)):
                files, offered = files + offered, []
                foreseen = preview(files)
            output.confirm(foreseen, draw, as_json, "Backtrack?")
        with ledger.operate(run, reason=reason, by=by) as opened:
            go = partial(opened.backtrack, target, reason=reason, keep=kept, keep_files=files)
            if _what_it_touches(go(dry_run=True)) != _what_it_touches(foreseen):
                raise NotAllowed("The run has changed since the preview. Run this again.")
            report = go(redo=redo)
    more = {"clean": report.clean, "dry_run": False, "redo": redo}
    output.show(report, partial(draw, done=True), as_json, **more)
    _offer(offered, "run this again with")
    raise typer.Exit(int(not report.clean))


def _find_workspace(ledger: Ledger, run: str) -> None:
    """Undoing and redoing its effects runs no command, so no option need say how to run one."""
    if not ledger.tools:
        ledger.register(*previews.tools_of_workspace(ledger, run))


def _check_can_redo(ledger: Ledger, effects: list[Effect]) -> None:
    require_tools(ledger, effects)
    if why := previews.why_it_cannot_redo(effects):
        raise NotAllowed(why)


def _question(files: list[str]) -> str:
    names = ", ".join(files[:20]) + (f" and {len(files) - 20} more" if files[20:] else "")
    return f"These are in the way of an undo: {names}. Keep them as they are, and restore the rest?"


def _offer(files: list[str], how: str) -> None:
    if files:
        flags = shlex.join(commands.keeping(files))
        output.say(f"To keep what is in the way and restore the rest, {how} {flags}", aside=True)


def _what_it_touches(report: Report) -> object:
    groups = (report.undone, report.discarded, report.flagged, report.missing)
    return report.target, [{each.id for each in group} for group in groups], report.changes


@with_toolkit
def undo(
    kit: Toolkit,
    db: Db,
    effect: Annotated[str | None, typer.Argument(help="Its id. Default: the last turn.")] = None,
    turn: options.TurnNumber = None,
    reason: options.ReasonIfNamed = "",
    force: Annotated[
        bool,
        typer.Option("--force", help="Even if another run has written to its target since."),
    ] = False,
    keep_files: options.KeepFiles = None,
    by: By = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Take back a coding host's last turn, after showing it. Repeat it to go further back.

    With an EFFECT, reverse only that, without rewinding, or discard it if it is unsent.
    """
    if effect is None:
        from ledger.adapters.cli import turns

        asked = {"dry_run": dry_run, "yes": yes, "as_json": as_json}
        return turns.undo(db, turn, keep_files or [], reason or "undo", by, **asked)
    if turn or dry_run:
        raise InvalidValue("--turn and --dry-run are for undoing turns, so name no effect.")
    if not (reason.strip() or Home.of_store(db)):
        raise InvalidValue("Say why with --reason, for the log.")
    with Ledger(db, read_only=True) as ledger:
        seen = read_pinned(ledger, effect)
    with kit.open(db, seen.run) as ledger:
        _find_workspace(ledger, seen.run)
        check_not_held(ledger, seen.run)
        if ledger.effect(seen.id).history != seen.history:
            raise EffectMovedOn(f"Effect {seen.id} has changed since. See `ledger show {seen.id}`.")
        require_tools(ledger, [] if seen.status.is_unsent or seen.status.is_void else [seen])
        with ledger.operate(seen.run, reason=reason, by=by) as opened:
            go = partial(opened.undo, seen.id, reason=reason, force=force)
            offered = previews.files_in_the_way([after := go(keep_files=keep_files or ())])
            if offered and sys.stdin.isatty() and output.ask(_question(offered)):
                after, offered = go(keep_files=offered), []
    _offer(offered, "run this again with")
    if not force and after.overtaken:
        output.say("Undo the other run's effect first, or pass --force.", aside=True)
    is_as_asked = after.status == Status.PARTLY_UNDONE and not after.flagged
    if not as_json:
        listings.print_changes(after.undo_changes, done=True)
    return finish([after], as_json=as_json, ok=after.status.is_void or is_as_asked)


@with_toolkit
def redo(
    kit: Toolkit,
    db: Db,
    effects: Annotated[
        list[str] | None,
        typer.Argument(metavar="[EFFECT]...", help="Their ids. Default: the last undone turn."),
    ] = None,
    reason: Annotated[str, typer.Option(help="Why. It is logged.")] = "redo",
    by: By = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Bring back the turn that was last undone. Files get their contents, and no command runs.

    With EFFECTs, make those again, oldest first. It stops at one that fails.
    """
    if not effects:
        from ledger.adapters.cli import turns

        return turns.redo(db, reason, by, dry_run=dry_run, yes=yes, as_json=as_json)
    if dry_run:
        raise InvalidValue("--dry-run is for redoing a turn, so name no effect.")
    with Ledger(db, read_only=True) as ledger:
        seen = sorted((read_latest(ledger, each) for each in effects), key=lambda e: e.offset)
    if len({each.run for each in seen}) > 1:
        raise InvalidValue("These effects are of several runs. Redo one run's at a time.")
    made = []
    with kit.open(db, run := seen[0].run) as ledger:
        _find_workspace(ledger, run)
        check_not_held(ledger, run)
        _check_can_redo(ledger, seen)
        with ledger.operate(run, reason=reason, by=by) as opened:
            for each in seen:
                outcome = opened.redo(each)
                if not (ok := outcome.status == Status.APPLIED or outcome.status.is_unsent):
                    output.say(f"Effect {each.id} was not redone. {outcome}", aside=True)
                    break
                made += [outcome.effect] if outcome.effect else []
    finish(made, as_json=as_json, ok=True, nothing="Nothing was redone.")
    raise typer.Exit(int(not ok))
