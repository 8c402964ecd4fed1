"""Without bubblewrap, what points at the original is rewritten to point at the copy."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ledger.tools.copies.copying import Marks, mark_of
from ledger.tools.copies.home import Layout
from ledger.tools.files import nodes

_SCRIPT = re.compile(r"(.*/|)bin/[^/]+")
_INSTALLED = re.compile(
    r"(.*/)?(site-packages/([^/]+\.(pth|egg-link)|_+editable[^/]*\.py)|node_modules/\.bin/[^/]+)"
)


def respeller(layout: Layout, original: Path) -> Callable[[str], str]:
    roots = "|".join(map(re.escape, [str(original), *layout.earlier_roots]))
    pattern = re.compile(rf"(?<![\w./~-])({roots})(?![\w.@+~-])")
    return lambda text: pattern.sub(lambda _: layout.root, text)


def relocate(layout: Layout, original: Path, names: Iterable[str]) -> Marks:
    """Mend the links and the installed scripts among these. Returns the marks that changed."""
    respell, root, marks = respeller(layout, original), Path(layout.root), {}
    for name in names:
        path = root / name
        if os.path.islink(path):  # noqa: PTH114
            old = os.readlink(path)  # noqa: PTH115
            leaves = not Path(os.path.normpath(path.parent / old)).is_relative_to(layout.top)
            new = respell(os.path.normpath((original / name).parent / old)) if leaves else old
            node, data = nodes.Node("link", link=new), b""
        elif _INSTALLED.fullmatch(name) or _is_script_of_environment(root, name):
            if "\0" in (old := os.fsdecode(path.read_bytes())):
                continue
            node, data = nodes.Node.of(path, path.lstat()), os.fsencode(new := respell(old))
        else:
            continue
        if new != old:
            nodes.place(path, node, data, "relocated")
            marks[name] = mark_of(path) or ""
    return marks


def _is_script_of_environment(root: Path, name: str) -> bool:
    found = _SCRIPT.fullmatch(name)
    return found is not None and (root / found[1] / "pyvenv.cfg").exists()


def environment(layout: Layout, original: Path, env: Mapping[str, str]) -> dict[str, str]:
    """An environment outside the root cannot be mended, so its editable installs are outranked."""
    respell = respeller(layout, original)
    moved = {name: respell(value) for name, value in env.items()}
    prefixes = [Path(each).parent for each in moved.get("PATH", "").split(":") if each]
    paths = [each for each in moved.get("PYTHONPATH", "").split(":") if each]
    for prefix in (*prefixes, Path(layout.root, ".venv").resolve()):
        for file in prefix.glob("lib/python*/site-packages/*.pth"):
            with suppress(OSError):
                lines = os.fsdecode(file.read_bytes()).splitlines()
                paths += [respell(e) for e in lines if e.startswith("/") and respell(e) != e]
    return moved | ({"PYTHONPATH": ":".join(dict.fromkeys(paths))} if paths else {})
