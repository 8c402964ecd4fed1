"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ledger import InvalidValue
from ledger.adapters.hosts.homes import Home
from ledger.adapters.views import references, stores


def _not_blank(reason: str) -> str:
    if not reason.strip():
        raise InvalidValue("The reason is empty. Say why, for the log.")
    return reason


def _hooked_store() -> str:
    if home := Home.around(Path.cwd()):
        return home.db
    raise InvalidValue(
        "Name the store with --db or LEDGER_DB. Or run this in a project in which you have run "
        "`ledger hooks install`."
    )


Db = Annotated[
    str,
    typer.Option(
        "--db",
        envvar="LEDGER_DB",
        default_factory=_hooked_store,
        show_default=False,
        help="A SQLite file or a PostgreSQL URL. Default: that of the hooked workspace.",
    ),
]
TurnNumber = Annotated[
    int | None,
    typer.Option("--turn", min=1, help="A coding host's turn, as `ledger log` lists it."),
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
Shell = Annotated[bool, typer.Option("--shell", help="Add the shell and its processes.")]
Sandbox = Annotated[
    bool | None,
    typer.Option(
        "--sandbox/--no-sandbox",
        show_default=False,
        help="Confine commands with bubblewrap. `ledger run` does so wherever it can.",
    ),
]
PassEnv = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A secret variable that commands may see. May be repeated."),
]
KeepFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--keep-file", metavar="PATH", help="Leave this file or folder as it is. May be repeated."
    ),
]
Redact = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The ledger's redact function.")
]
NotApplied = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="The errors that mean that a tool did nothing."),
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
ReasonIfNamed = Annotated[
    str, typer.Option("--reason", "--evidence", metavar="TEXT", help="Why. It is logged.")
]
ReasonUnlessDry = Annotated[str, typer.Option(help="Why. It is logged. Only a dry run needs none.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who. Default: your user name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
BaseUrl = Annotated[str | None, typer.Option(help="Another server for the model, or a local one.")]


def tags_of(given: list[str] | None) -> dict[str, str]:
    return references.parse_tags(given or (), "--tag")


def db_option(context: typer.Context, db: str) -> list[str]:
    """For a printed command. It needs none if this one found the store without."""
    source = context.get_parameter_source("db")
    return [] if source and source.name != "COMMANDLINE" else stores.as_option(db)


def check_reason(reason: str, *, dry_run: bool) -> None:
    if not (dry_run or reason.strip()):
        raise InvalidValue("Say why with --reason, for the log. Or look first with --dry-run.")
