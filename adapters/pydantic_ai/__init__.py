"""Durable history, audited tools and backtracking for a pydantic-ai agent."""

from ledger.extras import require

require("pydantic_ai", "pydantic-ai")

from ledger.adapters.bridge import current_effect, declare  # noqa: E402
from ledger.adapters.pydantic_ai.capability import LedgerCapability  # noqa: E402

__all__ = ["LedgerCapability", "current_effect", "declare"]
