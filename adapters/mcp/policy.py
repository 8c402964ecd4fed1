"""Reading a policy, and finding its mistakes: first in the file, then against the server."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ledger import InvalidValue
from ledger.adapters.hosts.ledger_hook import reads
from ledger.adapters.mcp import rules
from ledger.adapters.mcp.expressions import Expression, Template, suggest
from ledger.adapters.mcp.rules import Check, Document, Look, PolicyTable, Rule, Undo, UndoStep
from ledger.adapters.mcp.wire import Json, object_at

Key = tuple[str | int, ...]
Mistakes = Iterator[tuple[Key, str]]

SHIPPED = {
    each.name.removesuffix(".toml"): each
    for each in (files("ledger.adapters.mcp") / "policies").iterdir()
}
_TABLES: dict[str | int, type[PolicyTable]] = {
    "defaults": rules.Defaults,
    "prepare": Look,
    "look": Look,
    "check": Check,
    "check_undo": Check,
    "undo": Undo,
    "then": UndoStep,
    "cannot": rules.Obstacle,
}
_EXPECTED = {
    "bool_type": "true or false, without quotes",
    "float_type": "a number of seconds, without quotes",
    "string_type": "text in quotes",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


class ServerPolicy:
    """The rules in a file, or in a shipped policy of that name. With neither, there are none."""

    def __init__(self, source: str | None = None) -> None:
        self._source = source
        self._data = {} if source is None else _read(source)
        if isinstance(base := self._data.get("extends"), str):
            if base not in SHIPPED:
                raise self._error([(("extends",), f"It is not shipped. {suggest(base, SHIPPED)}")])
            self._data = _merge(_read(base), self._data)
        try:
            self._document = Document.model_validate(self._data)
        except ValidationError as error:
            raise self._error(map(_explain, error.errors())) from None
        self._refuse(self._contradictions())
        self.timeout = self._document.defaults.timeout
        self.located_by = self._document.located_by
        tables = (self._document.defaults, *self._document.tools.values())
        self.holds_calls = any(each.staged or each.may_need_approval for each in tables)

    def rule(self, spec: Json) -> Rule:
        """All that holds for one of the server's tools, given what the server says of it."""
        own, defaults = self._document.tools.get(spec["name"], Rule()), self._document.defaults
        fields = dict(defaults) | {key: getattr(own, key) for key in own.model_fields_set}
        if fields["read_only"] is None:
            hinted = object_at(spec, "annotations").get("readOnlyHint") is True
            fields["read_only"] = hinted and not own.for_writers
        if fields["read_only"]:
            return Rule(read_only=True, timeout=fields["timeout"])
        if not own.for_writers and _looks_like_a_read(spec):
            fields["repeatable"] = True
        return own.model_copy(
            update=fields | {"not_applied": defaults.not_applied + own.not_applied}
        )

    def check_against(self, specs: Mapping[str, Json]) -> None:
        """Raise unless every tool and argument that the policy names is the server's."""
        self._refuse(self._mismatches(specs))

    def _refuse(self, mistakes: Mistakes) -> None:
        if found := list(mistakes):
            raise self._error(found)

    def _error(self, mistakes: Iterable[tuple[Key, str]]) -> InvalidValue:
        lines = dict.fromkeys(f"{_dotted(key, self._data)}: {what}" for key, what in mistakes)
        return InvalidValue(f"The policy {self._source} cannot be used. {' '.join(lines)}")

    # Mistakes that show in the file alone.

    def _contradictions(self) -> Mistakes:
        if self._document.defaults.read_only:
            yield ("defaults", "read_only"), "It would hide every write. Say it of each tool."
        for name, rule in self._document.tools.items():
            for key, what in _contradictions(rule):
                yield ("tools", name, *key), what

    # Mistakes that show beside the server's tools.

    def _mismatches(self, specs: Mapping[str, Json]) -> Mistakes:
        if approval := self._document.defaults.approval:
            for spec in specs.values():
                if self.rule(spec).approval is approval:
                    yield from _unknown(("defaults", "approval"), approval.arguments, spec)
        for name, rule in self._document.tools.items():
            if name not in specs:
                yield ("tools", name), f"The server has no such tool. {suggest(name, specs)}"
                continue
            yield from _unknown(("tools", name, "add_args"), rule.add_args.data, specs[name])
            for key, part in _parts(rule, ("tools", name)):
                if isinstance(part, Expression | Template):
                    yield from _unknown(key, part.arguments, specs[name])
                elif isinstance(part, Look | UndoStep):
                    yield from self._bad_call(key, part, specs)

    def _bad_call(self, key: Key, call: Look | UndoStep, specs: Mapping[str, Json]) -> Mistakes:
        if (spec := specs.get(name := call.tool)) is None:
            yield (*key, "tool"), f"The server has no tool {name}. {suggest(name, specs)}"
            return
        reads = self.rule(spec).read_only
        if isinstance(call, Look) and not reads:
            yield (*key, "tool"), f"{name} may write. If it does not, give it read_only = true."
        if isinstance(call, UndoStep) and reads:
            yield (*key, "tool"), f"{name} is read-only, so it can undo nothing."
        yield from _unknown((*key, "args"), call.args.data, spec)
        for needed in object_at(spec, "inputSchema").get("required") or ():
            if needed not in call.args.data:
                yield (*key, "args"), f"{name} needs the argument {needed}."


def _read(source: str) -> Json:
    file = SHIPPED.get(source) or Path(source).expanduser()
    try:
        data = tomllib.loads(text := file.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidValue(
            f"Cannot read the policy {source}: {error.strerror}. Give the whole path of a TOML "
            f"file, or one of: {', '.join(sorted(SHIPPED))}."
        ) from None
    except UnicodeError:
        raise InvalidValue(f"The policy {source} is not UTF-8. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        # Spelt out, the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = " That line is " + repr(text.split("\n")[int(place[1]) - 1]) + "." if place else ""
        raise InvalidValue(f"The policy {source} is not valid TOML: {error}.{line}") from None
    if not data:  # A failed save must not quietly lift every approval.
        raise InvalidValue(f"The policy {source} is empty. Give it a rule, or drop --policy.")
    return data


def _merge(base: Any, own: Any, levels: int = 3) -> Any:
    """A rule's keys are replaced whole: half of one undo and half of another is no undo."""
    if not (levels and isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _merge(base.get(key), each, levels - 1) for key, each in own.items()}


def _explain(error: Mapping[str, Any]) -> tuple[Key, str]:
    key, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        *above, name = (part for part in key if isinstance(part, str))
        table = Document if not above else Rule if len(key) == 3 else _TABLES[above[-1]]
        return key, f"There is no such key. {suggest(name, table.model_fields)}"
    if kind == "missing" and key[-1] == "unchanged":
        return key, (
            "An undo compares before it writes, so say how to tell that nobody has changed the "
            "target. If it can overwrite nothing, as a refund cannot, write unchanged = true."
        )
    if kind in _EXPECTED:
        return key, f"It must be {_EXPECTED[kind]}."
    if kind == "value_error":
        return key, str(error["ctx"]["error"])
    return key, "It is missing." if kind == "missing" else f"{error['msg']}."


def _dotted(key: Key, data: Any) -> str:
    """The key as the file has it, where one item may stand for a list of one."""
    text = ""
    for part in key:
        if isinstance(part, str):
            text += "." + (part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part))
            data = data.get(part) if isinstance(data, dict) else None
        elif isinstance(data, list):
            text, data = f"{text}[{part}]", data[part]
    return text[1:]


def _parts(part: object, key: Key) -> Iterator[tuple[Key, object]]:
    yield key, part
    if isinstance(part, PolicyTable | list):
        for name, each in enumerate(part) if isinstance(part, list) else part:
            yield from _parts(each, (*key, name))


def _contradictions(rule: Rule) -> Mistakes:
    if rule.read_only:
        for name in rule.for_writers:
            yield (name,), "A read-only tool has no use for it. Drop one of the two."
    if rule.once and rule.repeatable:
        yield ("once",), "A tool cannot be both once and repeatable. Drop one."
    if rule.check_undo and not rule.undo:
        yield ("check_undo",), "There is no undo to check."
    if rule.check_undo and rule.check_undo.result:
        yield ("check_undo", "result"), "An undo has no result. Drop it."
    if rule.idempotent and rule.undo and _is_unsafe_to_repeat(rule.undo):
        why = (
            "An idempotent tool's undo is sent again after a doubt, so that must be safe. "
            "Pass it {{ undo_key }}, or say in needless how to tell that it is done."
        )
        yield ("undo", "args"), why

    missing = {}
    if not rule.prepare:
        missing["before"] = "before is what prepare finds, and there is no prepare."
    if not (rule.undo and rule.undo.after):
        missing["after"] = "after is what undo.after keeps, and there is no undo.after."
    early = {name: f"{name} is not known yet here." for name in ("result", "after", "undo_key")}
    for name in ("prepare", "check", "undo", "check_undo"):
        hook, lacks = getattr(rule, name), missing | (early if name in ("prepare", "check") else {})
        if name == "prepare":
            lacks["before"] = "before is not known yet here."
        elif hook and not (hook.look or rule.prepare):
            if isinstance(hook, Check):
                yield (name, "look"), "It is missing, and there is no prepare to stand in for it."
            lacks["now"] = f"now is what a look finds, and there is no {name}.look or prepare."
        for key, part in _parts(hook, (name,)):
            if isinstance(part, Expression | Template):
                yield from ((key, lacks[each]) for each in sorted(part.names & lacks.keys()))


def _is_unsafe_to_repeat(undo: Undo) -> bool:
    tests = [undo.unchanged, undo.needless, *(each.when for each in undo.cannot)]
    looks = any(each and "now" in each.names for each in tests)
    return not (looks or all("undo_key" in each.args.names for each in (undo, *undo.then)))


def _unknown(key: Key, names: Iterable[str], spec: Json) -> Mistakes:
    schema = object_at(spec, "inputSchema")
    if "properties" in schema and not schema.get("additionalProperties"):
        for name in sorted(set(names) - set(has := schema["properties"])):
            yield key, f"{spec['name']} has no argument {name}. {suggest(name, has)}"


def _looks_like_a_read(spec: Json) -> bool:
    """For a tool with no hints. It is a guess, so its calls are still logged as writes."""
    if not {"readOnlyHint", "destructiveHint"}.isdisjoint(object_at(spec, "annotations")):
        return False
    first = str(spec.get("description")).split()[:1]
    words = [spec["name"].replace("__", "_"), *(each.lower().removesuffix("s") for each in first)]
    return reads("_".join(words))
