"""The server's tools: as it lists them, as the ledger knows them, and as the host is shown them."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from ledger import NotApplied, Tool
from ledger.adapters.mcp.hooks import Hooks
from ledger.adapters.mcp.policy import ServerPolicy
from ledger.adapters.mcp.rules import Rule
from ledger.adapters.mcp.server import Server
from ledger.adapters.mcp.wire import Json, RpcReply, object_at, without
from ledger.adapters.views.words import brief

NOTICE_FIELD = "ledger_notice"


class CatalogEntry(NamedTuple):
    rule: Rule
    hooks: Hooks
    tool: Tool
    offered: Json


class Catalog:
    def __init__(
        self, policy: ServerPolicy, server: Server, register: Callable[[Tool], object]
    ) -> None:
        self._policy, self._server, self._register = policy, server, register
        self._tools: dict[str, Tool] = {}
        self._specs: dict[str, Json] = {}
        self.is_listed = False
        self.entries: dict[str, CatalogEntry] = {}
        self.is_stale = True

    async def refresh(self) -> None:
        """The first listing also checks the policy."""
        self.is_stale = False  # First, so that a change during the listing is not missed.
        try:
            specs = await self._server.list_tools()
            if not self.is_listed:
                self._policy.check_against(specs)
        except BaseException:
            self.is_stale = True
            raise
        self._specs, self.is_listed = specs, True
        self.entries = {name: self._enter(name, spec) for name, spec in specs.items()}

    def find(self, name: str) -> CatalogEntry | None:
        """A server may have tools that it does not list. But such a name may be another for a
        tool that must wait for a commit or a person, so a policy with those allows none."""
        if name in self.entries or self._policy.holds_calls:
            return self.entries.get(name)
        return self._enter(name, {"name": name})

    def offer(self, spec: Json) -> Json:
        return _offer(spec, self._policy.rule(spec))

    def summary(self) -> str:
        """How each tool is treated, for a person who is trying a policy out."""
        return "\n".join(f"{brief(name)}: {_treatment(e.rule)}" for name, e in self.entries.items())

    def _enter(self, name: str, spec: Json) -> CatalogEntry:
        rule = self._policy.rule(spec)
        hooks = Hooks(name, rule, self._send, self._rule_of, lambda name: self._specs.get(name))
        logged = re.sub(r"[^\w.-]", lambda odd: f":{ord(odd[0]):x}:", name) or ":"
        if len(logged) > 120:
            logged = f"{logged[:103]}:{hashlib.sha256(logged.encode()).hexdigest()[:16]}"
        tools = self._tools
        if logged in tools and tools[logged].read_only != rule.read_only:
            logged += ":read" if rule.read_only else ":write"  # The server has changed its hint.
        if logged not in tools:
            tools[logged] = hooks.tool(logged, self._server.destination)
            self._register(tools[logged])
        return CatalogEntry(rule, hooks, tools[logged], _offer(spec, rule))

    def _rule_of(self, name: str) -> Rule:
        return self.entries[name].rule if name in self.entries else Rule()

    async def _send(self, name: str, args: Json) -> RpcReply:
        if name not in self.entries:
            raise NotApplied(f"The server no longer has the tool {name}.")
        params = {"name": name, "arguments": args}
        return await self._server.request("tools/call", params, self._rule_of(name).timeout)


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
    offered = without(spec, "execution")
    if ((hints := object_at(spec, "annotations")).get("readOnlyHint") is True) != rule.read_only:
        offered["annotations"] = hints | {"readOnlyHint": rule.read_only}

    if added := rule.add_args.data:
        offered["inputSchema"] = schema = dict(object_at(spec, "inputSchema"))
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
    elif (output := object_at(spec, "outputSchema")).get("additionalProperties") is False:
        properties = object_at(output, "properties") | {NOTICE_FIELD: {"type": "string"}}
        offered["outputSchema"] = output | {"properties": properties}
    return offered
