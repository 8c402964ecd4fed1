"""Importing what only an extra installs, with an error that says what to install."""

import importlib
import re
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
            f"This needs {error.name}, which is not installed. Install ghostless-ledger with its "
            f"{extra!r} extra: pip install '.[{extra}]' in its checkout."
        ) from error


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
