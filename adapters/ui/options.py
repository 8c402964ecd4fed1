"""What the viewer was started with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setup:
    """`code` has the arguments of `Ledger` that are users' code, such as `tools`.

    A command on a page repeats `tool_flags` if it needs that code, and `db_flags` always.
    """

    db: str
    code: Mapping[str, Any] = field(default_factory=dict)
    tool_flags: Sequence[str] = ()
    db_flags: Sequence[str] = ()
