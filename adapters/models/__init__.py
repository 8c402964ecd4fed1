"""Models for `ledger.agent.Agent`. An SDK is imported only when its model is made."""

from ledger.adapters.models.anthropic import AnthropicModel
from ledger.adapters.models.openai import OpenAIModel
from ledger.adapters.models.scripted import ScriptedModel

__all__ = ["AnthropicModel", "OpenAIModel", "ScriptedModel"]
