"""The audit as CSV, in which logged text cannot become a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any

from ledger import Effect, Ledger
from ledger.adapters.views.secrets import hidden
from ledger.adapters.views.words import error_of, printable
from ledger.overview import Overview
from ledger.secret_files import shown_args, shown_result

_FIELDS = ("id", "run", "tool", "status", "flagged", "targets", "args", "result", "error")
COLUMNS = (*_FIELDS, "called_at", "changed_at", "destination", "tags")
COLUMNS_OF_NEEDS = (*COLUMNS[:-2], "need", "commands", *COLUMNS[-2:])

# A spreadsheet may split at a semicolon too, and skips spaces and quotes before a formula.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
_ALTERED = re.compile(r"0[0-9]+|[0-9]{12,}|[0-9]+[eE][0-9]+")
"""What a spreadsheet would take for a number and write differently, as it would some ids."""


def rows(ledger: Ledger, effects: Iterable[Effect]) -> Iterator[dict[str, Any]]:
    shown = hidden(ledger, effects)
    while some := list(islice(shown, 100)):
        tags = {e.name: e.tags for e in Overview(ledger).runs_named([*{e.run for e in some}])}
        yield from (row_of(each, tags.get(each.run, {})) for each in some)


def row_of(effect: Effect, tags: Mapping[str, str]) -> dict[str, Any]:
    return {name: getattr(effect, name) for name in (*_FIELDS, "destination")} | {
        "args": shown_args(effect.args),
        "result": shown_result(effect.args, effect.result),
        "error": error_of(effect),
        "tags": tags,
        "called_at": effect.history[0].at,
        "changed_at": effect.history[-1].at,
    }


def lines(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = COLUMNS, *, to_open: bool = False
) -> Iterator[str]:
    """With `to_open` it is for a spreadsheet alone, which is told what is text and in UTF-8."""
    writer = csv.writer(text := io.StringIO("\ufeff" * to_open))
    text.seek(0, io.SEEK_END)
    for cells in chain([columns], ([_cell(row.get(name)) for name in columns] for row in rows)):
        writer.writerow(f"'{e}" if to_open and _ALTERED.fullmatch(e) else e for e in cells)
        yield text.getvalue()
        text.truncate(text.seek(0))


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else _FORMULA.sub(r"\1'", printable(text))
