"""The commands that only read."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import typer

from ledger import Effect, InvalidValue, Ledger, RunInfo, UnknownEffect, UnknownRun
from ledger.adapters.cli import listings, options, output
from ledger.adapters.cli.options import AsJson, Db, Since, Tags
from ledger.adapters.views import diff as diffs
from ledger.adapters.views import forks, questions, references, searching, spreadsheet
from ledger.adapters.views import stats as statistics
from ledger.adapters.views.conversation import History
from ledger.adapters.views.graphs import Graph
from ledger.adapters.views.needs import Need, count_by_run, for_showing, grouped, needs
from ledger.adapters.views.secrets import Secrets, hidden

RunOrTurns = Annotated[
    str | None, typer.Argument(help="The run's name. A hooked workspace needs none.")
]


def _open(db: str) -> Ledger:
    output.end_with_the_pipe()
    return Ledger(db, read_only=True)


def runs(
    db: Db,
    tag: Tags = None,
    since: Since = None,
    status: Annotated[
        list[str] | None,
        typer.Option(help="active, idle, waiting or interrupted. May be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, oldest first."""
    tags, after = options.tags_of(tag), references.moment(since)
    with _open(db) as ledger:
        listed = ledger.iter_runs(tags=tags, status=status or None)
        found = (e for e in listed if after is None or e.changed_at >= after)
        unresolved = count_by_run(ledger, tags=tags)
        if as_json:
            output.print_json(output.merged(e, unresolved=unresolved[e.name]) for e in found)
        else:
            listings.print_runs(found, unresolved)


def log(db: Db, run: RunOrTurns = None, as_json: AsJson = False) -> None:
    """Draw a run's branch tree, or with --json list its events. Or list a coding host's turns."""
    if run is None:
        from ledger.adapters.cli import turns

        turns.log(db, as_json=as_json)
        return
    with _open(db) as ledger:
        if as_json:
            output.print_json(ledger.iter_events(run))
        else:
            listings.print_tree(ledger, run)


def show(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="RUN|EFFECT", help="A run, or an effect's id.")],
    db: Db,
    at: Annotated[str | None, typer.Argument(help="An offset or checkpoint of the run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's state at an offset or at its head, or one effect's whole history."""
    with _open(db) as ledger:
        try:
            position = None if at is None else references.position(ledger, name, at)
            state = ledger.state(name, position)
        except UnknownRun as no_run:
            try:
                effect = references.read_latest(ledger, name)
            except UnknownEffect:
                raise UnknownRun(f"{no_run} Nor is it the id of an effect.") from None
            draw = partial(listings.print_effect, secrets=Secrets(ledger, effect.run))
            return output.show(effect, draw, as_json)
        offset = position if isinstance(position, int) else state.offset
        until = ledger.runs(name)[0].events - 1 if at is None else offset
        if not as_json:
            listings.print_state(name, History(ledger, name), offset, until)
            for each in questions.asking(ledger, name) if at is None else ():
                print()
                store = options.db_option(context, db)
                listings.print_question(questions.question_of(ledger, each, *store))
            return None
        events = ledger.events(name)
    graph = Graph(events)
    messages = [*state.messages, *(each.data for each in graph.messages(until) if each.data)]
    shown = {"messages": messages, "values": state.values | graph.values(until)}
    print(output.as_json({"run": name, "offset": state.offset, "event": events[offset], **shown}))
    return None


def diff(
    db: Db,
    run: RunOrTurns = None,
    old: Annotated[
        str | None, typer.Argument(help="An offset or checkpoint. Default: compare its forks.")
    ] = None,
    new: Annotated[str | None, typer.Argument(help="Another. Default: the head.")] = None,
    turn: options.TurnNumber = None,
    as_json: AsJson = False,
) -> None:
    """Compare a run at two offsets, or its forks. Or show what a coding host's turn changed."""
    if run is None:
        from ledger.adapters.cli import turns

        turns.diff(db, turn, as_json=as_json)
        return
    if turn:
        raise InvalidValue("After the run, give an offset or a checkpoint, and no --turn.")
    with _open(db) as ledger:
        if old is None:
            if not (explored := forks.explorations(ledger, run)):
                raise InvalidValue(
                    f"Run {run!r} has no forks to compare. Add an offset or a checkpoint."
                )
            (output.print_json if as_json else listings.print_alternatives)(explored)
            return
        second = None if new is None else references.position(ledger, run, new)
        found = diffs.between(ledger, run, references.position(ledger, run, old), second)
    output.show(found, listings.print_diff, as_json)


def audit(
    context: typer.Context,
    db: Db,
    run: options.OnlyRun = None,
    tag: Tags = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool.")] = None,
    destination: Annotated[
        str | None, typer.Option(help="Only of tools that acted on this system.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Only on this target, such as order:7 or file:/srv/app.")
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(help="Only this status, or rejected or flagged. May be repeated."),
    ] = None,
    since: Since = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only what changed before this. A date is included."),
    ] = None,
    unresolved: Annotated[
        bool, typer.Option("--unresolved", help="Only what needs a person. Exits 1 if any does.")
    ] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead.")] = False,
) -> None:
    """List every write to the outside world, on every branch, with its status."""
    if as_json and as_csv:
        raise InvalidValue("Choose one of --json and --csv.")
    filters: dict[str, Any] = {
        "tags": options.tags_of(tag),
        "tool": tool,
        "destination": destination,
        "target": target,
        "status": status or None,
        **references.period(since, until),
    }
    with _open(db) as ledger:
        if tag and not any(ledger.iter_runs(tags=filters["tags"])):
            output.say(f"No run has the tag {' and '.join(tag)}. See `ledger runs`.", aside=True)
        if unresolved:
            found = needs(ledger, run, **filters)
            found = found if as_json or as_csv else grouped(ledger, found)
            first = list(islice(found, 1))
            asking = questions.asking(ledger, run, **filters)
            store = options.db_option(context, db)
            _print_needs(ledger, chain(first, found), asking, store, as_json, as_csv)
            raise typer.Exit(int(bool(first or asking)))
        effects = searching.effects(ledger, run, **filters)
        if as_json:
            output.print_json(effects)
        elif as_csv:
            output.print_csv(spreadsheet.lines(spreadsheet.rows(ledger, effects)))
        else:
            listings.print_audit(hidden(ledger, effects))
            left = sum(1 for _ in searching.effects(ledger, run, **filters, unresolved=True))
            if left := left + len(questions.asking(ledger, run, **filters)):
                print(f"Unresolved: {left}. Add --unresolved to see what settles them.")


def _print_needs(
    ledger: Ledger,
    found: Iterable[Need],
    asking: list[RunInfo],
    db: list[str],
    as_json: bool,
    as_csv: bool,
) -> None:
    """A question has the fields of an effect, all empty but for its run."""
    blank: dict[str, Any] = dict.fromkeys(each.name for each in fields(Effect))
    asked = (questions.question_of(ledger, each, *db) for each in asking)
    if as_json:
        effects = (
            output.merged(each.effect, need=each.kind, why=each.why, commands=each.commands(*db))
            for each in found
        )
        more: Iterator[dict[str, Any]] = (
            blank
            | {"run": e.run.name, "need": "question", "why": e.run.question, "commands": e.commands}
            for e in asked
        )
        output.print_json(chain(effects, more))
    elif as_csv:
        rows = (
            spreadsheet.row_of(e.effect, e.run.tags) | {"need": e.kind, "commands": e.commands(*db)}
            for e in for_showing(ledger, found)
        )
        more = (
            {"run": e.run.name, "args": {"question": e.text}, "tags": e.run.tags}
            | {"need": "question", "commands": e.commands}
            for e in asked
        )
        output.print_csv(spreadsheet.lines(chain(rows, more), spreadsheet.COLUMNS_OF_NEEDS))
    else:
        listings.print_needs(for_showing(ledger, found), asked, db)


def stats(
    db: Db,
    group_by: Annotated[
        str, typer.Option(metavar="TAG", help="The tag that names the task type.")
    ] = "task",
    tag: Tags = None,
    since: Since = None,
    sort: Annotated[
        str, typer.Option(metavar="COLUMN", help=f"One of {', '.join(statistics.ORDERS)}.")
    ] = statistics.ORDERS[0],
    as_json: AsJson = False,
) -> None:
    """Count backtracks, loops and failures by task type, checkpoint and tool."""
    with _open(db) as ledger:
        found = statistics.gather(
            ledger, group_by, tags=options.tags_of(tag), since=references.moment(since), order=sort
        )
    output.show(found, listings.print_stats, as_json)
