"""The `ledger` command."""

from ledger.adapters.cli.app import main

__all__ = ["main"]
