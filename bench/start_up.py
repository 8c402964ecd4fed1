"""Whole processes, from start to exit, each taking turns with the least that it could cost."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.measure import Measure, ratio, timed

ROUNDS = 21
COMMAND = Path(sys.executable).with_name("ledger")

LIBRARIES = """
import sqlalchemy, pydantic
class Model(pydantic.BaseModel):  # Pydantic imports most of itself only for its first model.
    number: int
"""
IMPORT = "from ledger import Ledger, tool"
FIRST_CALL = f"""
{IMPORT}
@tool(target="number")
def send(number: int): ...
with Ledger("calls.db", [send]) as ledger, ledger.run(__import__("os").urandom(8).hex()) as run:
    run.call(send, {{"number": 1}}).unwrap()
"""


def measure(folder: Path) -> Iterator[Measure | str]:
    # An installed package has its bytecode. Here the round that is not counted writes it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "pyc")}

    def start(line: list[str | Path]) -> float:
        return timed(
            subprocess.run, line, env=env, cwd=folder, check=True, stdout=subprocess.DEVNULL
        )

    def compare(line: list[str | Path], floor: str) -> tuple[float, str]:
        rounds = [(start(line), start(_python(floor))) for _ in range(ROUNDS + 1)][1:]
        ours, theirs = zip(*rounds, strict=True)
        detail = f"{median(ours) * 1000:.0f} ms against {median(theirs) * 1000:.0f} ms"
        return ratio(ours, theirs, ROUNDS), detail

    figure, detail = compare([COMMAND, "--version"], "pass")
    yield Measure("ledger --version, to bare Python", figure, 10, detail)
    figure, detail = compare(_python(IMPORT), LIBRARIES)
    yield Measure("import, to SQLAlchemy and pydantic", figure, 1.15, detail)

    for name, line, floor in [
        (
            "The import, to the libraries with no model",
            _python(IMPORT),
            "import sqlalchemy, pydantic",
        ),
        (
            "It and opening a store, to the libraries",
            _python(f"{IMPORT}; Ledger('a.db').close()"),
            LIBRARIES,
        ),
        ("It, a tool, a new run and a call, to the libraries", _python(FIRST_CALL), LIBRARIES),
        ("ledger runs, to the libraries", [COMMAND, "runs", "--db", "calls.db"], LIBRARIES),
        ("ledger --help, to bare Python", [COMMAND, "--help"], "pass"),
    ]:
        yield "{}: {:.2f} ({}).".format(name, *compare(line, floor))


def _python(program: str) -> list[str | Path]:
    return [sys.executable, "-c", program]
