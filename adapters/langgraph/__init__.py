"""LangGraph on a ledger: a checkpointer, and a middleware for its tools. A thread is a run."""

from ledger.extras import require

require("langgraph.graph", "langgraph")
require("langchain.agents", "langgraph")

from ledger.adapters.bridge import current_effect, declare  # noqa: E402
from ledger.adapters.langgraph.middleware import LedgerMiddleware  # noqa: E402
from ledger.adapters.langgraph.saver import LedgerSaver  # noqa: E402

__all__ = ["LedgerMiddleware", "LedgerSaver", "current_effect", "declare"]
