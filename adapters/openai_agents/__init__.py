"""Durable history, audited tools and backtracking for the OpenAI Agents SDK."""

from ledger.extras import require

require("agents", "openai-agents")

from ledger.adapters.bridge import current_effect, declare  # noqa: E402
from ledger.adapters.openai_agents.session import LedgerSession  # noqa: E402

__all__ = ["LedgerSession", "current_effect", "declare"]
