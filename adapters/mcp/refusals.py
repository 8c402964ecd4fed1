"""Telling a call that the server turned away from one that may have run.

The server alone judges a call's arguments. Its schema only helps to read its answer.
"""

import re
from typing import Any

from jsonschema.exceptions import ValidationError
from jsonschema.validators import Draft202012Validator, validator_for
from mcp import types
from referencing import Registry

from ledger.adapters.mcp.wire import Json, RpcReply

_NOT_STARTED = (
    types.URL_ELICITATION_REQUIRED,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
"""The protocol has the host send such a request again."""

_PREFIX = r"(MCP error -32602: )*"
_BY_AN_SDK = (
    _PREFIX + r"(Input validation error: )?Invalid arguments for tool {name}:",
    _PREFIX + r"Tool {name} (not found|disabled)$",
    r"Unknown tool: '?{name}'?$",
    r"Error executing tool {name}: \d+ validation errors? for \w+Arguments\n",
)
"""What the official SDKs say before they enter a tool."""

_BAD_INPUT = r"(?i)MCP error -32602: |(Error: )?(Input validation|Invalid (arg|param|input))"
_BAD_OUTPUT = r"(?i)output (validation|schema)|structured content"
_NO_TOOL = (
    r"(?i)\b(unknown|no such) tool\b|\btool\b.*\b(not found|does not exist)|^Method not found$"
)


def schema_errors(value: Any, schema: Any) -> list[ValidationError]:
    """Where the value does not fit the schema. A schema that cannot be read objects to nothing."""
    try:
        # With a registry of its own, the validator fetches no address that a schema names.
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        return list(validator.iter_errors(value))
    except Exception:
        return []


def was_turned_away(reply: RpcReply, name: str, args: Json, spec: Json | None) -> bool:
    """Whether an error shows that the tool was never entered. An unlisted tool has no `spec`."""
    code, said = reply.error.get("code"), reply.failure or ""
    if code in _NOT_STARTED:
        return True
    if any(re.match(each.format(name=re.escape(name)), said) for each in _BY_AN_SDK):
        return True
    # A tool can raise the rest after it has acted, so the server's listing must bear them out.
    if re.search(_BAD_OUTPUT, said):
        return False
    if spec is None:
        blames_name = code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) and name in said
        return blames_name or bool(re.search(_NO_TOOL, said))
    blames_input = code == types.INVALID_PARAMS or re.match(_BAD_INPUT, said)
    return bool(blames_input and schema_errors(args, spec.get("inputSchema")))
