"""The server's tools: as it lists them, as the ledger knows them, and as the host is shown them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jsonschema.exceptions import best_match
from jsonschema.validators import Draft202012Validator, validator_for
from referencing import Registry

from ledger import NotApplied, Tool
from ledger.adapters.mcp.hooks import Hooks
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.rules import Rule
from ledger.adapters.mcp.server import Server
from ledger.adapters.mcp.wire import Json, RpcReply
from ledger.adapters.views.words import brief

NOTICE_FIELD = "ledger_notice"


class CatalogEntry(NamedTuple):
    rule: Rule
    hooks: Hooks
    tool: Tool
    offered: Json


def schema_error(value: Any, schema: Json) -> str | None:
    """Why the value does not fit the schema. A schema that cannot be read objects to nothing."""
    try:
        # With a registry of its own, the validator fetches no address that a schema names.
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        error = best_match(validator.iter_errors(value))
    except Exception:
        return None
    return None if error is None else f"{error.json_path}: {brief(error.message, 500)}."


class Catalog:
    def __init__(
        self, policy: ServerPolicy, server: Server, register: Callable[[Tool], object]
    ) -> None:
        self._policy, self._server, self._register = policy, server, register
        self._tools: dict[str, Tool] = {}
        self.entries: dict[str, CatalogEntry] = {}
        self.is_stale = True

    async def refresh(self, *, check: bool = False) -> None:
        self.is_stale = False  # First, so that a change during the listing is not missed.
        try:
            specs = await self._server.list_tools()
        except BaseException:
            self.is_stale = True
            raise
        if check:
            self._policy.check_against(specs)
        self.entries = {name: self._enter(name, spec) for name, spec in specs.items()}

    def summary(self) -> str:
        """How each tool is treated, for a person who is trying a policy out."""
        return "\n".join(f"{brief(name)}: {_treatment(e.rule)}" for name, e in self.entries.items())

    def _enter(self, name: str, spec: Json) -> CatalogEntry:
        rule = self._policy.rule(spec)
        hooks = Hooks(name, rule, self._send, self._rule_of)
        logged = re.sub(r"[^\w.-]", lambda odd: f":{ord(odd[0]):x}:", name)[:120] or ":"
        tools = self._tools
        if logged in tools and tools[logged].read_only != rule.read_only:
            logged += ":read" if rule.read_only else ":write"  # The server has changed its hint.
        if logged not in tools:
            tools[logged] = hooks.tool(
                logged, self._server.destination, partial(self._validate, name)
            )
            self._register(tools[logged])
        return CatalogEntry(rule, hooks, tools[logged], _offer(spec, rule))

    def _rule_of(self, name: str) -> Rule:
        return self.entries[name].rule if name in self.entries else Rule()

    async def _send(self, name: str, args: Json) -> RpcReply:
        if name not in self.entries:
            raise NotApplied(f"The server no longer has the tool {name}.")
        params = {"name": name, "arguments": args}
        return await self._server.request("tools/call", params, self._rule_of(name).timeout)

    def _validate(self, name: str, args: Json) -> None:
        """Check the arguments here. The server's error would be a doubt, or come after a commit."""
        if problem := schema_error(args, self.entries[name].offered.get("inputSchema") or {}):
            raise ValueError(problem)


def _treatment(rule: Rule) -> str:
    if rule.read_only:
        return "read-only"
    traits = {
        "has an undo" if rule.undo else "irreversible": True,
        "has a check": rule.check,
        "staged": rule.staged,
        "may need approval": rule.may_need_approval,
    }
    return ", ".join(trait for trait, holds in traits.items() if holds)


def _offer(spec: Json, rule: Rule) -> Json:
    offered = {key: each for key, each in spec.items() if key != "execution"}
    if ((hints := spec.get("annotations") or {}).get("readOnlyHint") is True) != rule.read_only:
        offered["annotations"] = hints | {"readOnlyHint": rule.read_only}

    if added := rule.add_args.data:
        offered["inputSchema"] = schema = dict(spec["inputSchema"])
        schema["properties"] = {
            k: v for k, v in schema.get("properties", {}).items() if k not in added
        }
        schema["required"] = [name for name in schema.get("required", ()) if name not in added]

    remarks = [
        *(["It is only staged, and happens when you commit."] if rule.staged else []),
        *(["It may have to wait for a person's approval."] if rule.may_need_approval else []),
    ]
    if remarks:
        offered["description"] = "\n\n".join(filter(None, [spec.get("description"), *remarks]))

    # Clients refuse a success that lacks the promised structure, and these may have none to give.
    if remarks or (rule.check and not rule.check.result):
        offered.pop("outputSchema", None)
    elif (output := spec.get("outputSchema") or {}).get("additionalProperties") is False:
        properties = output.get("properties", {}) | {NOTICE_FIELD: {"type": "string"}}
        offered["outputSchema"] = output | {"properties": properties}
    return offered
