"""The rules for a model's controls within a task, which a user's message begins."""

import json
from collections.abc import Collection, Iterable

from ledger import InvalidValue
from ledger.adapters.bridge.controls import Args, Backtrack, Checkpoint

START = "start"


def checkpoint_of(args: Args) -> Checkpoint:
    checkpoint = Checkpoint.parse(args)
    if checkpoint.label == START:
        raise InvalidValue('"start" already names where the task began. Choose another label.')
    return checkpoint


def check_alone(control: str, calls: int) -> None:
    """A reply's calls run at once. A commit among them could mail news of work that then fails."""
    if calls > 1:
        nothing = "taken back" if control == Backtrack.name else "sent"
        raise InvalidValue(f"Nothing was {nothing}. Call {control} again, on its own.")


def check_in_task(label: str, usable: Collection[str]) -> None:
    """Going further back would drop the user's message, and undo work that they have seen."""
    if label not in usable:
        raise InvalidValue(
            f"There is no checkpoint {_quoted([label])} since the user's last message."
            + (f" Use one of {_quoted(usable)}." if usable else "")
        )


def _quoted(labels: Iterable[str]) -> str:
    return ", ".join(json.dumps(each, ensure_ascii=False) for each in labels)
