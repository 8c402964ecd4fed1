"""Every error the ledger raises, and those that tools raise to it."""

from typing import Any


class LedgerError(Exception):
    """The base of every error in this library."""


# What tools, undos and checks raise. Any other exception means "unknown".


class NotApplied(LedgerError):
    """This attempt certainly did nothing.

    Args:
        retry: The cause was transient, so try again.
        final: The destination says that nothing under this key happened, or ever will.
        after: Seconds for which the destination asked to be left alone before a retry.
    """

    def __init__(
        self, reason: str = "", *, retry: bool = False, final: bool = False, after: float = 0
    ) -> None:
        super().__init__(reason)
        self.retry = retry
        self.final = final
        self.after = after


class UndoConflict(NotApplied):
    """An undo did nothing, because its target has changed since the effect."""


class PartlyApplied(LedgerError):
    """Some of it happened. `result` says which part, and is what an undo gets to work from."""

    def __init__(self, result: Any = None, reason: str = "") -> None:
        super().__init__(reason)
        self.result = result


class InDoubt(LedgerError):
    """Nobody knows whether it happened. Any other exception says the same, but for `after`.

    Args:
        after: Seconds for which the destination asked to be left alone before a resend.
        accepted: The destination has queued it. However late, a check's "not applied" then counts
            only if it is `final`.
    """

    def __init__(self, reason: str = "", *, after: float = 0, accepted: bool = False) -> None:
        super().__init__(reason)
        self.accepted = accepted
        self.after = after


# The store.


class StoreError(LedgerError):
    """The store could not be opened, read or written."""


class StoreNotFound(StoreError):
    """There is no store at that path, and none may be created there."""


class NotALedger(StoreError):
    """The file or database holds something else."""


class NewerStore(StoreError):
    """A later release wrote this store."""


class ReadOnly(StoreError):
    """The ledger was opened with `read_only=True`."""


class BlobMissing(StoreError):
    """The run has no blob of that name."""


class UnknownEvent(LedgerError):
    """A replay needs an event that this release cannot read."""


# Runs.


class RunBusy(LedgerError):
    """The run has a live writer already."""


class RunClosed(LedgerError):
    """This `Run` is no longer the run's writer."""


class Fenced(RunClosed):
    """Another writer took the run over, because this one's lease had ended."""


class RunAbandoned(LedgerError):
    """The parent run backtracked past the start of this child run."""


class UnknownRun(LedgerError, LookupError):
    """No run has that name."""


class UnknownCheckpoint(LedgerError, LookupError):
    """The run has no such label or offset."""


class BehindBarrier(LedgerError):
    """The backtrack would cross a barrier."""


# Tools, calls and effects.


class InvalidTool(LedgerError, TypeError):
    """A tool or hook is badly declared or wrongly used."""


class InvalidValue(LedgerError, ValueError):
    """A value cannot be logged as it is, or an argument is out of range."""


class CallMismatch(LedgerError):
    """A `call_id` was used again for a different call."""


class CallFailed(LedgerError):
    """`Outcome.unwrap()` found no result. `outcome` says why."""

    def __init__(self, outcome: Any) -> None:
        super().__init__(outcome)
        self.outcome = outcome


class UnknownEffect(LedgerError, LookupError):
    """No effect has that id."""


class EffectMovedOn(LedgerError):
    """The effect changed after the record that a decision was based on was read."""


class ModelError(LedgerError):
    """An agent's model could not be asked. Nothing is lost: running the agent again resumes."""


class ContextOverflow(ModelError):
    """The prompt is too long for the model. The agent loop compacts it, and asks again."""


class MissingExtra(LedgerError, ImportError):
    """An optional dependency is not installed, or its version is not supported."""


class NotAllowed(LedgerError):
    """The effect or run is in no state for that."""
