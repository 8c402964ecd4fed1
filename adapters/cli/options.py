"""The options that several commands share, and what they load."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger import InvalidValue, LedgerError, Tool
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.agent import Model

Db = Annotated[
    str, typer.Option("--db", envvar="LEDGER_DB", help="A SQLite file or a PostgreSQL URL.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
Tools = Annotated[
    list[str] | None,
    typer.Option(
        "--tools", metavar="MODULE:NAME", help="A tool, a list of them or a kit. May be repeated."
    ),
]
Deps = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The ledger's deps function.")
]
Folder = Annotated[
    Path | None, typer.Option("--workspace", help="The folder for the ready-made file tools.")
]
Shell = Annotated[bool, typer.Option("--shell", help="Add the shell. It is not a sandbox.")]
BaseUrl = Annotated[str | None, typer.Option(help="Another server for the model, or a local one.")]

_PROVIDERS = {"openai": OpenAIModel, "anthropic": AnthropicModel}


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


def load_tools(references: list[str] | None, workspace: Path | None, shell: bool) -> list[Tool]:
    from ledger.tools import Workspace  # Its libraries would slow the commands that only read.

    if shell and workspace is None:
        raise InvalidValue("--shell needs --workspace, the folder that commands run in.")
    tools = list(Workspace(workspace, shell).tools) if workspace else []
    for reference in references or ():
        found = load(reference)
        found = getattr(found, "tools", found)
        found = list(found) if isinstance(found, Iterable) else [found]
        if not all(isinstance(each, Tool) for each in found):
            raise InvalidValue(f"{reference} must be a @tool, a list of them, or a kit.")
        tools += found
    return tools


def check_workspace(run: str, tags: Mapping[str, str], given: Path | None) -> None:
    """`ledger run` tags a run with its workspace. Unless that has moved, no other will do."""
    own = tags.get("workspace")
    if own and Path(own).is_dir() and not (given and given.expanduser().samefile(own)):
        raise InvalidValue(f"Run {run!r} works in {own}. Pass that as --workspace.")


def load_model(reference: str, base_url: str | None) -> Model:
    provider, _, name = reference.partition(":")
    if provider in _PROVIDERS:
        return _PROVIDERS[provider](name, base_url=base_url)
    kinds = "Use openai:NAME, anthropic:NAME, or MODULE:NAME for a model of your own."
    if base_url or not name:
        raise InvalidValue(f"{reference!r} is no model of a provider's. {kinds}")
    try:
        model: Model = load(reference)
    except LedgerError as error:
        raise InvalidValue(f"{error}. {kinds}") from error
    return model
