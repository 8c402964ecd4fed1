"""The `ledger` command."""

import sys

from ledger.adapters.cli.loading import import_for_good

__all__ = ["main"]


def print_version() -> None:
    print(f"ledger {import_for_good('importlib.metadata').version('ghostless-ledger')}")


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # Typer alone would take twice as long as the answer.
        print_version()
    else:
        import_for_good(f"{__name__}.app").run()
