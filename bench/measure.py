"""What the sections share: the messages, the stopwatch, and the form of a result."""

import multiprocessing
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import mean, median
from typing import Any, NamedTuple

MESSAGE_BYTES = 1024
Message = dict[str, str]


class Measure(NamedTuple):
    name: str
    figure: float
    target: float
    """The most that the figure may be."""
    detail: str


def timed(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def make_messages(count: int, seed: int = 0) -> list[Message]:
    """Messages of exactly `MESSAGE_BYTES` as JSON, with text that no two of them share."""
    noise = random.Random(seed)
    padding = MESSAGE_BYTES - len('{"role":"user","content":""}')
    return [{"role": "user", "content": noise.randbytes(padding // 2).hex()} for _ in range(count)]


def ratio(these: Sequence[float], those: Sequence[float], stretches: int = 10) -> float:
    """Of two series of times that were taken in turns: the median ratio of their stretches.

    Within a stretch the times are means, so that WAL checkpoints and garbage collection count,
    and a stall of the machine spoils only the stretch that it falls in.
    """
    size = max(1, len(these) // stretches)
    parts = [slice(start, start + size) for start in range(0, len(these), size)]
    return median(mean(these[part]) / mean(those[part]) for part in parts)


def own_process() -> ProcessPoolExecutor:
    """One fresh interpreter, with none of this one's imports, threads or garbage."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def table(rows: Sequence[Sequence[object]]) -> str:
    """Markdown, so that it can be pasted into the docs. The first row is the heading."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    cells = ([str(c).ljust(width) for c, width in zip(line, widths, strict=True)] for line in lines)
    return "\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)
