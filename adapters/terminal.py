"""Drawing a run's tree and the audit. Logged text is only ever shown as text."""

import io
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ledger import Effect, Event, Ledger, Status

_COLOURS = {
    Status.APPLIED: "green",
    Status.UNDONE: "cyan",
    Status.DISCARDED: "cyan",
    Status.FAILED: "red",
    Status.UNDO_FAILED: "red",
}
_PIPE_WIDTH = 120
_DEEPEST_INDENT = 8


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def tolerate_any_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def printable(text: str) -> str:
    """Spell out whatever could drive a terminal or disguise a line: escapes, breaks, bidi marks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(value: Any, limit: int = 200) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text if len(text) <= limit else f"{text[:limit]}…")


def _arguments(args: Any) -> str:
    if not isinstance(args, dict):
        return brief(args)
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in args.items())
    return ", ".join(brief(pair, 80) for pair in pairs)


def _status(effect: Effect) -> Text:
    text = Text(effect.status, _COLOURS.get(effect.status, "yellow"))
    if effect.flagged:
        text.append(" FLAGGED", "bold red")
    elif effect.acknowledged:
        text.append(" acknowledged")
    return text


def print_audit(effects: Sequence[Effect]) -> None:
    out = console()
    for run, group in groupby(effects, key=lambda effect: effect.run):
        out.print(Text(f"Effects of run {printable(run)}", "bold"))
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column("effect", no_wrap=True)
        table.add_column("last change (UTC)", no_wrap=True)
        table.add_column("status", min_width=9, overflow="fold")
        table.add_column("call", overflow="fold")
        for effect in group:
            call = Text.assemble((printable(effect.tool), "bold"), f"({_arguments(effect.args)})")
            if effect.error:
                call.append(f"\n{brief(effect.error)}", "dim")
            when = f"{effect.history[-1].at:%Y-%m-%d %H:%M:%S}"
            table.add_row(Text(printable(effect.id)), when, _status(effect), call)
        out.print(table)
        out.print()
    counts = Counter(effect.status for effect in effects)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    flagged = sum(effect.flagged for effect in effects)
    out.print(f"In all: {tally}. Flagged: {flagged}." if effects else "No effects.")


def print_tree(ledger: Ledger, run: str) -> None:
    events = ledger.events(run)
    effects = {effect.id: effect for effect in ledger.effects(run)}
    names = {each.id: each.name for each in ledger.runs()} if _has_children(events) else {}
    out = console()
    out.print(Text(f"Run {printable(run)}", "bold"))
    digits = len(str(len(events)))
    for prefix, event, abandoned in _walk(events):
        line = Text.assemble((f"{event.offset if event else '':>{digits}} {prefix}", "dim"))
        if event is not None:
            body, verdict = _describe(event, effects, names)
            body.stylize("dim" if abandoned else "")
            # The status is what matters most, so it is the rest that gets cut to fit.
            body.truncate(
                max(out.width - line.cell_len - verdict.cell_len, 20), overflow="ellipsis"
            )
            line += body + verdict
        out.print(line, soft_wrap=True)


def _has_children(events: Sequence[Event]) -> bool:
    return any(event.kind == "child_started" for event in events)


def _is_shown(event: Event) -> bool:
    """An effect is drawn once, where it was called, and routine bookkeeping not at all."""
    if event.on_branch:
        return True
    if event.kind in ("opened", "closed"):
        return bool({"takeover", "exception"} & set(event.content or ()))
    return event.effect is None and event.kind != "child_dropped"


def _walk(events: Sequence[Event]) -> Iterator[tuple[str, Event | None, bool]]:
    """Each line's drawing, its event and whether it is abandoned. The live path runs straight."""
    branches: defaultdict[int | None, list[Event]] = defaultdict(list)
    asides: defaultdict[int | None, list[Event]] = defaultdict(list)
    for event in filter(_is_shown, events):
        (branches if event.on_branch else asides)[event.parent].append(event)
    live: set[int] = set()
    at: int | None = max(event.offset for event in events if event.on_branch)
    while at is not None:
        live.add(at)
        at = events[at].parent

    # No recursion: a path is as long as the run.
    stack: list[tuple[int, Event, bool]] = [(0, events[0], False)]
    while stack:
        depth, event, is_side_branch = stack.pop()
        indent = "│ " * min(depth, _DEEPEST_INDENT)
        if is_side_branch:
            yield f"{indent[:-2]}├─┐ abandoned", None, True
        yield f"{indent}{'●' if event.offset in live else '○'} ", event, event.offset not in live
        for aside in asides[event.offset]:
            yield f"{indent}· ", aside, False
        if forks := sorted(branches[event.offset], key=lambda each: each.offset in live):
            stack.append((depth, forks.pop(), False))
            stack += [(depth + 1, fork, True) for fork in reversed(forks)]


def _describe(
    event: Event, effects: Mapping[str, Effect], runs: Mapping[int, str]
) -> tuple[Text, Text]:
    """What the event says, and how it turned out."""
    content = event.content
    if effect := effects.get(event.effect or ""):
        call = f"{'keep ' if event.kind == 'kept' else ''}{printable(effect.tool)}"
        return Text.assemble((call, "bold"), f"({_arguments(effect.args)})"), Text(" → ") + _status(
            effect
        )
    if event.erased:
        return Text(f"{printable(event.kind)} (erased)"), Text()
    label, text, verdict = printable(event.kind), content, ""
    match event.kind:
        case "started":
            label, text = "start", ""
        case "appended":
            label = "message"
            if isinstance(content, dict) and content.get("role") and content.get("content"):
                label, text = f"{brief(content['role'], 20)}:", content["content"]
        case "value_set":
            label, text = "set", _arguments({content.get("key"): content.get("value")})
        case "checkpointed" | "barrier_set":
            label = "checkpoint" if event.kind == "checkpointed" else "barrier"
            text = content.get("label")
        case "backtracked":
            label, text = f"backtrack to {event.parent}:", content.get("reason", "")
        case "notified":
            label, text = "notice:", " ".join(content.get("text", "").splitlines()[1:]).strip()
        case "noted":
            label, text = "note:", content.get("text", "")
        case "rewritten":
            label, text = "rewrite", f"to {len(content.get('messages', ()))} message(s)"
        case "answered":
            label, text = "call", f"{content.get('tool')}({_arguments(content.get('args'))})"
            status = content.get("status", "failed")
            verdict = " → read" if status == Status.APPLIED else f" → {printable(status)}"
        case "child_started":
            label, text = "child run", runs.get(content.get("run"), "(purged)")
        case "opened":
            label, text = "takeover:", "the last writer was gone"
        case "closed":
            label, text = "left by", content["exception"]
    return Text.assemble((label, "bold"), f" {brief(text)}".rstrip()), Text(verdict)
