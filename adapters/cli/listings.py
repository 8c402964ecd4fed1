"""What the commands print for people. Logged text is never taken for markup or escapes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.text import Text

from ledger import Effect, Finding, Ledger, Report, RunInfo, UndoChange
from ledger.adapters.cli import alternatives, terminal
from ledger.adapters.cli.terminal import write
from ledger.adapters.views import forks, graphs, tree
from ledger.adapters.views.conversation import History
from ledger.adapters.views.diff import Diff
from ledger.adapters.views.messages import ShownTurn, turns_of
from ledger.adapters.views.needs import Need
from ledger.adapters.views.previews import by_fate, unknown_programs
from ledger.adapters.views.questions import Question
from ledger.adapters.views.references import pin
from ledger.adapters.views.secrets import Secrets
from ledger.adapters.views.stats import TROUBLES, Stats, Totals
from ledger.adapters.views.words import (
    arguments,
    brief,
    content_of,
    count,
    error_of,
    printable,
    status_words,
    when,
)
from ledger.log.lifecycle import LANDED
from ledger.secret_files import shown_args, shown_result

if TYPE_CHECKING:
    from ledger.tools.files.diffs import FileDiff

_BAR_CELLS = 8
_RUNS_MEASURED = 100
_STATUS_CELLS = 17
_DEEPEST_INDENT = 8
_DIFF_STYLES = {"+": "green", "-": "red"}
_ASIDES = ("effect", "instructions", "notice", "ledger", "rewrite")
"""The turns of a conversation that are not counted as messages."""


def _json(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def print_runs(runs: Iterator[RunInfo], unresolved: Mapping[str, int]) -> None:
    if not (first := list(islice(runs, _RUNS_MEASURED))):
        write("No runs.")
        return
    width = min(max(len("run"), *(len(printable(each.name)) for each in first)), 40)
    heading = f"{'run':<{width}}  {'last change (UTC)':<19}  {'events':>7}  {'effects':>7}  notes"
    write(heading, style="dim")
    for each in chain(first, runs):
        notes = (
            (unresolved[each.name] and f"{unresolved[each.name]} UNRESOLVED", "bold red"),
            (each.question and "has a question", "yellow"),
            (each.status == "interrupted" and each.status, "yellow"),
            (each.on_hold and "on hold", "yellow"),
            (each.abandoned and "abandoned", ""),
            (each.parent and f"child of {each.parent}", ""),
            *((f"{key}={value}", "dim") for key, value in each.tags.items()),
        )
        write(
            (f"{printable(each.name):<{width}}", "bold"),
            f"  {when(each.changed_at)}  {each.events:>7}  {each.effects:>7}",
            *((f"  {printable(note)}", style) for note, style in notes if note),
        )


def _print_turn(
    turn: ShownTurn, sign: str = "", style: str = "", secrets: Secrets | None = None
) -> None:
    if turn.effect:
        shown = secrets.hide_in_effect(turn.effect) if secrets else turn.effect
        write(terminal.call(shown), " → ", terminal.status(shown))
        if turn.effect.targets:
            from ledger.adapters.views.filediff import diffs  # It would slow every other listing.

            for text in (line for each in diffs(turn.effect) for line in each.unified()):
                write(f"    {text}", style=_DIFF_STYLES.get(text[:1], ""))
        return
    heading = "(erased)" if turn.role == "erased" else f"{brief(turn.role, 40)}:"
    write(f"{sign}{heading}", style=f"bold {style}")
    for part in turn.parts:
        _print_text(part, f"{sign}    ", style)


def _print_text(value: Any, indent: str, style: str = "") -> None:
    for line in value.splitlines() if isinstance(value, str) else [_json(value)]:
        write(indent + printable(line.expandtabs()), style=style)


def print_state(run: str, history: History, offset: int, until: int) -> None:
    """`until` is a little past `offset` if that is the head, since a graph's steps hang off it."""
    is_past_the_head = bool(history.graph) and until != offset
    event = history.events[offset := until if history.graph else offset]
    write(f"Run {printable(run)} at offset {offset}", style="bold")
    write(printable(f"{event.kind}, by {event.actor} at {when(event.at)} UTC"), style="dim")
    is_shown_below = event.kind == "appended" or event.kind.startswith(graphs.PREFIX)
    if event.erased or (event.content and not (is_shown_below or is_past_the_head)):
        write("(erased)" if event.erased else _json(content_of(event)), style="dim")
    turns, values = history.turns(until), history.values(until)
    said = {(each.offset or -at) for at, each in enumerate(turns) if each.role not in _ASIDES}
    write(f"\n{count(len(said), 'message')}", style="bold")
    for turn in turns:
        _print_turn(turn, secrets=history.secrets)
    write(f"\n{count(len(values), 'value')}", style="bold")
    for key, value in values.items():
        write(f"{printable(key)} = {_json(value)}")


def print_effect(original: Effect, secrets: Secrets) -> None:
    effect = secrets.hide_in_effect(original)
    write((f"Effect {printable(effect.id)}  ", "bold"), terminal.status(effect))
    facts = {
        "run": f"{effect.run}, offset {effect.offset}{', abandoned' * effect.abandoned}",
        "tool": effect.tool,
        "destination": effect.destination,
        "arguments": "(erased)"
        if effect.erased and not effect.args
        else _json(shown_args(effect.args)),
        "redoes": effect.redoes,
        "targets": ", ".join(effect.targets),
        "key": effect.key,
        "undo key": effect.undoable and effect.undo_key,
        "undo until": effect.undo_until and f"{when(effect.undo_until)} UTC",
        "result": effect.result is not None and _json(shown_result(effect.args, effect.result)),
        "saved": effect.saved is not None and brief(effect.saved),
        "error": error_of(effect),
        "told": effect.tell,
    }
    for name, value in facts.items():
        if value:
            write((f"{name:<13}", "dim"), printable(value))
    print_changes(effect.undo_changes, done=True)
    write("\nHistory (UTC)", style="bold")
    digits = len(str(effect.history[-1].offset))
    for each in effect.history:
        attempt = f" (attempt {each.attempt})" if each.attempt else ""
        said = f"{each.kind}{attempt} by {each.actor} → {each.status}"
        stamp = f"{each.offset:>{digits}}  {when(each.at)}  "
        detail = f"  {printable(each.detail)}" if each.detail else ""
        write((stamp, "dim"), printable(said), (detail, "dim"))

    from ledger.adapters.views.filediff import diffs  # It would slow every other listing.

    print_diffs(diffs(original))


def print_diffs(diffs: Iterable["FileDiff"]) -> None:
    for diff in diffs:
        write()
        for text in diff.unified():
            write(text, style=_DIFF_STYLES.get(text[:1], ""))


def print_diff(diff: Diff) -> None:
    title = f"From offset {diff.old.offset} (-) to {diff.new.offset} (+). They part at {diff.fork}."
    write(title, style="bold")
    sides = (("- ", "red", diff.old), ("+ ", "green", diff.new))
    for sign, style, side in sides:
        for turn in (turn for each in side.messages for turn in turns_of(None, each)):
            _print_turn(turn, sign, style)
        for key, value in side.values.items():
            write(f"{sign}{printable(key)} = {_json(value)}", style=style)
        for effect in side.effects:
            prefix = Text(f"{sign}effect {printable(effect.id)} ", style)
            write(prefix, terminal.call(effect), " → ", terminal.status(effect))
    if not any(side.messages or side.values or side.effects for _, _, side in sides):
        write("No message, value or effect differs.")


def print_summary(effect: Effect) -> None:
    (verdict := terminal.status(effect)).pad_right(max(_STATUS_CELLS - verdict.cell_len, 0))
    stamp = f"{printable(effect.id)}  {when(effect.history[-1].at)}  "
    write((stamp, "dim"), verdict, "  ", terminal.call(effect))
    if error := error_of(effect):
        write(f"{'':{len(stamp)}}{brief(error)}", style="dim")


def _print_deadline(effect: Effect, is_wanted: bool) -> None:
    if effect.undo_until and is_wanted:
        write(f"    The deadline for its undo: {when(effect.undo_until)} UTC", style="dim")


def print_audit(effects: Iterable[Effect]) -> None:
    counts, flagged = Counter[str](), 0
    for run, group in groupby(effects, key=lambda effect: effect.run):
        write((f"Effects of run {printable(run)}", "bold"), " (times in UTC)")
        for effect in group:
            print_summary(effect)
            _print_deadline(effect, effect.status in LANDED)
            counts[status_words(effect)[0]] += 1
            flagged += effect.flagged
        write()
    write(f"In all: {terminal.tally(counts)}. Flagged: {flagged}." if counts else "No effects.")


def print_tree(ledger: Ledger, run: str) -> None:
    digits = len(str(ledger.runs(run)[0].events - 1))
    write(f"Run {printable(run)}", style="bold")
    for line in tree.lines(ledger, run):
        indent = "│ " * min(line.depth, _DEEPEST_INDENT)
        if line.opens_branch:
            write(f"{'':>{digits}} {indent[:-2]}├─┐ abandoned", style="dim")
        mark = "·" if not line.event.on_branch else "○" if line.abandoned else "●"
        label, text, said = line.caption
        body = Text.assemble((label, "bold"), text, style="dim" if line.abandoned else "")
        verdict = terminal.status(line.effect) if line.effect else Text(said)
        if line.abandoned and not line.depth:  # A graph's message hangs off the branch that stayed.
            verdict = Text("abandoned")
        terminal.write_fitted(f"{line.event.offset:>{digits}} {indent}{mark} ", body, verdict)
    for each in forks.explorations(ledger, run):
        alternatives.print_exploration(each)


def print_alternatives(found: Iterable[forks.Exploration]) -> None:
    for exploration in found:
        alternatives.print_exploration(exploration)
        for each in (each for each in exploration.alternatives if each.files):
            write(f"\nThe changes of {printable(each.name)} ({each.fate})", style="bold")
            print_diffs(each.files)


def print_question(question: Question) -> None:
    first, _, rest = question.text.partition("\n")
    write(("QUESTION  ", "bold red"), printable(first))
    _print_text(rest, "  | ")
    about = f"{f'question {question.id} of ' if question.id else ''}run {question.run.name}"
    write(f"  {printable(about)}, since {when(question.run.changed_at)} UTC", style="dim")
    for way in question.ways:
        write(f"  {way.words}\n", (f"    {printable(way.code)}", "cyan"))


def print_needs(needs: Iterable[Need], asked: Iterable[Question], options: Sequence[str]) -> None:
    counts, questions = Counter[str](), 0
    for question in asked:
        questions += 1
        print_question(question)
        write()
    counts.update({"questions" if questions > 1 else "question": questions} if questions else {})
    for need in needs:
        effect, members = need.effect, len(need.group)
        counts[need.kind] += members or 1
        what = need.title if members else terminal.call(effect)
        write((f"{need.kind.upper()}  ", "bold red"), what)
        about = f"{'up to ' * bool(members)}effect {effect.id} of run {effect.run}, {effect.status}"
        write(f"  {printable(about)} since {when(effect.history[-1].at)} UTC", style="dim")
        for each in () if effect.only_unknown else need.group:
            write(f"  {printable(pin(each))}  ", terminal.call(each))
        if effect.error and not members:
            write(f"  {brief(effect.error, 500)}")
        if need.would_send and arguments(effect.args) != (whole := arguments(effect.args, None)):
            write(f"  In full: {whole}")
        if need.hides_what_it_sends:
            write(f"  To see all that it would send, use `ledger show {effect.id} --json`.")
        write(f"  {need.why}")
        for command in need.commands(*options):
            write(f"    {printable(command)}", style="cyan")
        write()
    write(f"Unresolved: {terminal.tally(counts)}." if counts else "Nothing is unresolved.")


def print_report(report: Report, *, secrets: Secrets, done: bool, redo: bool = False) -> None:
    lists = ("undone", "discarded", "flagged", "missing", "redone")
    shown: dict[str, Any] = {e: [*map(secrets.hide_in_effect, getattr(report, e))] for e in lists}
    report = replace(report, **shown)
    verb = "Backtracked" if done else "This would backtrack"
    write(f"{verb} to offset {report.target}.", style="bold")
    unknown = [each for each in report.flagged if each.only_unknown]
    unknown = unknown if len(unknown) > 1 else []
    flagged = [each for each in report.flagged if not (unknown and each.only_unknown)]
    groups = (
        ("Undone:", "It would undo:", report.undone),
        ("Discarded:", "It would discard, unsent:", report.discarded),
        ("Flagged, and not undone:", "It could not undo these, and would flag them:", flagged),
    )
    for past, future, effects in groups:
        if effects:
            write(past if done else future)
        for each in effects:
            write(f"  {printable(each.id)}  ", terminal.call(each))
            if each.flagged and each.error:
                write(f"    {each.status}: {brief(each.error, 500)}", style="dim")
            _print_deadline(each, each.flagged or not done)
    if unknown:
        title = "Flagged" if done else "It would flag,"
        write(f"{title} as one group: {count(len(unknown), 'call')} that ran unknown programs.")
        write(f"  {brief(', '.join(unknown_programs(unknown)), 1000)}", style="dim")
    print_changes(report.changes, done=done)
    if tools := sorted({each.tool for each in report.assumed}):
        write(f"This assumes that the undos of {brief(', '.join(tools))} succeed.", style="yellow")
    if not (report.undone or report.discarded or report.flagged or report.changes):
        write("Nothing is undone." if report.missing or report.redone else "No effect is touched.")
    _print_missing(report, done=done, redo=redo)


def _print_missing(report: Report, *, done: bool, redo: bool) -> None:
    if report.redone:
        write("Redos, each a new effect:")
    for each in report.redone:
        verdict = Text.assemble(terminal.status(each), (f" (redoes {each.redoes})", "dim"))
        terminal.write_fitted(f"  {printable(each.id)}  ", terminal.call(each), verdict)
        if each.error:
            write(f"    {brief(each.error, 500)}", style="dim")
    for why in report.conflicts:
        write(f"The redo stopped. {brief(why, 500)}", style="yellow")
    if not report.missing:
        return
    if redo and not done:
        write("It would redo these in order, as new effects, and stop at one that fails:")
    else:
        write("Missing. That branch counts on these, but they were taken back:", style="yellow")
    for each in report.missing:
        terminal.write_fitted(
            f"  {printable(each.id)}  ", terminal.call(each), terminal.status(each)
        )
    if not redo:
        write(f"To make them again, {'run this again with' if done else 'add'} --redo.")


def print_changes(changes: Iterable[UndoChange], *, done: bool) -> None:
    for action, why, names in by_fate(changes):
        title = action.capitalize() if done else f"Would be {action}"
        write(printable(f"{title} ({why}):" if why else f"{title}:"))
        for name in names:
            write(f"  {printable(name)}", style="yellow" if action == "left" else "")


def print_finding(finding: Finding) -> None:
    """A finding that agrees with the log is not printed."""
    if finding.verdict in ("drifted", "unknown"):
        effect = finding.effect
        write((f"{finding.verdict.upper()}  ", "bold red"), terminal.call(effect))
        about = f"The log has effect {effect.id} of run {effect.run} as {effect.status}."
        write(f"  {printable(about)}\n  Its check: {brief(finding.detail, 500)}")


def print_stats(stats: Stats) -> None:
    if not stats.by_tag:
        write("No runs.")
        return
    tables = (stats.tag, stats.by_tag), ("checkpoint", stats.by_checkpoint), ("tool", stats.by_tool)
    for title, rows in tables:
        _print_table(printable(title), rows)
        write()


def _print_table(title: str, rows: Sequence[Totals]) -> None:
    """Plain lines, since there may be thousands and no figure may be cut to fit."""
    plain, troubles = ("runs", "calls", "writes", "rejections", "failed-steps"), TROUBLES[::-1]
    table = [[title, *plain, *troubles]]
    for row in rows:
        rates = (f"{row.count(each):,} ({row.per_run(each):.2f})" for each in troubles)
        table.append([brief(row.name, 60), *(count(row.count(each)) for each in plain), *rates])
    first, *widths = (max(map(cell_len, column)) for column in zip(*table, strict=True))
    heading, *lines = (
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, figures, widths)])
        for name, *figures in table
    )
    write(f"{heading}  (per run)", style="bold")
    most = max((row.per_run("backtracks") for row in rows), default=0) or 1
    for line, row in zip(lines, rows, strict=True):
        bar = "█" * round(row.per_run("backtracks") / most * _BAR_CELLS)
        print(f"{line}  {bar:<{_BAR_CELLS}}  {printable(terminal.tally(row.loops))}".rstrip())
