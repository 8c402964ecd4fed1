"""Servers' addresses as the log may keep them: in one spelling, and with no secret."""

import re
from hashlib import sha256
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"

_USUAL_PORTS = {"http": 80, "https": 443}
_TOKEN = re.compile(r"(?=.*([0-9]|[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z])).{20,}")


def host_of(name: str) -> str:
    """The host as it stands in a URL. Each name for this machine gives the same."""
    name = name.lower().strip("[]").removesuffix(".")
    if name in ("localhost", "::1"):
        return LOOPBACK
    return f"[{name}]" if ":" in name else name


def address_of(url: str) -> str:
    """The URL without its user, password and query. Raises `ValueError` if it has a bad port.

    A webhook has its token in its path, so a segment that looks like a token is replaced by a short
    digest. That tells two webhooks apart, and the token cannot be recovered from it.
    """
    parts = urlsplit(url)
    port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
    segments = (
        f"~{sha256(each.encode(errors='replace')).hexdigest()[:8]}" if _TOKEN.match(each) else each
        for each in parts.path.rstrip("/").split("/")
    )
    return f"{parts.scheme}://{host_of(parts.hostname or '')}{port}{'/'.join(segments)}"
