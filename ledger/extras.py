"""Importing what only an extra installs."""

import importlib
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
