"""Importing what only an extra installs, with an error that says what to install."""

import importlib
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from types import ModuleType

from ledger.errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs {error.name}, which is not installed. {how_to_install(extra)}"
        ) from error


def how_to_install(extra: str) -> str:
    """Name the extra's own packages too, since an install from a wheel or a URL has no checkout.

    Ledger's name is not offered to pip, which could fetch someone else's package of that name.
    """
    advice = f"Install the {extra!r} extra: pip install '.[{extra}]' in Ledger's checkout"
    try:
        declared = [each.partition("; ") for each in metadata.requires("ghostless-ledger") or ()]
    except metadata.PackageNotFoundError:
        declared = []
    needed = [package for package, _, marker in declared if marker == f'extra == "{extra}"']
    return f"{advice}, or anywhere: pip install {shlex.join(needed)}" if needed else f"{advice}."


@contextmanager
def private_names(package: str, *, oldest: str, newest: str) -> Iterator[None]:
    """Surround the imports and lookups of a framework's private names.

    `oldest` and `newest` are the tested releases, such as "1.3". An older one is refused. A newer
    one is refused only if the block finds a name missing, so most upgrades need no new adapter.
    """
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:  # As in a bundled application. Only the names can tell.
        found = None

    def unsupported(why: str) -> MissingExtra:
        major, minor = _release(newest)
        return MissingExtra(
            f"{package} {found or '(unknown version)'} {why}. This adapter is tested with "
            f"{oldest} to {newest}: pip install '{package}>={oldest},<{major}.{minor + 1}'"
        )

    if found and _release(found) < _release(oldest):
        raise unsupported("is too old")
    try:
        yield
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        raise unsupported(f"has changed a private name that Ledger needs ({error})") from error


def _release(version: str) -> tuple[int, ...]:
    """The major and minor numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
