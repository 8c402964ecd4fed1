"""Counters in files, which lose updates unless their callers take turns.

python -m tests.support.counter STORE FOLDER RUN "NAME..." TIMES
"""

import sys
import time
from pathlib import Path

from ledger import Ledger, NotApplied, tool
from tests.support import processes


def tool_in(folder):
    @tool(destination="counters", target=lambda names: names, lag=0)
    def count(names: list[str], effect):
        if "hang" in names:
            (folder / "hanging").touch()
            time.sleep(600)
        for name, value in zip(names, effect.saved, strict=True):
            time.sleep(0.001)
            (folder / name).write_text(str(value + 1))

    @count.prepare
    def read(names):
        return [int((folder / e).read_text()) if (folder / e).exists() else 0 for e in names]

    @count.check
    def was_counted(names, effect):
        if read(names) == effect.saved:
            raise NotApplied

    return count


def start(*args):
    return processes.Popen([sys.executable, "-m", __name__, *map(str, args)])


if __name__ == "__main__":
    store, folder, name, names, times = sys.argv[1:]
    with Ledger(store, [tool_in(Path(folder))]) as ledger, ledger.run(name) as run:
        for _ in range(int(times)):
            run.call("count", {"names": names.split()}).unwrap()
