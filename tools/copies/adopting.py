"""Finding out, before anything changes, whether a fork's work can be repeated in its parent."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ledger import Effect, NotApplied
from ledger.tools.copies.copying import Marks, mark_of
from ledger.tools.copies.home import BACKGROUND, Layout
from ledger.tools.copies.mounts import written_over
from ledger.tools.copies.root import CopiedRoot
from ledger.tools.files import diffs, in_use, nodes
from ledger.tools.files.disk import Disk
from ledger.tools.files.moving import foresee_move
from ledger.tools.files.root import Root, StoreFiles, lstat
from ledger.tools.files.stamps import is_before
from ledger.tools.files.undoing import Plan, listed
from ledger.tools.files.walk import Walker
from ledger.tools.files.writing import foresee_write
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.comparing import NEW_REPOSITORY, NOT_SURELY_ITS_OWN
from ledger.tools.shell.undoing import plan_redo

logger = logging.getLogger("ledger")


def is_command(effect: Effect) -> bool:
    return isinstance(effect.result, dict) and "capture" in effect.result


def changes_files(effect: Effect) -> bool:
    """Starting and stopping a process do not."""
    return is_command(effect) or (isinstance(effect.saved, dict) and "root" in effect.saved)


def conflicts(copy: CopiedRoot, into: Root, effects: list[Effect]) -> list[str]:
    layout, scratch, walker = copy.home.layout(), dict[Any, Any](), Walker(into)
    for effect in effects:
        plan = Plan(effect, effect.key, scratch)
        plan.awaits_objects = layout is not None
        try:
            if is_command(effect):
                plan_redo(plan, into, Capture.of(effect, into).as_carried())
                plan.pretend()
            else:
                if isinstance(into, CopiedRoot):
                    into.own_targets(effect)
                if diffs.move_of(effect):
                    foresee_move(into, walker, plan)
                else:
                    foresee_write(into, plan)
            why = plan.why_not()
        except (NotApplied, OSError) as error:
            why = str(error)
        if why:  # What comes later may only seem to conflict, for want of this.
            return [f"Effect {effect.id} ({effect.tool}) cannot be repeated in the parent. {why}"]
    if layout is None:
        return []
    disk = scratch.get(Disk) or Disk()
    lost = [*_uncaptured_files(copy, layout, into, disk), *_uncaptured_git(copy, effects)]
    if not lost:
        if (copy.home / BACKGROUND).exists() and (names := [*_ignored(copy, layout, into, disk)]):
            logger.warning("A fork is adopted without its changes to %s.", listed(names))
        return []
    return [
        f"Adopting would lose the fork's changes to {listed(sorted(set(lost)))}, which the log "
        f"does not hold. Make the same in the parent, or take them back in {copy.path}."
    ]


def _uncaptured_files(copy: CopiedRoot, layout: Layout, into: Root, disk: Disk) -> Iterator[str]:
    """Those that have changed in the copy, and would be otherwise in the parent all the same."""
    marks: Marks = copy.home.read("files.json")
    top = Root(Path(layout.top), "")
    inside = f"{top.name_of(copy.path)}/".removeprefix("./")
    hidden_by = (walker := Walker(top)).hider()
    found = {name: each for name, each in walker.walk(StoreFiles(None)) if each}
    for name in {*found, *marks}:
        now = found.get(name)
        if now and name in marks and is_before(now.st_ctime_ns, layout.made_ns):
            continue
        if hidden_by(name, False) or mark_of(top / name) == marks.get(name):
            continue
        if in_use.is_cached(name) or in_use.is_log(name) or _is_generated(top, name):
            continue
        if not name.startswith(inside):
            yield "../" * inside.count("/") + name
        elif not _arrives(name.removeprefix(inside), copy, into, disk):
            yield name.removeprefix(inside)


def _arrives(name: str, copy: Root, into: Root, disk: Disk) -> bool:
    if isinstance(source := disk.source(into / name), Path):
        return mark_of(source) == mark_of(copy / name)
    return nodes.is_at(copy / name, source)


def _ignored(copy: CopiedRoot, layout: Layout, into: Root, disk: Disk) -> Iterator[str]:
    """The ignored paths with changes that will not arrive, as a background process's do not."""
    yield from (tree for tree, written in written_over(copy.home, layout).items() if written)
    for top, found in Walker(copy).walk(StoreFiles(None)):
        if found or Path(top).name == ".git" or lstat(copy / top / "CACHEDIR.TAG"):
            continue
        files = (each for each in nodes.walk_all(copy / top) if nodes.kind_of(each[1]) != "folder")
        names = (copy.name_of(path) for path, now in files if now.st_ctime_ns >= layout.made_ns)
        own = (e for e in names if not (in_use.is_cached(e) or in_use.is_log(e)))
        if not all(_arrives(each, copy, into, disk) for each in own):
            yield top


def _is_generated(top: Root, name: str) -> bool:
    return any(
        each.name == "node_modules"
        or lstat(top.path / each / "pyvenv.cfg")
        or lstat(top.path / each / "CACHEDIR.TAG")
        for each in Path(name).parents[:-1]
    )


def _uncaptured_git(copy: CopiedRoot, effects: list[Effect]) -> Iterator[str]:
    """Commits that would be lost with the copy."""
    hidden_by = Walker(copy).hider()
    for effect in filter(is_command, effects):
        for name, action, why in Capture.of(effect, copy).notes:
            is_unsure = why == NOT_SURELY_ITS_OWN and ".git/" in name
            is_new = why == NEW_REPOSITORY and lstat(copy / name) and hidden_by(name, True) == name
            if action == "left" and (is_unsure or is_new):
                yield name
