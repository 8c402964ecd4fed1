"""The options that several commands share, and what they load."""

import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger import InvalidValue, Ledger, LedgerError, Tool
from ledger.adapters.models import AnthropicModel, OpenAIModel
from ledger.adapters.views import commands
from ledger.agent import Model


def _not_blank(reason: str) -> str:
    if not reason.strip():
        raise InvalidValue("The reason is empty. Say why, for the log.")
    return reason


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
Destination = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="Where the workspace was, if it has moved since it was used."
    ),
]
Shell = Annotated[bool, typer.Option("--shell", help="Add the shell. It is not a sandbox.")]
Redact = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The ledger's redact function.")
]
RunName = Annotated[str, typer.Argument(help="The run's name.")]
OnlyRun = Annotated[str | None, typer.Option("--run", help="Only this run.")]
EffectId = Annotated[
    str, typer.Argument(help="Its id. As ID@OFFSET, it must not have changed since that offset.")
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME=VALUE", help="Only runs with this tag. May be repeated."),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Only what changed since: 7d, 12h, 2026-01-31T09:00 (UTC)."),
]
Reason = Annotated[
    str,
    typer.Option(
        "--reason", "--evidence", metavar="TEXT", callback=_not_blank, help="Why. It is logged."
    ),
]
ReasonUnlessDry = Annotated[str, typer.Option(help="Why. It is logged. Only a dry run needs none.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who. Default: your user name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
BaseUrl = Annotated[str | None, typer.Option(help="Another server for the model, or a local one.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PROVIDERS = {"openai": OpenAIModel, "anthropic": AnthropicModel}


def open_existing(db: str, **options: Any) -> Ledger:
    """A mistyped path must not become a new store, and only `migrate` changes the format."""
    Ledger(db, read_only=True).close()
    return Ledger(db, **options)


def tags_of(given: list[str] | None) -> dict[str, str]:
    tags: dict[str, str] = {}
    for each in given or ():
        name, _, value = each.partition("=")
        if not (name and value):
            raise InvalidValue(f"--tag takes NAME=VALUE, such as customer=7, not {each!r}.")
        if tags.setdefault(name, value) != value:
            raise InvalidValue(f"A run has one value for the tag {name!r}. Ask for one at a time.")
    return tags


def moment(given: str | None) -> datetime | None:
    return None if given is None else parse_moment(given)


def parse_moment(given: str) -> datetime:
    """An age such as 7d, or an ISO 8601 date or time. Like all times shown, that is in UTC."""
    try:
        if age := re.fullmatch(r"([0-9]+)([smhdw])", given):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        found = datetime.fromisoformat(given)
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"{given!r} is not a time. Give an age in s, m (minutes), h, d or w, such as 7d, or a "
            "date such as 2026-01-31 or 2026-01-31T09:00+01:00."
        ) from None


def position(ledger: Ledger, run: str, given: str) -> str | int:
    """A label or an offset. A number that could be either is refused."""
    if not re.fullmatch(r"[0-9]{1,18}", given):
        return given
    marks = ledger.iter_events(run, kinds=commands.LABELLING)
    labels = {each.content.get("label") for each in marks if each.content}
    if given not in labels:
        return int(given)
    if (number := int(given)) >= ledger.runs(run)[0].events:
        return given
    if (labelled := ledger.state(run, given).offset) != number:
        raise InvalidValue(
            f"{given} is both an offset and a checkpoint's label. For the offset, write "
            f"{commands.spelling(number, labels)}. For the checkpoint, write its offset, "
            f"{commands.spelling(labelled, labels)}."
        )
    return number


def check_reason(reason: str, *, dry_run: bool) -> None:
    if not (dry_run or reason.strip()):
        raise InvalidValue("Say why with --reason, for the log. Or look first with --dry-run.")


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


def load_tools(
    references: list[str] | None,
    workspace: Path | None,
    shell: bool,
    destination: str | None = None,
) -> list[Tool]:
    from ledger.tools import Workspace  # Its libraries would slow the commands that only read.

    if shell and workspace is None:
        raise InvalidValue("--shell needs --workspace, the folder that commands run in.")
    if destination is not None and workspace is None:
        raise InvalidValue("--destination needs --workspace, the folder where it is now.")
    tools = list(Workspace(workspace, shell, destination=destination).tools) if workspace else []
    for reference in references or ():
        found = load(reference)
        found = getattr(found, "tools", found)
        found = list(found) if isinstance(found, Iterable) else [found]
        if not all(isinstance(each, Tool) for each in found):
            raise InvalidValue(f"{reference} must be a @tool, a list of them, or a kit.")
        tools += found
    return tools


def check_workspace(
    run: str, tags: Mapping[str, str], given: Path | None, destination: str | None
) -> None:
    """`ledger run` tags a run with its workspace. Unless that has moved, no other will do."""
    own = tags.get(commands.WORKSPACE_TAG)
    if not own or not Path(own).is_dir() or (destination and Path(destination) == Path(own)):
        return
    if not (given and given.expanduser().samefile(own)):
        raise InvalidValue(
            f"Run {run!r} works in {own}. Pass that as --workspace, or as --destination if the "
            "files have moved from there."
        )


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
