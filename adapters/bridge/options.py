"""The options that every framework's adapter takes, checked on the line that has the mistake."""

from collections.abc import Iterable, Mapping

from ledger import InvalidTool, InvalidValue, Ledger, Run, Tool
from ledger.adapters.bridge.controls import CONTROLS, Control
from ledger.adapters.bridge.declared import Declared

Controls = Mapping[str, type[Control]]

USUAL_CONTROLS = ("checkpoint", "backtrack")
"""Without "commit", so that nothing leaves the outbox unless the application has said so."""


def check_arguments(ledger: object, run: object = "") -> None:
    if not isinstance(ledger, Ledger):
        raise InvalidValue(f"Expected a Ledger, such as Ledger('agent.db'), not {ledger!r}.")
    if not isinstance(run, str | Run):
        raise InvalidValue(f"Expected a run's name or a Run, not {run!r}.")


def choose_controls(names: Iterable[str]) -> Controls:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not (isinstance(name, str) and name in CONTROLS):
            raise InvalidValue(
                f"There is no control {name!r}. controls= takes a list of {', '.join(CONTROLS)}."
            )
    return {name: control for name, control in CONTROLS.items() if name in listed}


def name_clash(name: str) -> InvalidTool:
    return InvalidTool(
        f"The agent has a tool named {name!r}, and the ledger offers one too. Rename the "
        f"agent's, or leave the ledger's out of {'controls' if name in CONTROLS else 'tools'}=."
    )


def register_own(ledger: Ledger, tools: Iterable[Tool]) -> list[Tool]:
    """Register the ledger's own tools that an agent is to be offered, and return them."""
    listed = list(tools) if isinstance(tools, Iterable) else [tools]
    for each in listed:
        if not isinstance(each, Tool) or isinstance(each, Declared):
            raise InvalidTool(
                f"tools= takes a ledger's own tools, such as Workspace(...).tools, not {each!r}. "
                "A framework's tool goes to its agent, and a declare() to Ledger(tools=...)."
            )
    ledger.register(*listed)
    return listed
