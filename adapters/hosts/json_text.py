"""Adding to a JSON file and taking away again, so that its layout and its comments stay."""

import json
from collections.abc import Sequence
from typing import Any

import tree_sitter_json
from tree_sitter import Language, Node, Parser

Path = Sequence[str | int]


class JsonText:
    """It raises `ValueError` unless the text is one JSON object, which may have comments."""

    def __init__(self, text: str) -> None:
        self._set(text.encode())

    def __str__(self) -> str:
        return self._data.decode()

    def _set(self, data: bytes) -> None:
        document = Parser(Language(tree_sitter_json.language())).parse(data).root_node
        if document.has_error:
            raise ValueError(f"line {_first_error(document).start_point.row + 1} is not valid JSON")
        if [each.type for each in _members(document)] != ["object"]:
            raise ValueError("it is not one JSON object")
        self._data, self._top = data, _members(document)[0]

    def value(self, path: Path = ()) -> Any:
        return _value(self._find(path))

    def add(self, path: Path, value: Any, key: str | None = None) -> None:
        """Put a value last in the array at the path, or under a key last in the object there."""
        holder, data = self._find(path), self._data
        members, end_of_line = _members(holder), b"\r\n" if b"\r\n" in data else b"\n"
        outer = self._indent(holder)
        is_apart = members and members[-1].start_point.row != holder.start_point.row
        indent = self._indent(members[-1]) if is_apart else outer + b"  "
        text = (f"{json.dumps(key)}: " if key else "") + json.dumps(value, indent=2)
        added = b"".join(end_of_line + indent + line for line in text.encode().split(b"\n"))
        if members:
            at, added = members[-1].end_byte, b"," + added
        else:
            at = holder.start_byte + 1
            added += b"" if data[at : holder.end_byte].count(b"\n") else end_of_line + outer
        self._set(data[:at] + added + data[at:])

    def remove(self, path: Path) -> None:
        """Take away what `add` put in: the member, the space before it, and one comma."""
        node = self._find(path)
        member = node.parent if node.parent and node.parent.type == "pair" else node
        assert member.parent is not None
        commas = [each.start_byte for each in member.parent.children if each.type == ","]
        comma = max((e for e in commas if e < member.start_byte), default=next(iter(commas), None))
        previous, data = member.prev_sibling, bytearray(self._data)
        start = previous.end_byte if previous and previous.type != "comment" else member.start_byte
        cuts = [(start, member.end_byte), *([(comma, comma + 1)] if comma else [])]
        for begin, end in sorted(cuts, reverse=True):
            del data[begin:end]
        self._set(bytes(data))

    def has_comments(self, path: Path) -> bool:
        return any(each.type == "comment" for each in self._find(path).children)

    def _find(self, path: Path) -> Node:
        node = self._top
        for step in path:
            members = _members(node)
            node = members[step] if isinstance(step, int) else dict(map(_pair, members))[step]
        return node

    def _indent(self, node: Node) -> bytes:
        line = self._data[self._data.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte]
        return line[: len(line) - len(line.lstrip())]


def _members(node: Node) -> list[Node]:
    return [each for each in node.named_children if each.type != "comment"]


def _pair(node: Node) -> tuple[str, Node]:
    key, value = _members(node)
    return _value(key), value


def _value(node: Node) -> Any:
    if node.type == "object":
        return {key: _value(each) for key, each in map(_pair, _members(node))}
    if node.type == "array":
        return list(map(_value, _members(node)))
    return json.loads(node.text or b"")


def _first_error(node: Node) -> Node:
    inner = next((each for each in node.children if each.has_error), None)
    return node if inner is None or node.is_error else _first_error(inner)
