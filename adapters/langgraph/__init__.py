"""LangGraph on a ledger: a checkpointer, and a middleware for its tools. A thread is a run."""

from ledger.adapters.bridge import current_effect, declare
from ledger.adapters.langgraph import internals  # noqa: F401 (It checks the version first.)
from ledger.adapters.langgraph.middleware import LedgerMiddleware
from ledger.adapters.langgraph.saver import LedgerSaver

__all__ = ["LedgerMiddleware", "LedgerSaver", "current_effect", "declare"]
