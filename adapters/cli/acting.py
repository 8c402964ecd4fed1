"""The commands that run tools: they send or check."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated

import typer

from ledger import (
    Effect,
    InvalidValue,
    Ledger,
    NotAllowed,
    Settings,
    Status,
)
from ledger.adapters.cli import listings, options, output, terminal
from ledger.adapters.cli.options import AsJson, By, Db, Reason, RunName
from ledger.adapters.cli.toolkit import Toolkit, load, require_tools, with_toolkit
from ledger.adapters.views.previews import may_yet_be_undone
from ledger.log.lifecycle import UNSENT


def check_not_held(ledger: Ledger, run: str) -> None:
    if ledger.runs(run)[0].on_hold:
        raise NotAllowed(
            f"Run {run!r} is on hold, so it cannot act. End that with `ledger release`."
        )


def finish(effects: Sequence[Effect], *, as_json: bool, ok: bool, nothing: str = "") -> None:
    if as_json:
        output.print_json(effects)
    elif effects:
        for each in effects:
            listings.print_summary(each)
    else:
        print(nothing)
    if not ok:
        output.say("Not all is settled. See `ledger audit --unresolved`.", aside=True)
        raise typer.Exit(1)


@with_toolkit
def commit(
    kit: Toolkit,
    run: RunName,
    db: Db,
    reason: Reason,
    wait: Annotated[
        bool, typer.Option(help="Deliver them here, or leave that to a worker.")
    ] = True,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Release a run's staged effects, and deliver them in order."""
    with kit.open(db, run) as ledger:
        check_not_held(ledger, run)
        if wait:
            require_tools(ledger, ledger.effects(run, status=UNSENT))
        with ledger.operate(run, reason=reason, by=by) as opened:
            effects = opened.commit(wait=wait, reason=reason)
    ok = not wait or all(each.status == Status.APPLIED for each in effects)
    finish(effects, as_json=as_json, ok=ok, nothing="Nothing was waiting to be sent.")


@with_toolkit
def recover(
    kit: Toolkit, run: RunName, db: Db, reason: Reason, by: By = None, as_json: AsJson = False
) -> None:
    """Try again to settle a run's doubts, undos and deliveries. Exits 1 if any is left."""
    with kit.open(db, run) as ledger:
        check_not_held(ledger, run)
        require_tools(ledger, filter(_awaits_its_tool, ledger.iter_effects(run)))
        with ledger.operate(run, reason=reason, by=by) as opened:
            effects = opened.recover()
        ok = not ledger.effects(run, unresolved=True)
    finish(effects, as_json=as_json, ok=ok, nothing="Nothing changed.")


def _awaits_its_tool(effect: Effect) -> bool:
    is_open = effect.status == Status.QUEUED or effect.status.is_doubtful
    is_open |= effect.flagged and may_yet_be_undone(effect)
    return is_open and not effect.acknowledged


@with_toolkit
def reconcile(
    kit: Toolkit,
    db: Db,
    run: options.OnlyRun = None,
    tag: options.Tags = None,
    as_json: AsJson = False,
) -> None:
    """Ask the tools' checks whether the world still agrees with the log. It logs nothing.

    Exits 1 if something has drifted, or a check could not tell.
    """
    if not (kit.tools or kit.workspace):
        raise InvalidValue("The checks are in the tools. Name them with --tools or --workspace.")
    with (
        kit.open(db, run, read_only=True) as ledger,
        output.json_array() if as_json else nullcontext(listings.print_finding) as report,
    ):
        findings = ledger.reconcile(run, tags=options.tags_of(tag), on_finding=report)
    counts = Counter(each.verdict for each in findings)
    if not as_json:
        print(f"In all: {terminal.tally(counts)}." if counts else "There is nothing to check.")
    raise typer.Exit(int(bool(counts["drifted"] or counts["unknown"])))


@with_toolkit
def worker(
    kit: Toolkit,
    db: Db,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, and leave.")] = False,
    lease: Annotated[
        float,
        typer.Option(min=1, metavar="SECONDS", help="If it is silent this long, others take over."),
    ] = Settings().lease_seconds,
    on_attention: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:NAME", help="A function to call when something needs a person."
        ),
    ] = None,
) -> None:
    """Make the deliveries, due checks and interrupted undos of all runs.

    On SIGTERM or Ctrl-C it finishes the attempt under way, and leaves.
    """
    if not (kit.tools or kit.workspace or on_attention):
        raise InvalidValue("A worker needs the tools. Name them with --tools MODULE:NAME.")
    stop = threading.Event()

    def stop_soon(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal does not wait.
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop_soon)
    (logger := logging.getLogger("ledger")).setLevel(logging.INFO)
    settings = Settings(lease_seconds=lease)
    with kit.open(
        db, settings=settings, on_attention=on_attention and load(on_attention)
    ) as ledger:
        logger.info("The worker has started, with %s.", ", ".join(ledger.tools) or "no tools")
        ledger.work(once, stop=stop)
    logger.info("The worker has stopped.")
