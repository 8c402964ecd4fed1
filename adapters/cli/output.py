"""How commands talk to pipes, spreadsheets and people."""

import dataclasses
import json
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import typer
from rich.console import Console

from ledger import Change, InvalidValue, UndoChange
from ledger.adapters.views.words import printable

T = TypeVar("T")


def end_with_the_pipe() -> None:
    """Stop silently when the reader leaves. Not for a command that must finish what it starts."""
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def as_json(value: Any) -> str:
    """In ASCII, so that nothing in it can drive a terminal."""
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if "history" in fields:
        fields["history"] = list(map(Change._asdict, fields["history"]))
    for name in fields.keys() & {"changes", "undo_changes"}:
        fields[name] = list(map(UndoChange._asdict, fields[name]))
    return fields


def merged(record: Any, **more: Any) -> dict[str, Any]:
    return {**_plain(record), **more}


def show(record: T, draw: Callable[[T], None], wants_json: bool, **more: Any) -> None:
    """Draw a record for a person, or print it as JSON with `more` fields."""
    if wants_json:
        print(as_json(merged(record, **more)))
    else:
        draw(record)


@contextmanager
def json_array() -> Iterator[Callable[[Any], None]]:
    """One array, with a line for each record that is given to it."""
    separator = "[\n"

    def add(record: Any) -> None:
        nonlocal separator
        sys.stdout.write(separator + as_json(record))
        separator = ",\n"

    yield add
    print("[\n]" if separator == "[\n" else "\n]", flush=True)


def print_json(records: Iterable[Any]) -> None:
    with json_array() as add:
        for record in records:
            add(record)


def print_csv(lines: Iterable[str]) -> None:
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as file:
        file.writelines(lines)


@contextmanager
def progress(verb: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal."""
    from rich.progress import Progress  # Few commands need it, and it would slow the others.

    errors = Console(stderr=True)
    hidden = not errors.is_terminal
    with Progress(console=errors, transient=True, disable=hidden, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(verb, total=total))


def ask(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise InvalidValue("Nobody is there to answer. Pass --yes to go ahead, or --dry-run.")
    return answer.strip().lower() in ("y", "yes")


def confirm(foreseen: T, draw: Callable[[T], None], wants_json: bool, question: str) -> None:
    """Draw what would happen, clear of any JSON, and return only on a yes."""
    with redirect_stdout(sys.stderr if wants_json else sys.stdout):
        draw(foreseen)
    if not ask(question):
        print("Nothing was changed.", file=sys.stderr)
        raise typer.Exit(1)


def say(text: str, *, aside: bool = False) -> None:
    """Print a line that may hold logged text. An `aside` goes to stderr, clear of any data."""
    print(printable(text), file=sys.stderr if aside else sys.stdout)
