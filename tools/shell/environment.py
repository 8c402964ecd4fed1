"""The variables that a command gets, unless its workspace was given a whole environment."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from ledger.tools.secrets import is_secret, secrets_of_url

_ALSO = re.compile(r"(_DSN|SSHPASS|WEBHOOK(_URL)?)$")
_SWITCH = re.compile(r"(?i)|0|1|true|false|yes|no|on|off")
_NAMES_A_PATH = re.compile(r"\w*(SOCK|FILE|PATH|DIR|HOME|ASKPASS|CREDENTIALS)")
_LOOKS_LIKE_ONE = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|^(sk-|[sr]k_live_|gh[pousr]_|xox[bp]-)\S{16}"
)


def without_secrets(passed: Collection[str]) -> dict[str, str]:
    """This process's variables, without those that look like secrets and fit nothing `passed`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, each) for each in passed) or not _is_secret(name, value)
    }
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in os.environ.keys() - kept.keys()):
        kept.pop("GIT_CONFIG_COUNT", None)  # Git would refuse to start with one missing.
    return kept


def _is_secret(name: str, value: str) -> bool:
    if _LOOKS_LIKE_ONE.search(value) or re.search(r"(?i)(password|pwd)=|authorization:", value):
        return True
    if any(any(secrets_of_url(each)) for each in value.split() if "://" in each):
        return True
    if _SWITCH.fullmatch(value) or (value.startswith("/") and _NAMES_A_PATH.fullmatch(name)):
        return False
    return not name.startswith("GIT_CONFIG_KEY_") and (is_secret(name) or bool(_ALSO.search(name)))
