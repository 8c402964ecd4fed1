"""What the command offers. Only the module of the command that is run gets imported."""

import ast
from functools import cache
from importlib.util import find_spec
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from ledger.adapters.cli.loading import import_for_good

# Each is a module of this package, and a function in it.
PANELS = {
    "Coding hosts": "undoing.undo undoing.redo hooks.doctor hooks.hooks",
    "Run": "starting.demo starting.run starting.mcp starting.experiment",
    "Look": "reading.audit reading.runs reading.log reading.show reading.diff reading.stats "
    "viewing.ui",
    "Decide": "deciding.resolve deciding.approve deciding.reject deciding.retry deciding.discard "
    "deciding.acknowledge deciding.hold deciding.release",
    "Act, with the tools": "undoing.backtrack acting.commit acting.recover acting.reconcile "
    "acting.worker",
    "Look after the store": "maintenance.verify maintenance.rebuild maintenance.migrate "
    "maintenance.export maintenance.import_ maintenance.erase maintenance.purge "
    "maintenance.vacuum maintenance.restored",
}
SUBCOMMANDS = {"hooks": ("install", "uninstall")}


class Listed(TyperCommand):
    """A command's line in `ledger --help`, which stands in for it until it is chosen."""

    def __init__(self, path: str, panel: str) -> None:
        module, self._function = path.split(".")
        self._module = f"{__package__}.{module}"
        super().__init__(self._function.rstrip("_"), rich_help_panel=panel)

    def describe(self) -> None:
        self.help = _docstrings(self._module).get(self._function) or self.load().help

    def load(self) -> Any:
        module = import_for_good(self._module)
        function = getattr(module, self._function)
        app = typer.Typer(name=self.name, no_args_is_help=True, add_completion=False)
        if subcommands := SUBCOMMANDS.get(self._function):
            app.callback()(function)
            for each in subcommands:
                app.command()(getattr(module, each))
        else:
            app.command(self.name)(function)
        return typer.main.get_command(app)


class Commands(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.listed = [Listed(e, panel) for panel, paths in PANELS.items() for e in paths.split()]
        for each in self.listed:
            self.add_command(each)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for each in self.listed:
            each.describe()
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load() if isinstance(command, Listed) else command, rest


@cache
def _docstrings(module: str) -> dict[str, str | None]:
    """Read from the source, if that is installed. An import would take twenty times as long."""
    spec: Any = find_spec(module)
    body = ast.parse(spec.loader.get_source(module) or "").body
    return {e.name: ast.get_docstring(e) for e in body if isinstance(e, ast.FunctionDef)}
