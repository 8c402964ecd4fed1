"""An MCP server's name as a destination.

The name is logged, so it spells out only what is known to be no secret. A known secret plays no
part in it, and so may be rotated. Everything else counts only through a short digest.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ledger.adapters.upstream.command import ServerCommand

_PLACE_NAME = re.compile(
    r"\b(url|uri|dsn|host|port|endpoint|database|db|schema|bucket|region|profile|project|tenant)\b"
    r"|\b(file path|connection string|env|stage)$|^(pg(host|port|database|service)|kubeconfig)$",
    re.IGNORECASE,
)
_DATABASE_NAME = re.compile(
    r"(\w+_)?(DATABASE|DB|POSTGRES(QL)?|MYSQL|MSSQL|MONGO(DB)?|REDIS|NEO4J|CLICKHOUSE|SUPABASE)"
    r"_(UR[LI]|DSN|HOST|PORT|NAME|DB|DATABASE|PATH|CONNECTION_STRING)"
    r"|PG(HOST|PORT|DATABASE|SERVICE)|KUBECONFIG|AWS_PROFILE"
)


def destination_of(command: ServerCommand) -> str:
    tail = f" #{_digest(json.dumps(command.uncertain))}" if command.uncertain else ""
    shown = " ".join(command.public)
    if len(shown) > 1000:
        shown = f"{shown[:1000]}~{hashlib.sha256(os.fsencode(shown)).hexdigest()[:8]}"
    return f"mcp:{shown}{tail}"


def server_at(parameters: Any) -> str | None:
    """The destination for a client's parameters: a `url`, or a `command` with its `args`."""
    given = parameters if isinstance(parameters, Mapping) else getattr(parameters, "__dict__", {})
    if url := given.get("url"):
        return destination_of(ServerCommand([str(url)]))
    if not (command := given.get("command")):
        return None
    words = [os.fspath(each) for each in (command, *(given.get("args") or ()))]
    env, cwd = given.get("env") or {}, given.get("cwd")
    return destination_of(ServerCommand(words, env, located_by=_places_among(env), cwd=cwd))


def _places_among(env: Mapping[str, str]) -> list[str]:
    """The variables given to a server that look as if they say where it acts."""
    is_inherited = os.environ.keys() <= env.keys()  # Those differ from one start to the next.
    own = (name for name in env if not (is_inherited and os.environ.get(name) == env[name]))
    return [name for name in own if _PLACE_NAME.search(name.replace("_", " "))]


def databases_among(env: Mapping[str, str]) -> list[str]:
    """The variables that name a database, in an environment that was inherited whole.

    Other ports and addresses in it may be the host's own, which change at each start.
    """
    return [name for name in env if _DATABASE_NAME.fullmatch(name)]


@lru_cache(1024)
def _digest(text: str) -> str:
    """It is slow, and so short that it cannot confirm a guessed secret: one in 65,536 matches."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"ledger destination", 100_000, 2).hex()
