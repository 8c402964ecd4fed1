"""Halves of UTF-16 characters, which a browser leaves when it cuts a text short."""

from typing import Any, Literal


def mended(data: Any, lone_halves: Literal["replace", "surrogatepass"]) -> Any:
    """JSON data in which each pair of halves is one character. Lone ones are replaced or kept."""
    if isinstance(data, str):
        is_plain = data.isascii()
        return (
            data
            if is_plain
            else data.encode("utf-16", "surrogatepass").decode("utf-16", lone_halves)
        )
    if isinstance(data, dict):
        return {mended(key, "replace"): mended(each, lone_halves) for key, each in data.items()}
    return [mended(each, lone_halves) for each in data] if isinstance(data, list) else data
