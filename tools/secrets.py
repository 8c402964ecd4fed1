"""Recognising secrets by their names, and removing them from what a server says."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

MIN_SECRET_CHARS = 6

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|authorization|bearer|cookie|signature"
    r"|(?<!project )(?<!space )(?<!partition )(?<!tenant )(?<!org )(?<!team )(?<!repo )key\b"
    r"|(\bauth|\bpass|\bpat|\bsig|\bheaders?|\w pwd)\b",
    re.IGNORECASE,
)


def is_secret(name: str) -> bool:
    return not name.startswith("--no-") and bool(_SECRET_NAME.search(re.sub("[_.-]", " ", name)))


def secrets_of_url(url: str) -> Iterator[str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.password:
            yield from (parts.password, unquote(parts.password))
        yield from (value for name, value in parse_qsl(parts.query) if is_secret(name))


def scrub(value: Any, secrets: Collection[str]) -> Any:
    """JSON data with these secrets replaced, wherever the server has echoed them."""
    if isinstance(value, dict):
        return {scrub(key, secrets): scrub(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [scrub(each, secrets) for each in value]
    for secret in sorted(secrets, key=len, reverse=True):
        if isinstance(value, str) and len(secret) >= MIN_SECRET_CHARS:
            value = value.replace(secret, "[secret]")
    return value
