"""What starts or reaches an MCP server, sorted by whether each word may be shown."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl

from ledger.tools.addresses import address_of
from ledger.tools.secrets import is_secret, secrets_of_url

_PACKAGE = re.compile(
    r"(@[a-z0-9-]+/[a-z0-9.-]+|(?:[a-z]+[-_/])*(?:mcp|server)(?:[-_/][a-z]+)*)"
    r"(?:(?:@|==)[\w.^~-]+)?"
)
_FILE = re.compile(r"\.\.?(/.*)?|~/.*|[\w./-]+\.(db|sqlite3?|jsonl?|txt|csv|toml|ya?ml|py|[cm]?js)")


class ServerCommand:
    """A server's command line or URL, and its environment.

    Attributes:
        public: What is known to be no secret: the program, packages, paths and addresses.
        secrets: What is given under a name such as `--token`. No error may repeat these.
        uncertain: All the rest, each of which may be a setting or a secret.
    """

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
        self.public: list[str] = []
        self.uncertain: list[str] = []
        self.secrets: set[str] = set()
        program, *arguments = command
        if "://" in program:
            self._add_url(program)
        else:
            self.public.append(re.sub(r"^python[0-9.]*$", "python", Path(program).name))
        self._add_words(arguments)
        env = env or {}
        for name in sorted(env.keys() & set(located_by)):
            self._add(env[name], name)
        for name, value in env.items():
            if is_secret(name) and not self._is_path(value):
                self._keep_secret(value)
            elif "://" in value:
                self.secrets |= {*secrets_of_url(value)}

    def _add_words(self, words: Sequence[str]) -> None:
        flag = ""
        for word in words:
            if flag == "-c" and " " in word:  # A shell's command.
                self._add_words(_split(word))
            elif named := re.fullmatch(r"(?s)([\w.-]+)(?:=(?!=)|: )(.*)", word):
                if is_secret(flag):
                    self._keep_secret(named[2])
                else:
                    self._add(named[2], named[1])
            elif word.startswith("-"):
                if is_secret(flag) and not word.startswith("--"):
                    self._keep_secret(word)
                elif word not in ("-y", "--yes"):
                    self.uncertain += [] if is_secret(word) else [word]
                    flag = word
                    continue
            else:
                self._add(word, flag)
            flag = ""

    def _add(self, value: str, name: str) -> None:
        # A flag such as --auth may take no value, and be followed by the folder to serve.
        if self._is_path(value) and (value[0] in "/.~" or not is_secret(name)):
            self.public.append(os.path.normpath(self._cwd / os.path.expanduser(value)))  # noqa: PTH111
        elif is_secret(name):
            self._keep_secret(value)
        elif "://" in value:
            self._add_url(value)
        elif package := _PACKAGE.fullmatch(value):
            self.public.append(package[1])  # Without the version, so an upgrade keeps the name.
        elif value and os.path.isdir(self._cwd / value):  # noqa: PTH112
            self.public.append(os.path.normpath(self._cwd / value))
        else:
            self.uncertain.append(f"{name}={value}")

    def _is_path(self, value: str) -> bool:
        """The file need not exist yet. Its top folder must, since base64 can start with a slash."""
        if top := re.match(r"/[^/]*", value):
            return os.path.isdir(top[0])  # noqa: PTH112
        return bool(_FILE.fullmatch(value))

    def _add_url(self, url: str) -> None:
        self.secrets |= {*secrets_of_url(url)}
        base, *rest = re.split(r"[?#;]", url, maxsplit=1)
        try:
            # An @ beyond the host may end a password that was not escaped.
            if re.search(r"://[^/@]*:[^@]*[/?#;].*@|://.*@.*[/?#;].*@", url) or " " in base:
                raise ValueError
            self.public.append(address_of(base))
        except ValueError:
            self.uncertain.append(url)
            return
        settings = parse_qsl("".join(rest).replace(";", "&"))
        self.uncertain += sorted(f"{k}={v}" for k, v in settings if not is_secret(k))

    def _keep_secret(self, value: str) -> None:
        self.secrets |= {value, value.rpartition(" ")[2]}


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
