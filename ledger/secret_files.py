"""Files such as `.env`. The log keeps their contents for an undo, and nothing shows them."""

import re
from fnmatch import fnmatchcase
from typing import Any

HIDDEN = "[not shown, since the file may hold secrets]"

_SECRET = re.compile(
    r"(\.env(rc|[._-].+)?|(?!process\.)[\w-]+\.env|\.dev\.vars|\.(netrc|npmrc|pypirc|pgpass|git-credentials)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.+\.(pem|key|p12|pfx|tfvars|tfstate)"
    r"|(secrets?|credentials)\.(json|ya?ml|toml|ini|txt))",
    re.IGNORECASE,
)
_DOT_FILES = (".env", ".env.local", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass")
_SAMPLE = re.compile(r"[._-](example|sample|template|dist)$", re.IGNORECASE)
_ASSIGNED = re.compile(r"""(\b[A-Za-z]\w*=)("[^"$`;&|<>]*"|'[^'$`;&|<>]*'|[^\s'"$`;&|<>]+)""")
"""It takes in nothing that a shell would run, since a person may have to approve the command."""
_FOUND = re.compile(r"^([^\s:]+?)(:|-\d+-|-(?=\w+=)).*", re.MULTILINE)
_HUNKS = re.compile(
    r"^(\*\*\* [\w ]+: (.+?)\s*?\n)(?:(?!\*\*\* [\w ]+: |\*\*\* End Patch).*\n?)+", re.MULTILINE
)
NAMING = ("path", "file_path", "filename", "command")
"""The arguments by which tools name the file that they read or write."""


def is_secret_file(path: str) -> bool:
    name = path.rpartition("/")[2].rstrip("~*")
    return len(name) < 256 and bool(_SECRET.fullmatch(name)) and not _SAMPLE.search(name)


def names_one(args: Any) -> bool:
    """Whether a call is about such a file, so that its other arguments and result may quote it."""
    given = (args.get(name) for name in NAMING) if isinstance(args, dict) else ()
    return any(_named_in(each) for each in given if isinstance(each, str))


def shown_args(args: Any) -> Any:
    if not names_one(args):
        return args
    return {name: _shown_argument(name, value) for name, value in args.items()}


def shown_result(args: Any, result: Any) -> Any:
    if result is not None and names_one(args):
        return HIDDEN
    if isinstance(result, dict) and isinstance(output := result.get("output"), str):  # Of a grep.
        shown = _FOUND.sub(lambda e: f"{e[1]}:{HIDDEN}" if is_secret_file(e[1]) else e[0], output)
        return result | {"output": shown}
    return result


def _named_in(text: str) -> bool:
    words = re.split(r"""[\s<>|;&'"()=]+""", text)
    return any(is_secret_file(each) or _is_glob_for_one(each) for each in words)


def _is_glob_for_one(word: str) -> bool:
    """Such as `.e*`. One with no letter after its dot is more often a regular expression."""
    name = word.rpartition("/")[2]
    is_glob = re.fullmatch(r"\.[a-z]+[*?][\w.*?]{0,20}", name)
    return bool(is_glob) and any(fnmatchcase(each, name) for each in _DOT_FILES)


def _shown_argument(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("*** Begin Patch"):
        return _HUNKS.sub(lambda e: f"{e[1]}{HIDDEN}\n" if is_secret_file(e[2]) else e[0], value)
    if name == "command" and isinstance(value, str):  # As in `echo TOKEN=abc >> .env`.
        return _ASSIGNED.sub(r"\1…", value)
    return value if name in NAMING or not isinstance(value, str | list | dict) else HIDDEN
