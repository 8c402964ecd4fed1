"""The tools that only look. What they return is bounded, and says so where it is cut."""

import io
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ledger import Effect, NotApplied, Tool, quote, tool
from ledger.secret_files import HIDDEN, is_secret_file
from ledger.tools.files import nodes, text
from ledger.tools.files.root import Root, StoreFiles, failure_is_not_applied
from ledger.tools.files.walk import Walker

MAX_READ_CHARS = 200_000
MAX_LISTED = 1000
MAX_MATCHES = 200
MAX_MATCH_CHARS = 300
MAX_REGEX_SECONDS = 20
MAX_SEARCHED_BYTES = 16 * 2**20


def reading_tools(root: Root, walker: Walker) -> list[Tool]:
    def place(path: str, effect: Effect) -> str:
        return root.target(root.locate(path, effect))

    def find(path: str, glob: str, effect: Effect) -> Iterator[tuple[str, os.stat_result]]:
        start = root.locate(path, effect)
        with failure_is_not_applied(path):
            walk = walker.walk if (holder := root.holder(start)) is root else Walker(holder).walk
            for name, found in walk(StoreFiles(effect.store_file), start):
                if found and _fits(name, glob):
                    yield name, found

    @tool(read_only=True, target=place)
    def read_file(
        path: str,
        effect: Effect,
        line: Annotated[int, Field(ge=1)] = 1,
        last_line: Annotated[int, Field(ge=1)] | None = None,
    ) -> str:
        """Read a UTF-8 text file, or a range of its lines. A long one is cut, and says where."""
        if last_line is not None and last_line < line:
            raise NotApplied(f"last_line is {last_line}, which comes before line {line}.")
        name = root.locate(path, effect)
        with failure_is_not_applied(path):
            file = root.holder(name) / name
            if (kind := nodes.kind_of(file.lstat())) != "file":
                raise NotApplied(f"{path!r} is not a file: it is a {kind}. Try list_files.")
            try:
                page = _read_page(file, line, last_line or math.inf)
            except UnicodeDecodeError:
                raise text.not_text(path) from None
        if "\0" in page:
            raise text.not_text(path)
        if not page and line > 1:
            raise NotApplied(f"{path!r} ends before line {line}.")
        return page

    @tool(read_only=True, target=place, as_text=_as_lines)
    def list_files(effect: Effect, path: str = ".", glob: str = "*") -> list[str]:
        """List what is under a folder, fits the glob (such as *.py) and is not ignored by Git."""
        names = (
            f"{name}/" if nodes.kind_of(found) == "folder" else name
            for name, found in find(path, glob, effect)
        )
        return _bounded(names, MAX_LISTED)

    @tool(read_only=True, target=place, as_text=_as_lines)
    def search_files(
        query: Annotated[str, Field(min_length=1)],
        effect: Effect,
        path: str = ".",
        glob: str = "*",
        ignore_case: bool = False,
        regex: bool = False,
    ) -> list[str]:
        """Find lines with this text or regex, as file:line:text, in what list_files lists."""
        locate = (_regex_finder if regex else _text_finder)(query, ignore_case)

        def matches() -> Iterator[str]:
            for name, found in find(path, glob, effect):
                if nodes.kind_of(found) != "file":
                    continue
                if found.st_size > MAX_SEARCHED_BYTES:
                    yield f"[{name} was not searched: it is over {MAX_SEARCHED_BYTES >> 20} MiB.]"
                    continue
                try:
                    content = text.decode(nodes.read_bytes(root.holder(name) / name), name)
                except (OSError, NotApplied):  # Unreadable, or not text.
                    continue
                lines = io.StringIO(content.removeprefix(text.BOM), newline=None)
                for number, line in enumerate(lines, 1):
                    if (at := locate(line)) >= 0:
                        shown = _around(line.removesuffix("\n"), at)
                        yield f"{name}:{number}:{HIDDEN if is_secret_file(name) else shown}"

        return _bounded(matches(), MAX_MATCHES)

    return [read_file, list_files, search_files]


def _as_lines(found: list[str]) -> str:
    return "\n".join(each if "\n" not in each else quote(each, None) for each in found) or "None."


def _text_finder(query: str, ignore_case: bool) -> Callable[[str], int]:
    fold = str.casefold if ignore_case else str
    return lambda line: fold(line).find(fold(query))


def _regex_finder(query: str, ignore_case: bool) -> Callable[[str], int]:
    import regex  # Unlike `re`, it can give up on a pattern that would take for ever.

    if re.search(r"\{\d{4,}", query) or len(query) > 2000:
        raise NotApplied("That regex is too large. Repeat under 1,000 times, in 2,000 characters.")
    try:
        pattern = regex.compile(query, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError) as error:
        raise NotApplied(f"That is not a regex: {error}. Mend it, or search for text.") from None
    deadline = time.monotonic() + MAX_REGEX_SECONDS

    def locate(line: str) -> int:
        try:
            found = pattern.search(line, timeout=max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise NotApplied(
                "The search took too long. Simplify the regex, or give a path."
            ) from None
        return found.start() if found else -1

    return locate


def _fits(name: str, glob: str) -> bool:
    """`*` crosses folders, and a glob may start at any of them."""
    glob = glob.replace("**/", "*").removeprefix("./")
    return fnmatchcase(name, glob) or fnmatchcase(name, f"*/{glob}")


def _around(line: str, at: int) -> str:
    if len(line) <= MAX_MATCH_CHARS:
        return line
    start = max(0, at - MAX_MATCH_CHARS // 3)
    return f"{'…' if start else ''}{line[start : start + MAX_MATCH_CHARS]}…"


def _bounded(lines: Iterator[str], most: int) -> list[str]:
    shown = list(islice(lines, most + 1))
    if len(shown) > most:
        shown[most] = f"[Cut at {most}. Narrow it down with path or glob.]"
    return shown


def _read_page(path: Path, first: int, last: float) -> str:
    page: list[str] = []
    number, room = 1, MAX_READ_CHARS
    with io.TextIOWrapper(nodes.open_file(path), "utf-8-sig", newline="") as file:
        while number <= last and (piece := file.readline(MAX_READ_CHARS + 1)):
            if number >= first:
                if len(piece) > room and page:
                    return "".join(page) + f"[Cut here. Read on with line={number}.]"
                if len(piece) > room:
                    return f"{piece[:room]}\n[This line is cut. Read on with line={number + 1}.]"
                page.append(piece)
                room -= len(piece)
            number += piece.endswith(("\n", "\r"))
    return "".join(page)
