"""The options of the commands that run users' code."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ledger import Effect, InvalidValue, Ledger, NotAllowed, Settings
from ledger.adapters.cli import options
from ledger.adapters.views import commands


@dataclasses.dataclass(frozen=True)
class Toolkit:
    tools: options.Tools = None
    workspace: options.Folder = None
    shell: options.Shell = False
    destination: options.Destination = None
    deps: options.Deps = None
    redact: options.Redact = None

    def open(
        self,
        db: str,
        run: str | None = None,
        *,
        read_only: bool = False,
        settings: Settings | None = None,
    ) -> Ledger:
        """An existing store with these tools, to work on one run or on any."""
        if run is not None and self.workspace:
            with Ledger(db, read_only=True) as ledger:
                tags = ledger.runs(run)[0].tags
            options.check_workspace(run, tags, self.workspace, self.destination)
        return options.open_existing(
            db,
            tools=options.load_tools(self.tools, self.workspace, self.shell, self.destination),
            deps=options.load_optional(self.deps),
            redact=options.load_optional(self.redact),
            read_only=read_only,
            settings=settings,
        )


def with_toolkit(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of a `Toolkit` in place of the command's parameter `kit`."""
    own, shared = inspect.signature(command), inspect.signature(Toolkit).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        kit = Toolkit(**{name: given.pop(name) for name in shared})
        command(kit=kit, **given)

    kept = [each for each in own.parameters.values() if each.name != "kit"]
    vars(run)["__signature__"] = own.replace(parameters=[*kept, *shared.values()])
    return run


def require_tools(ledger: Ledger, effects: Iterable[Effect]) -> None:
    """Refuse beforehand, rather than get halfway and leave the rest stuck."""
    missing = set()
    # One effect of each kind will do, since finding its tool reads its run.
    for effect in {(e.run, e.tool, e.destination): e for e in effects if not e.erased}.values():
        try:
            ledger.tool_for(effect)
        except NotAllowed as error:
            if effect.tool in ledger.tools:
                hint = " With --workspace, that is --destination." * commands.is_of_workspace(
                    effect
                )
                raise InvalidValue(
                    f"Effect {effect.id} cannot be acted on here. {error}{hint} Nothing was "
                    "changed."
                ) from None
            missing.add(effect.tool)
    if missing:
        raise InvalidValue(
            f"This needs the code of {', '.join(sorted(missing))}. Name it with --tools "
            "MODULE:NAME, or for the ready-made tools with --workspace, and --shell for commands. "
            "Nothing was changed."
        )
