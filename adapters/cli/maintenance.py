"""The commands that look after a store: checking, moving and erasing it."""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ledger import Erasure, InvalidValue, Ledger, Purge
from ledger.adapters.cli import options, output
from ledger.adapters.cli.options import AsJson, By, Db, DryRun, Tags, Yes
from ledger.adapters.cli.output import say
from ledger.adapters.views import references
from ledger.adapters.views.stores import open_existing
from ledger.adapters.views.words import count, spans

_MAX_HEADS_BYTES = 2**28
_ONCE = {
    None: "It takes --once keep or --once forget",
    "keep": "The target stays in the store",
    "forget": "The target goes, so it can happen again",
}


def verify(
    db: Db,
    heads: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="What an earlier `verify --json` printed, kept elsewhere."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check every hash chain, blob and derived table. Exits 1 if something is wrong."""
    kept = None if heads is None else _read_heads(heads)
    with Ledger(db, read_only=True) as ledger:
        total = sum(each.events for each in ledger.runs())
        with output.progress("Verifying", total) as advance:
            found = ledger.verify(kept, progress=advance)
    if as_json:
        print(output.as_json(output.merged(found, ok=found.ok)))
    else:
        for problem in found.problems:
            say(problem)
        size = f"{count(found.events, 'event')} in {count(len(found.heads), 'run')}"
        against = "" if kept is None else f", against {count(len(kept), 'kept head')}"
        verdict = "All is well" if found.ok else count(len(found.problems), "problem")
        print(f"Verified {size}{against}. {verdict}.")
    raise typer.Exit(int(not found.ok))


def _read_heads(path: Path) -> Any:
    advice = "Give a file that `ledger verify --json` wrote, in UTF-8."
    try:
        if path.stat().st_size > _MAX_HEADS_BYTES:
            raise InvalidValue(f"{path} is over {_MAX_HEADS_BYTES >> 20} MiB. {advice}")
        found = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidValue(f"Cannot read heads from {path}: {error}. {advice}") from None
    if not (isinstance(found, dict) and isinstance(found.get("heads"), dict)):
        raise InvalidValue(f'{path} has no "heads". {advice}')
    return found["heads"]


def rebuild(db: Db) -> None:
    """Derive the outbox, the tags and the other derived tables from the logs again."""
    with open_existing(db) as ledger:
        ledger.rebuild()
        print(f"Rebuilt the tables of {count(len(ledger.runs()), 'run')}.")


def migrate(db: Db) -> None:
    """Create a store, or bring one up to this release's format."""
    Ledger(db).close()
    print("The store is in this release's format.")


def restored(db: Db, by: By = None, as_json: AsJson = False) -> None:
    """Say that a backup was restored. What it has as unsent may have been sent, so is in doubt."""
    with open_existing(db) as ledger:
        doubts = ledger.restored(by=by)
    if as_json:
        print(output.as_json(doubts))
        return
    print(f"{count(len(doubts), 'effect')} may have been sent or undone since the backup.")
    for effect in doubts:
        say(f"  {effect.id}  {effect.run}  {effect.tool}  {effect.status}")
    if doubts:
        print("A worker settles those that it can. `ledger resolve` takes your word on the rest.")


def vacuum(db: Db) -> None:
    """Write the store's files afresh, without what was erased or purged. Others must wait."""
    with open_existing(db) as ledger:
        ledger.vacuum()
    print("The store's files were written afresh.")


def export(
    db: Db,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: all of them.")
    ] = None,
    tag: Tags = None,
    to: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. Default: standard output.")
    ] = None,
) -> None:
    """Write whole runs, with their child runs and blobs, as JSON Lines."""
    tags = options.tags_of(tag)
    output.end_with_the_pipe()
    with Ledger(db, read_only=True) as ledger:
        total = sum(e.events for e in ledger.runs(tags=tags) if not runs or e.name in runs)
        with output.progress("Exporting", total) as advance:
            names = ledger.export_runs(to or sys.stdout, runs or None, tags=tags, progress=advance)
    say(f"Exported {count(len(names), 'run')}.", aside=True)


def import_(
    file: Annotated[Path, typer.Argument(help="An export, or - for standard input.")],
    db: Db,
    by: By = None,
) -> None:
    """Add the runs of an export: all of them, or none. They are on hold until released."""
    with tempfile.TemporaryDirectory() as folder:
        if file == Path("-"):  # The store is locked while it reads, so it must not wait on a pipe.
            with (file := Path(folder, "standard input")).open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        elif not file.is_file():
            raise InvalidValue(f"There is no file {file}. Check the path.")
        with Ledger(db) as ledger, output.progress("Importing", None) as advance:
            names = ledger.import_runs(file, by=by, progress=advance)
    print(f"Imported {count(len(names), 'run')}.")
    if names:
        print("They are on hold. Once the originals can no longer act, use `ledger release`.")


def erase(
    db: Db,
    run: Annotated[str | None, typer.Argument(help="All of this run and its child runs.")] = None,
    offset: Annotated[int | None, typer.Argument(help="Only this event of it.")] = None,
    tag: Tags = None,
    containing: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only the events and blobs that hold this.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even what a delivery or undo needs. That is flagged.")
    ] = False,
    once: Annotated[
        Literal["keep", "forget"] | None,
        typer.Option(help='Whether a once="ledger" target stays, or goes and may happen again.'),
    ] = None,
    reason: options.ReasonUnlessDry = "",
    by: By = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase contents for good, with all their copies. Statuses and hashes stay."""
    options.check_reason(reason, dry_run=dry_run)
    draw = partial(_print_erasure, once=once)
    with open_existing(db, read_only=dry_run) as ledger:
        what: dict[str, Any] = {"tags": options.tags_of(tag), "containing": containing}
        act = partial(
            ledger.erase, run, offset, **what, once=once, force=force, reason=reason, by=by
        )
        if not (dry_run or yes):
            foreseen = act(dry_run=True)
            if (foreseen.events or foreseen.claimed) and not _is_refused(foreseen, force, once):
                output.confirm(foreseen, draw, as_json, "Erase? It cannot be undone.")
        erasure = act(dry_run=dry_run)
    output.show(erasure, partial(draw, done=not dry_run), as_json, dry_run=dry_run)
    _mention_vacuum(db, is_due=bool(erasure.events) and not dry_run)
    raise typer.Exit(int(dry_run and _is_refused(erasure, force, once)))


def _is_refused(erasure: Erasure, force: bool, once: str | None) -> bool:
    return bool((erasure.needed and not force) or (erasure.claimed and not once))


def _print_erasure(erasure: Erasure, once: str | None, *, done: bool = False) -> None:
    total = sum(map(len, erasure.events.values()))
    size = f"{count(total, 'event')} and {count(erasure.blobs, 'blob')}"
    matches = total or erasure.claimed
    say(f"{'Erased' if done else 'This would erase'} {size}." if matches else "Nothing matches.")
    for name, offsets in erasure.events.items():
        say(f"  {name}: {spans(offsets)}")
    for old, new in erasure.renamed.items():
        say(f"{old} loses its name, and is then {new}. Opening the old name starts a new run.")
    if erasure.needed:
        fate = "Now flagged" if done else "It takes --force, which flags them"
        say(f"A delivery, check or undo needs it: {', '.join(erasure.needed)}. {fate}.")
    if erasure.claimed:
        say(f'A once="ledger" target is part of it: {", ".join(erasure.claimed)}. {_ONCE[once]}.')
    if erasure.irreversible:
        say(f"{count(len(erasure.irreversible), 'effect')} can then no longer be undone.")


def purge(
    db: Db,
    older_than: Annotated[
        str, typer.Option(metavar="WHEN", help="Runs last changed before this: 90d, 2026-01-31.")
    ],
    tag: Tags = None,
    once: Annotated[
        Literal["keep", "forget"],
        typer.Option(help='Whether their once="ledger" targets stay taken, or may happen again.'),
    ] = "keep",
    paused: Annotated[
        bool, typer.Option("--paused", help="Even conversations that wait for a person.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete old runs whole, if all their effects are settled."""
    before, tags = references.parse_moment(older_than), options.tags_of(tag)
    with open_existing(db, read_only=dry_run) as ledger:
        act = partial(ledger.purge, before, tags=tags, once=once, paused=paused)
        if not (dry_run or yes) and (foreseen := act(dry_run=True)).runs:
            output.confirm(foreseen, _print_purge, as_json, "Purge? It cannot be undone.")
        purged = act(dry_run=dry_run)
    output.show(purged, partial(_print_purge, done=not dry_run), as_json, dry_run=dry_run)
    _mention_vacuum(db, is_due=bool(purged.runs) and not dry_run)


def _print_purge(purged: Purge, *, done: bool = False) -> None:
    size = f"{count(len(purged.runs), 'run')} with {count(purged.events, 'event')}"
    say(f"{'Purged' if done else 'This would purge'} {size}.")
    for name in purged.runs:
        say(f"  {name}")
    for name, why in purged.kept.items():
        say(f"{name} stays. {why}")


def _mention_vacuum(db: str, *, is_due: bool) -> None:
    if is_due and db.startswith(("postgres://", "postgresql://", "postgresql+")):
        say("PostgreSQL's files keep the old rows until `ledger vacuum`.", aside=True)
