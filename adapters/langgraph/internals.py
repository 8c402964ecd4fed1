"""All that this adapter uses of LangGraph beyond its public interface, checked on import."""

from ledger.extras import private_names, require

require("langgraph.graph", "langgraph")
require("langchain.agents", "langgraph")

with private_names("langgraph", oldest="1.3", newest="1.3"):
    from langchain.agents import create_agent
    from langgraph._internal import _constants

    CONFIG_KEY_CHECKPOINT_MAP = _constants.CONFIG_KEY_CHECKPOINT_MAP
    CONFIG_KEY_DURABILITY = _constants.CONFIG_KEY_DURABILITY
    NO_WRITES = _constants.NO_WRITES
    RESUME = _constants.RESUME
    TASKS = _constants.TASKS


def leads_to_another_middleware(handler: object) -> bool:
    """The last middleware gets the tool node's own handler. `create_agent` makes the others'."""
    return getattr(handler, "__module__", None) == create_agent.__module__
