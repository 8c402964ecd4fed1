"""Durable history, audited tools and backtracking for a pydantic-ai agent."""

from ledger.adapters.bridge import current_effect, declare
from ledger.adapters.pydantic_ai import internals  # noqa: F401 (It checks the version first.)
from ledger.adapters.pydantic_ai.capability import LedgerCapability

__all__ = ["LedgerCapability", "current_effect", "declare"]
