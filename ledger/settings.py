"""Timing, and the three things a test may want to drive: the clock, ids and liveness."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

from ledger.errors import InvalidValue


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Tuning for one `Ledger`. The defaults suit production.

    Attributes:
        lease_seconds: How long a silent process keeps its runs and attempts.
        patience_seconds: How long a backtrack or commit waits for someone else's live attempt.
        finish_seconds: How long a write that was entered may go on once its call is cancelled.
        backoff_seconds: The pause before a second try, doubling from there. Tests set 0.
        poll_seconds: How often an idle worker looks for work.
        clock: Replaces the database's clock. Returns seconds since the epoch.
        random: Returns that many random bytes, for ids, keys and salts.
        alive: Replaces leases and file locks in telling whether another holder lives.
    """

    lease_seconds: float = 30
    patience_seconds: float = 30
    finish_seconds: float = 10
    backoff_seconds: float = 0.1
    poll_seconds: float = 0.5
    clock: Callable[[], float] | None = None
    random: Callable[[int], bytes] = os.urandom
    alive: Callable[[str], bool] | None = None

    def __post_init__(self) -> None:
        for name in ("lease_seconds", "poll_seconds"):
            if not is_seconds(value := getattr(self, name)) or value == 0:
                raise InvalidValue(f"Settings.{name} must be a number above 0, not {value!r}.")
        for name in ("patience_seconds", "finish_seconds", "backoff_seconds"):
            if not is_seconds(value := getattr(self, name)):
                raise InvalidValue(f"Settings.{name} must be a number, 0 or more, not {value!r}.")


def is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
