"""The options that name users' code, and loading it."""

import dataclasses
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ledger import Effect, InvalidValue, Ledger, NotAllowed, Status, Tool
from ledger import tools as ready_made
from ledger.adapters.cli import options
from ledger.adapters.hosts.homes import Home
from ledger.adapters.views import commands, previews
from ledger.adapters.views.stores import open_existing


def load(reference: str | None) -> Any:
    """What `module:name` names. The current folder is searched first, as by `python -m`."""
    if reference is None:
        return None
    module, _, name = reference.rpartition(":")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise InvalidValue(
            f"{reference!r} must be a module and a name in it, such as shop:tools for the "
            "variable `tools` in ./shop.py."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise InvalidValue(f"Cannot load {reference}. {type(error).__name__}: {error}") from error


@dataclasses.dataclass(frozen=True)
class Toolkit:
    tools: options.Tools = None
    workspace: options.Folder = None
    shell: options.Shell = False
    destination: options.Destination = None
    deps: options.Deps = None
    redact: options.Redact = None
    sandbox: options.Sandbox = None
    pass_env: options.PassEnv = None
    not_applied: options.NotApplied = None

    def open(
        self, db: str, run: str | None = None, *, asks_first: bool = False, **more: Any
    ) -> Ledger:
        """An existing store with these tools, to work on one run or on any."""
        if home := Home.of_store(db):  # Its server must finish its calls, and give up its runs.
            with Ledger(db, read_only=True) as ledger:
                is_due = any(ledger.iter_effects(status=[Status.RUNNING, Status.IN_DOUBT]))
            home.tell_server(
                "preview" if asks_first or more.get("read_only") else "release", may_start=is_due
            )
        if run is not None and self.workspace:
            with Ledger(db, read_only=True) as ledger:
                self.check_workspace(run, ledger.runs(run)[0].tags)
        ledger = open_existing(db, **self.load(), **more)
        if home and run is not None and not (self.workspace or self.tools):
            ledger.register(*previews.tools_of_workspace(ledger, run))
        return ledger

    def load(self, **of_workspace: Any) -> dict[str, Any]:
        """The arguments that these options give to `Ledger`."""
        tools = self._workspace_tools(of_workspace)
        for reference in self.tools or ():
            found = load(reference)
            found = getattr(found, "tools", found)
            found = list(found) if isinstance(found, Iterable) else [found]
            if not all(isinstance(each, Tool) for each in found):
                raise InvalidValue(f"{reference} must be a @tool, a list of them, or a kit.")
            tools += found
        named = {"deps": self.deps, "redact": self.redact, "not_applied": self.not_applied}
        return {"tools": tools, **{name: load(each) for name, each in named.items()}}

    def flags(self) -> list[str]:
        """The options that name users' code, for a printed command to repeat."""
        named = {"--deps": self.deps, "--redact": self.redact, "--not-applied": self.not_applied}
        pairs = [*(("--tools", each) for each in self.tools or ()), *named.items()]
        return [word for pair in pairs if pair[1] and self.tools for word in map(str, pair)]

    def _workspace_tools(self, more: Mapping[str, Any]) -> list[Tool]:
        if (self.sandbox or self.pass_env) and not self.shell:
            raise InvalidValue("--sandbox and --pass-env are for commands, so they need --shell.")
        if self.workspace:
            kit = ready_made.Workspace(
                self.workspace,
                self.shell,
                destination=self.destination,
                sandbox=bool(self.sandbox),
                pass_env=self.pass_env or (),
                **more,
            )
            return list(kit.tools)
        if self.shell:
            raise InvalidValue("--shell needs --workspace, the folder that commands run in.")
        if self.destination is not None:
            raise InvalidValue("--destination needs --workspace, the folder where it is now.")
        return []

    def check_workspace(self, run: str, tags: Mapping[str, str]) -> None:
        """`ledger run` tags a run with its workspace. Unless that has moved, no other will do."""
        own, old = tags.get(commands.WORKSPACE_TAG), self.destination
        if not own or not Path(own).is_dir() or (old and Path(old) == Path(own)):
            return
        if not (self.workspace and self.workspace.expanduser().samefile(own)):
            raise InvalidValue(
                f"Run {run!r} works in {own}. Pass that as --workspace, or as --destination if the "
                "files have moved from there."
            )


def with_toolkit(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of a `Toolkit` in place of the command's parameter `kit`."""
    own, shared = inspect.signature(command), dict(inspect.signature(Toolkit).parameters)
    if "applied" in own.parameters:  # In `resolve`, --not-applied is the verdict.
        del shared["not_applied"]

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
                is_local = commands.is_of_workspace(effect)
                hint = " With --workspace, that is --destination." if is_local else ""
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
