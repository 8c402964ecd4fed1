"""What `undo`, `redo`, `log` and `diff` do in a hooked workspace, if given no subject."""

from functools import partial
from pathlib import Path
from typing import Any

import typer
from rich.text import Text

from ledger import Effect, InvalidValue, Ledger, NotAllowed, Status
from ledger.adapters.cli import listings, output, terminal
from ledger.adapters.cli.terminal import write, write_fitted
from ledger.adapters.cli.toolkit import Toolkit
from ledger.adapters.hosts import turns
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.reversing import Redo, Undo
from ledger.adapters.hosts.tools import tools_for
from ledger.adapters.hosts.turns import Turn
from ledger.adapters.views import filediff, previews
from ledger.adapters.views.commands import HOST_TAG
from ledger.adapters.views.words import brief, count, when
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import ASKED

MAX_TURNS = 30


def _root(db: str, subject: str) -> Root:
    if (home := Home.of_store(db)) is None:
        raise InvalidValue(f"Name {subject}. Only the store of a hooked workspace has turns.")
    return Root(home.root, str(home.root))


def _add_tools(ledger: Ledger, root: Root, chosen: list[Turn]) -> None:
    effects = ledger.iter_effects(chosen[0].run.name) if chosen else ()
    ledger.register(*tools_for(root.path, (e for e in effects if e.tool not in ledger.tools)))


def _as_json(turn: Turn) -> dict[str, Any]:
    return {
        "turn": turn.number,
        "run": turn.run.name,
        "at": turn.began_at,
        "prompt": turn.prompt,
        "changed": turn.changed,
        "effects": [each.id for each in turn.effects],
        "undone": turn.undone_by is not None,
    }


def _print_prompts(verb: str, chosen: list[Turn]) -> None:
    for each in chosen:
        about = f"{verb} turn {each.number} ({each.run.tags[HOST_TAG]}, {when(each.began_at)} UTC):"
        write(about, style="bold")
        write(f"  {brief(' '.join(each.prompt.split()), 300)}")


def log(db: str, *, as_json: bool) -> None:
    _root(db, "a run")
    with Ledger(db, read_only=True) as ledger:
        found = turns.latest(ledger, MAX_TURNS)
    if as_json:
        return output.print_json(map(_as_json, found))
    run = None
    for each in found:
        if each.run.name != run:
            write(f"Conversation {brief(run := each.run.name)}", style="bold")
        did = count(len(each.changed), "file") if each.changed else count(len(each.effects), "call")
        undone = "partly undone" if each.not_undone else "undone"
        verdict = Text(undone, "cyan") if each.undone_by else Text(did if each.effects else "")
        prefix = f"  turn {each.number}  {when(each.began_at)}  "
        write_fitted(prefix, Text(brief(" ".join(each.prompt.split()))), verdict)
    hint = "Times are in UTC. `ledger undo --turn N` goes back to before turn N."
    return write(hint if found else "No turns yet. See `ledger doctor`.", style="dim")


def diff(db: str, number: int | None, *, as_json: bool) -> None:
    root = _root(db, "a run and a position")
    with Ledger(db, read_only=True) as ledger:
        chosen = turns.to_undo(ledger, root, number)[:1]
        found = [one for turn in chosen for each in turn.effects for one in filediff.diffs(each)]
    if as_json:
        return output.print_json(found)
    _print_prompts("The changes of", chosen)
    listings.print_diffs(found)
    return None if found else write("No file was changed.")


def _why_it_stays(effect: Effect) -> str:
    if effect.overtaken:
        return "Another conversation has changed the same files since. Undo its turn first."
    if turns.is_due(effect) and effect.status == Status.APPLIED:
        return "A later call that cannot be undone changed the same files."
    return effect.error or effect.status


def _print_undo(undo: Undo, *, asked: list[str], done: bool) -> None:
    part = " the rest of" if undo.is_of_the_rest else ""
    part = " part of" if undo.stuck else part
    verb = "Cannot undo" if undo.is_futile else ("Undid" if done else "This would undo") + part
    _print_prompts(verb, undo.turns)
    theirs = "someone has changed it since"
    changes = [
        each._replace(why=theirs)
        if each.why == ASKED and each.name in set(undo.kept) - set(asked)
        else each
        for each in undo.report.changes
    ]
    listings.print_changes(changes, done=done)
    if flagged := [each for each in undo.report.flagged if not each.only_unknown]:
        write("Could not be undone:" if done else "Cannot be undone:", style="bold red")
    for each in flagged:
        write("  ", terminal.call(each))
        write(f"    {brief(_why_it_stays(each), 500)}", style="dim")
    if undo.stuck:
        write("Once that is out of the way, run `ledger undo` again.")
    if programs := previews.unknown_programs([*undo.report.flagged]):
        write(
            f"Ledger cannot know what else these did: {brief(', '.join(programs), 500)}",
            style="dim",
        )


def undo(
    db: str,
    number: int | None,
    keep_files: list[str],
    reason: str,
    by: str | None,
    *,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    root = _root(db, "an effect")

    def foresee() -> Undo | None:
        chosen = turns.to_undo(ledger, root, number)
        for partly in turns.partly_undone(ledger, chosen[0].ended_at if chosen else None):
            _add_tools(ledger, root, partly)
            is_wanted = number is None and not keep_files
            if is_wanted and (rest := Undo.of_the_rest(ledger, root, partly)):
                return rest
        _add_tools(ledger, root, chosen)
        return Undo.foreseen(ledger, chosen, keep_files) if chosen else None

    def show(undo: Undo, *, done: bool) -> None:
        more = {"turns": list(map(_as_json, undo.turns)), "dry_run": not done}
        output.show(
            undo.report, lambda _: _print_undo(undo, asked=keep_files, done=done), as_json, **more
        )

    with Toolkit().open(db, read_only=dry_run, asks_first=not yes) as ledger:
        if (foreseen := foresee()) is None:
            return output.say("There is nothing to undo.", aside=as_json)
        if dry_run:
            return show(foreseen, done=False)
        if foreseen.is_futile:
            show(foreseen, done=False)
            raise typer.Exit(1)
        if not yes:
            output.confirm(
                foreseen, partial(_print_undo, asked=keep_files, done=False), as_json, "Undo?"
            )
            Home.at(Path(db).parent).tell_server("release")
        with ledger.operate(foreseen.turns[0].run.name, reason=reason, by=by) as run:
            if not yes and _gist(foresee()) != _gist(foreseen):
                raise NotAllowed("Something has changed since that was shown. Run this again.")
            done = foreseen.carry_out(ledger, run, reason, by)
    if yes or as_json:
        show(done, done=True)
    else:
        print("Done. `ledger redo` brings it back.")
    raise typer.Exit(int(any(not each.only_unknown for each in done.report.flagged)))


def _gist(undo: Undo | None) -> object:
    return undo and (
        [each.number for each in undo.turns],
        undo.report.changes,
        len(undo.report.flagged),
    )


def _print_redo(redo: Redo, *, done: bool) -> None:
    _print_prompts("Redid" if done else "This would redo", redo.turns)
    listings.print_changes(redo.changes, done=done)


def redo(db: str, reason: str, by: str | None, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    root = _root(db, "an effect")
    with Toolkit().open(db, read_only=dry_run, asks_first=not yes) as ledger:
        if not (chosen := turns.to_redo(ledger)):
            return output.say("There is nothing to redo.", aside=as_json)
        _add_tools(ledger, root, chosen)
        foreseen = Redo.foreseen(root, chosen)
        if not (yes or dry_run or foreseen.obstacle):
            output.confirm(foreseen, partial(_print_redo, done=False), as_json, "Redo?")
            Home.at(Path(db).parent).tell_server("release")
            foreseen = Redo.foreseen(root, chosen)
        if foreseen.obstacle:
            said = f"Turn {chosen[0].number} cannot be redone. {foreseen.obstacle}"
            output.say(f"{said} Nothing was touched.", aside=as_json)
            raise typer.Exit(1)
        if not dry_run:
            with ledger.operate(chosen[0].run.name, reason=reason, by=by) as run:
                foreseen.carry_out(ledger, run, by)
    if as_json:
        changes = [each._asdict() for each in foreseen.changes]
        return print(
            output.as_json(
                {"turns": [*map(_as_json, chosen)], "changes": changes, "dry_run": dry_run}
            )
        )
    return _print_redo(foreseen, done=not dry_run) if yes or dry_run else print("Done.")
