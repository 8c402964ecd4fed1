"""An MCP server's name as a destination, and the secrets that it is started or reached with.

The name is logged, so it spells out only what is known to be no secret: the program, packages,
paths and addresses. What is given under a name such as `--token` plays no part in it, and may be
rotated. All else may be a setting or a secret, and counts only through a short digest.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ledger.tools.addresses import address_of

MIN_SECRET_CHARS = 6

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|authorization|bearer|cookie|signature"
    r"|(?<!project )(?<!space )(?<!partition )(?<!tenant )(?<!org )(?<!team )(?<!repo )key\b"
    r"|(\bauth|\bpass|\bpat|\bsig|\bheaders?|\w pwd)\b",
    re.IGNORECASE,
)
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
_PACKAGE = re.compile(
    r"(@[a-z0-9-]+/[a-z0-9.-]+|(?:[a-z]+[-_/])*(?:mcp|server)(?:[-_/][a-z]+)*)"
    r"(?:(?:@|==)[\w.^~-]+)?"
)
_FILE = re.compile(r"\.\.?(/.*)?|~/.*|[\w./-]+\.(db|sqlite3?|jsonl?|txt|csv|toml|ya?ml|py|[cm]?js)")


class Upstream:
    """Has `destination`, and `secrets`: the values that no error may repeat."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        located_by: Iterable[str] = (),
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        """`command` may be a URL alone. `located_by` names the variables that say where it acts."""
        self._cwd = Path(cwd or ".").absolute()
        self._shown: list[str] = []
        self._digested: list[str] = []
        self._secrets: set[str] = set()
        program, *arguments = command
        if "://" in program:
            self._add_url(program)
        else:
            self._shown.append(re.sub(r"^python[0-9.]*$", "python", Path(program).name))
        self._add_words(arguments)
        env = env or {}
        for name in sorted(env.keys() & set(located_by)):
            self._add(env[name], name)
        for name, value in env.items():
            if _is_secret(name) and not self._is_path(value):
                self._keep_secret(value)
            elif "://" in value:
                self._secrets |= {*_secrets_of_url(value)}

    @property
    def destination(self) -> str:
        tail = f" #{_digest(json.dumps(self._digested))}" if self._digested else ""
        shown = " ".join(self._shown)
        if len(shown) > 1000:
            shown = f"{shown[:1000]}~{hashlib.sha256(os.fsencode(shown)).hexdigest()[:8]}"
        return f"mcp:{shown}{tail}"

    def scrub(self, value: Any) -> Any:
        """JSON data without any secret that the server has echoed."""
        if isinstance(value, dict):
            return {key: self.scrub(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.scrub(each) for each in value]
        for secret in sorted(self._secrets, key=len, reverse=True):
            if isinstance(value, str) and len(secret) >= MIN_SECRET_CHARS:
                value = value.replace(secret, "[secret]")
        return value

    def _add_words(self, words: Sequence[str]) -> None:
        flag = ""
        for word in words:
            if flag == "-c" and " " in word:  # A shell's command.
                self._add_words(_split(word))
            elif named := re.fullmatch(r"(?s)([\w.-]+)(?:=(?!=)|: )(.*)", word):
                if _is_secret(flag):
                    self._keep_secret(named[2])
                else:
                    self._add(named[2], named[1])
            elif word.startswith("-"):
                if _is_secret(flag) and not word.startswith("--"):
                    self._keep_secret(word)
                elif word not in ("-y", "--yes"):
                    self._digested += [] if _is_secret(word) else [word]
                    flag = word
                    continue
            else:
                self._add(word, flag)
            flag = ""

    def _add(self, value: str, name: str) -> None:
        # A flag such as --auth may take no value, and be followed by the folder to serve.
        if self._is_path(value) and (value[0] in "/.~" or not _is_secret(name)):
            self._shown.append(os.path.normpath(self._cwd / os.path.expanduser(value)))  # noqa: PTH111
        elif _is_secret(name):
            self._keep_secret(value)
        elif "://" in value:
            self._add_url(value)
        elif package := _PACKAGE.fullmatch(value):
            self._shown.append(package[1])  # An upgrade is no move.
        elif value and os.path.isdir(self._cwd / value):  # noqa: PTH112
            self._shown.append(os.path.normpath(self._cwd / value))
        else:
            self._digested.append(f"{name}={value}")

    def _is_path(self, value: str) -> bool:
        """By its form, and not by being there yet. A secret in base64 can start with a slash."""
        if top := re.match(r"/[^/]*", value):
            return os.path.isdir(top[0])  # noqa: PTH112
        return bool(_FILE.fullmatch(value))

    def _add_url(self, url: str) -> None:
        self._secrets |= {*_secrets_of_url(url)}
        base, *rest = re.split(r"[?#;]", url, maxsplit=1)
        try:
            # An @ beyond the host may end a password that was not escaped.
            if re.search(r"://[^/@]*:[^@]*[/?#;].*@|://.*@.*[/?#;].*@", url) or " " in base:
                raise ValueError
            self._shown.append(address_of(base))
        except ValueError:
            self._digested.append(url)
            return
        settings = parse_qsl("".join(rest).replace(";", "&"))
        self._digested += sorted(f"{k}={v}" for k, v in settings if not _is_secret(k))

    def _keep_secret(self, value: str) -> None:
        self._secrets |= {value, value.rpartition(" ")[2]}


def places_among(env: Mapping[str, str]) -> list[str]:
    """The variables given to a server that look as if they say where it acts."""
    is_inherited = os.environ.keys() <= env.keys()  # Those differ from one start to the next.
    own = (name for name in env if not (is_inherited and os.environ.get(name) == env[name]))
    return [name for name in own if _PLACE_NAME.search(name.replace("_", " "))]


def databases_among(env: Mapping[str, str]) -> list[str]:
    """In a whole environment, where a host's own ports and addresses change at each start."""
    return [name for name in env if _DATABASE_NAME.fullmatch(name)]


def _is_secret(name: str) -> bool:
    return not name.startswith("--no-") and bool(_SECRET_NAME.search(re.sub("[_.-]", " ", name)))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _secrets_of_url(url: str) -> Iterator[str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.password:
            yield from (parts.password, unquote(parts.password))
        yield from (value for name, value in parse_qsl(parts.query) if _is_secret(name))


@lru_cache(1024)
def _digest(text: str) -> str:
    """Slow, and so short that one guess in 65,536 fits it, right or wrong."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"ledger destination", 100_000, 2).hex()
