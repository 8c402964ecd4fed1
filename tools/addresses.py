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

    A webhook has its token in its path. So a step that looks like one gives way to a digest,
    which tells two webhooks apart, and is too short to give back what is that long.
    """
    parts = urlsplit(url)
    port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
    steps = (
        f"~{sha256(each.encode(errors='replace')).hexdigest()[:8]}" if _TOKEN.match(each) else each
        for each in parts.path.rstrip("/").split("/")
    )
    return f"{parts.scheme}://{host_of(parts.hostname or '')}{port}{'/'.join(steps)}"
