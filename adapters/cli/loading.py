"""Importing the code that an option names as MODULE:NAME."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from ledger import InvalidValue


def load(reference: str) -> Any:
    """What `module:name` names. The current folder is searched first, as by `python -m`."""
    module, _, name = reference.rpartition(":")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise InvalidValue(
            f"{reference!r} must be a module and a name in it, such as shop:tools for the "
            "variable `tools` in ./shop.py."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:
        raise InvalidValue(f"Cannot load {reference}. {type(error).__name__}: {error}") from error


def load_optional(reference: str | None) -> Any:
    return None if reference is None else load(reference)
