"""An event-sourced state store with transactional side-effect tools for AI agents.

State follows the branch. The world follows the log. The names below are the public interface;
the modules that they come from are not. Each is imported when it is first used, so that
`ledger --help` does not wait for SQLAlchemy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Alternative",
    "Attention",
    "BadArguments",
    "BehindBarrier",
    "BlobMissing",
    "CallFailed",
    "CallMismatch",
    "Change",
    "ContextOverflow",
    "Effect",
    "EffectMovedOn",
    "Erasure",
    "Event",
    "Exploration",
    "Fenced",
    "Finding",
    "InDoubt",
    "InvalidTool",
    "InvalidValue",
    "Ledger",
    "LedgerError",
    "MissingExtra",
    "ModelError",
    "NewerStore",
    "NotALedger",
    "NotAllowed",
    "NotApplied",
    "Outcome",
    "PartlyApplied",
    "PrivateCopies",
    "Purge",
    "ReadOnly",
    "Report",
    "Run",
    "RunAbandoned",
    "RunBusy",
    "RunClosed",
    "RunInfo",
    "RunView",
    "Settings",
    "Snapshot",
    "State",
    "Status",
    "StoreError",
    "StoreNotFound",
    "Tool",
    "Transaction",
    "TypedEvent",
    "UndoChange",
    "UndoConflict",
    "UnknownCheckpoint",
    "UnknownEffect",
    "UnknownEvent",
    "UnknownRun",
    "ValidArguments",
    "Verification",
    "overlap",
    "quote",
    "tool",
]

if TYPE_CHECKING:
    from ledger.engine.attempts.reconcile import Finding
    from ledger.engine.attention import Attention
    from ledger.engine.branches.backtrack import Report
    from ledger.engine.branches.exploring import Alternative, Exploration
    from ledger.engine.transaction import Transaction
    from ledger.engine.view import RunView
    from ledger.errors import (
        BehindBarrier,
        BlobMissing,
        CallFailed,
        CallMismatch,
        ContextOverflow,
        EffectMovedOn,
        Fenced,
        InDoubt,
        InvalidTool,
        InvalidValue,
        LedgerError,
        MissingExtra,
        ModelError,
        NewerStore,
        NotALedger,
        NotAllowed,
        NotApplied,
        PartlyApplied,
        ReadOnly,
        RunAbandoned,
        RunBusy,
        RunClosed,
        StoreError,
        StoreNotFound,
        UndoConflict,
        UnknownCheckpoint,
        UnknownEffect,
        UnknownEvent,
        UnknownRun,
    )
    from ledger.ledger import Ledger
    from ledger.log.branch import State
    from ledger.log.changes import UndoChange
    from ledger.log.codec import quote
    from ledger.log.effect import Effect, Outcome
    from ledger.log.events import Event
    from ledger.log.lifecycle import Status
    from ledger.log.records import Change
    from ledger.log.targets import overlap
    from ledger.log.typed import TypedEvent
    from ledger.run import Run
    from ledger.settings import Settings
    from ledger.store.maintenance.erase import Erasure
    from ledger.store.maintenance.purge import Purge
    from ledger.store.maintenance.verify import Verification
    from ledger.store.run_list import RunInfo
    from ledger.tool.arguments import BadArguments, ValidArguments
    from ledger.tool.copies import PrivateCopies
    from ledger.tool.declare import Tool, tool
    from ledger.tool.snapshot import Snapshot
else:
    # Every other name is an error's.
    _NAMES = {
        "engine.attempts.reconcile": ["Finding"],
        "engine.attention": ["Attention"],
        "engine.branches.backtrack": ["Report"],
        "engine.branches.exploring": ["Alternative", "Exploration"],
        "engine.transaction": ["Transaction"],
        "engine.view": ["RunView"],
        "ledger": ["Ledger"],
        "log.branch": ["State"],
        "log.changes": ["UndoChange"],
        "log.codec": ["quote"],
        "log.effect": ["Effect", "Outcome"],
        "log.events": ["Event"],
        "log.lifecycle": ["Status"],
        "log.records": ["Change"],
        "log.targets": ["overlap"],
        "log.typed": ["TypedEvent"],
        "run": ["Run"],
        "settings": ["Settings"],
        "store.maintenance.erase": ["Erasure"],
        "store.maintenance.purge": ["Purge"],
        "store.maintenance.verify": ["Verification"],
        "store.run_list": ["RunInfo"],
        "tool.arguments": ["BadArguments", "ValidArguments"],
        "tool.copies": ["PrivateCopies"],
        "tool.declare": ["Tool", "tool"],
        "tool.snapshot": ["Snapshot"],
    }

    # The first import of a subpackage binds its name here, which would hide the decorator `tool`.
    import_module(f"{__name__}.tool")
    globals().pop("tool", None)

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = next((each for each, names in _NAMES.items() if name in names), "errors")
        globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
