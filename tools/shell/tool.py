"""The shell tool: scan, run the command, scan again, and log the difference."""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, Tool, tool
from ledger.tools.files.patch import Patch, listed
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.kit import failure_is_doubt, read_capture
from ledger.tools.shell import process
from ledger.tools.shell.baseline import TICK_NS, Baseline
from ledger.tools.shell.capture import capture

logger = logging.getLogger("ledger")

MAX_NAMED = 50
MAX_TARGETS = 1000

_STORE_LOST = (
    "A command removed or replaced the ledger's own store, %s, so nothing more can be logged or "
    "undone. Keep the store outside the workspace."
)


def shell_tool(
    root: Root,
    baseline: Baseline,
    *,
    confined: Callable[[str], bool] | None,
    timeout: float,
    env: Mapping[str, str] | None,
) -> Tool:
    turn = threading.Lock()  # The ledger's lock covers one store, and stores may share a workspace.

    @tool(
        description=f"Run a /bin/sh command in the workspace, with no input, for at most "
        f"{timeout:g} seconds. Whatever it leaves running is killed.",
        lock=root.target(),
        repeatable=True,
        lag=0,
        failure=lambda result: result["exit_code"] != 0,
    )
    def shell(command: Annotated[str, Field(min_length=1)], effect: Effect) -> dict[str, Any]:
        store = StoreFiles(effect)
        with turn:
            try:
                baseline.drop_old_copies()
                before, started = baseline.scan(store), time.time_ns()
                time.sleep(TICK_NS / 1e9)  # So that whatever it writes is stamped later than that.
                running = process.start(command, root.path, env)
            except (OSError, ValueError, sqlite3.Error) as error:
                raise NotApplied(f"The command could not be started: {error}.") from error
            ended = process.finish(running, timeout)
            if not store.is_intact():
                logger.error(_STORE_LOST, effect.store_file)
                raise InDoubt(_STORE_LOST % effect.store_file)
            after = baseline.scan(store)
            patch, left = capture(root, before, after, started, baseline.saver(effect))

        changed = sorted([*patch.changes, *left])
        for name in changed if len(changed) <= MAX_TARGETS else ["."]:
            effect.add_target(root.target(name))
        result: dict[str, Any] = {"exit_code": ended.exit_code, "output": ended.output}
        if ended.exit_code is None:
            result["timed_out"] = True
        result["changed"] = changed[:MAX_NAMED]
        if len(changed) > MAX_NAMED:
            result["changed"].append(f"[and {len(changed) - MAX_NAMED} more]")
        result["capture"] = effect.put_blob(json.dumps(patch.as_json() | {"left": left}).encode())
        return result

    @shell.prepare
    def ask_if_confined(command: str, effect: Effect) -> dict[str, bool]:
        with turn:
            if baseline.last is None:  # The first scan is slow, and a crash here leaves no doubt.
                baseline.scan(store := StoreFiles(effect))
                if store.is_within(str(root.path)):
                    logger.warning(
                        "The store %s is in the workspace, where a command such as git clean "
                        "would remove it. Keep it outside.",
                        effect.store_file,
                    )
        return {"confined": confined is not None and bool(confined(command))}

    @shell.undo
    def restore(effect: Effect) -> None:
        captured = read_capture(effect)
        Patch.from_json(root, captured).undo(effect)
        _report_what_remains(captured, effect)

    @shell.check_undo
    def find_restored(effect: Effect) -> None:
        with failure_is_doubt():
            patch = Patch.from_json(root, captured := read_capture(effect))
        patch.check_undo(effect)
        _report_what_remains(captured, effect)

    return shell


def _report_what_remains(captured: dict[str, Any], effect: Effect) -> None:
    if captured["left"]:
        raise PartlyApplied(
            reason=f"Its changes to {listed(captured['left'])} could not safely be undone. "
            "The other captured files were restored."
        )
    if not (effect.saved or {}).get("confined"):
        raise PartlyApplied(
            reason="The captured files were restored. What else the command did cannot be known."
        )
