"""A policy's expressions: Python's syntax, over JSON data and a few functions.

They are compiled when the policy is read, so a mistake shows at start. Only the policy's own
text is ever compiled. What a model or a server says is data.
"""

import ast
import hashlib
import json
import os.path
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

Names = Mapping[str, Any]


class Unanswerable(Exception):
    """An expression has no value for this data. That is evidence of nothing."""


def suggest(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Use one of: {', '.join(sorted(known))}." if known else "There are none."


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unordered(each) for key, each in value.items()}
    return sorted(map(_unordered, value), key=_digest) if isinstance(value, list) else value


def _findall(pattern: str, text: str) -> list[str | list[str]]:
    """With lists for groups, since a tuple would not equal its copy in the log."""
    return [each if isinstance(each, str) else list(each) for each in re.findall(pattern, text)]


def _replaced(text: str, pairs: Iterable[tuple[str, str]]) -> str | None:
    for old, new in pairs:
        if old not in text:
            return None
        text = text.replace(old, new, 1)
    return text


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (all, any, float, int, len, max, min, sorted, str, sum)},
    "digest": _digest,
    "findall": _findall,
    "json": json.loads,
    "normpath": os.path.normpath,
    "replaced": _replaced,
    "same": lambda one, other: _unordered(one) == _unordered(other),
}
_METHODS = {
    *("endswith", "join", "lower", "removeprefix", "removesuffix", "replace", "split"),
    *("splitlines", "startswith", "strip", "upper", "get", "items", "keys", "values"),
}


def _field(value: Any, name: str) -> Any:
    # A missing field is never None: `not now.chargs` would then prove that nothing was charged.
    if not isinstance(value, dict) or name not in value:
        raise Unanswerable(f"there is no field {name!r}")
    return value[name]


class _Fields(ast.NodeTransformer):
    """Makes `a.b` mean `a["b"]`, so that no attribute of a Python object is in reach."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        args = [self.visit(node.value), ast.Constant(node.attr)]
        return ast.Call(ast.Name("_field", ast.Load()), args, [])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not isinstance(method := node.func, ast.Attribute):
            self.generic_visit(node)
        elif method.attr in _METHODS:
            method.value = self.visit(method.value)
            node.args = [self.visit(each) for each in node.args]
            node.keywords = [self.visit(each) for each in node.keywords]
        else:
            raise ValueError(f"There is no method {method.attr}. {suggest(method.attr, _METHODS)}")
        return node


class Expression:
    """`names` are those that it needs, and `arguments` the fields that it takes from `args`."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        try:
            if not self.text:
                raise SyntaxError("it is empty")
            tree = ast.parse(f"({text}\n)", mode="eval")  # In brackets, it may span lines.
            if isinstance(tree.body, ast.GeneratorExp | ast.Tuple):
                raise ValueError(
                    f"{self.text!r} would always count as true. Use any(...) or all(...), join "
                    "conditions with `and`, and put a list in [ ]."
                )
            self.names, self.arguments = _needs(tree)
            self._code = compile(ast.fix_missing_locations(_Fields().visit(tree)), "policy", "eval")
        except SyntaxError as error:
            raise ValueError(f"{self.text!r} is not an expression: {error.msg}.") from None

    def __call__(self, names: Names) -> Any:
        try:
            return eval(self._code, {"__builtins__": {}, "_field": _field, **FUNCTIONS, **names})
        except Exception as error:
            why = f"the log has no `{error.name}`" if isinstance(error, NameError) else error
            raise Unanswerable(f"The policy's `{self.text}` has no value: {why}.") from error


def _needs(tree: ast.AST) -> tuple[set[str], set[str]]:
    used, bound, arguments = set(), set(), set()
    methods = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.Name(id=name):
                bound.add(name)
            case ast.Attribute(value=ast.Name(id="args"), attr=name) if node not in methods:
                arguments.add(name)
            case (
                ast.Subscript(value=ast.Name(id="args"), slice=ast.Constant(value=str(name)))
                | ast.Call(
                    func=ast.Attribute(value=ast.Name(id="args"), attr="get"),
                    args=[ast.Constant(value=str(name)), *_],
                )
            ):
                arguments.add(name)
            case ast.Set():  # Most often, these are the braces of a template.
                raise ValueError("Write this expression without {{ }}, and a set as a list.")
            case ast.Lambda():
                raise ValueError("An expression cannot hold a lambda. Use a comprehension.")
    return used - bound - FUNCTIONS.keys(), arguments


_SLOT = re.compile(r"\{\{(.+?)\}\}(?!\})", re.DOTALL)
_NAME = r"((args|result|before|after|now)(\.\w+)*|key|undo_key)"
_MEANT_AS_SLOT = re.compile(rf"\{{\{{|\{{\s*{_NAME}\s*\}}|\${_NAME}\b|^{_NAME}$")


class Template:
    """JSON data whose strings may hold `{{ expressions }}`. A string that is just one of them
    becomes its value, of whatever type."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self._slots: dict[str, Expression] = {}
        _map_strings(data, self._compile)
        self.names = {name for each in self._slots.values() for name in each.names}
        self.arguments = {name for each in self._slots.values() for name in each.arguments}

    def _compile(self, text: str) -> None:
        self._slots |= {each: Expression(each) for each in _SLOT.findall(text)}
        # An undo would write such a slip over someone's data, as if it were the old value.
        if _MEANT_AS_SLOT.search(_SLOT.sub(" ", text)):
            raise ValueError(
                f"{text!r} would be sent as it stands. Write a value as {{{{ args.name }}}}, "
                "and such text as {{ 'text' }}."
            )

    def __call__(self, names: Names) -> Any:
        def text_of(slot: re.Match[str]) -> str:
            value = self._slots[slot[1]](names)
            return value if isinstance(value, str) else json.dumps(value)

        def fill(text: str) -> Any:
            if (slot := _SLOT.search(text)) and slot[0] == text.strip():
                return self._slots[slot[1]](names)
            return _SLOT.sub(text_of, text)

        try:
            return json.loads(json.dumps(_map_strings(self.data, fill), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise Unanswerable(f"The policy's {self.data!r} is not JSON: {error}.") from error


def _map_strings(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {key: _map_strings(each, change) for key, each in data.items()}
    if isinstance(data, list):
        return [_map_strings(each, change) for each in data]
    if not isinstance(data, str | int | float):
        raise ValueError(f"JSON has no {type(data).__name__}. Put {data} in quotes.")
    return change(data) if isinstance(data, str) else data
