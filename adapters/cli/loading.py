"""Importing what a command needs, without waiting for the garbage collector."""

import gc
from importlib import import_module
from types import ModuleType


def import_for_good(module: str) -> ModuleType:
    """Searching the imports for garbage, now and at exit, would take a third of a short command."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
