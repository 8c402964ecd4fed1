"""The options that every framework's adapter takes, checked on the line that has the mistake."""

from collections.abc import Iterable, Mapping

from ledger import InvalidTool, InvalidValue, Ledger, Run, Tool
from ledger.adapters.bridge.declared import Declared
from ledger.controls import CONTROLS, ControlCall

Controls = Mapping[str, type[ControlCall]]

ADAPTER_CONTROLS = ("checkpoint", "backtrack", "commit")
"""The controls that an adapter can offer. Only the agent loop offers "note"."""
USUAL_CONTROLS = ("checkpoint", "backtrack")
"""The default omits "commit", so that nothing leaves the outbox until the application says so."""


def check_arguments(ledger: object, run: object = "") -> None:
    if not isinstance(ledger, Ledger):
        raise InvalidValue(f"Expected a Ledger, such as Ledger('agent.db'), not {ledger!r}.")
    if not isinstance(run, str | Run):
        raise InvalidValue(f"Expected a run's name or a Run, not {run!r}.")


def choose_controls(names: Iterable[str]) -> Controls:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if name not in ADAPTER_CONTROLS:
            known = ", ".join(ADAPTER_CONTROLS)
            raise InvalidValue(f"There is no control {name!r}. controls= takes a list of {known}.")
    return {name: control for name, control in CONTROLS.items() if name in listed}


def name_clash(name: str) -> InvalidTool:
    option = "controls" if name in ADAPTER_CONTROLS else "tools"
    return InvalidTool(
        f"The agent has a tool named {name!r}, and the ledger offers one too. Rename the "
        f"agent's, or leave the ledger's out of {option}=."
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
