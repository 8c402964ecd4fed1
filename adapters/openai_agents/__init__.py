"""Durable history, audited tools and backtracking for the OpenAI Agents SDK."""

from ledger.adapters.bridge import current_effect, declare
from ledger.adapters.openai_agents import internals  # noqa: F401 (It checks the version first.)
from ledger.adapters.openai_agents.session import LedgerSession

__all__ = ["LedgerSession", "current_effect", "declare"]
