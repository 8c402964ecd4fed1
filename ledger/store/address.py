"""Reading the path or URL of a store, so that no password is taken for something else.

Errors name a store by its path, or by its user, host and database. A password that a slip has put
in one of those would be printed, sent to a name server or made into a file's name. So whatever
might be such a slip is refused here, and none of it is quoted.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from ledger.errors import StoreError

SECRET_PARAMETERS = (
    "password",
    "sslpassword",
    "oauth_client_secret",
    "scram_client_key",
    "scram_server_key",
)

_SECRET_SETTING = rf"(?i:(?:{'|'.join(SECRET_PARAMETERS)}|pwd)\s*=)"
_CONNECTION_STRING = re.compile(
    rf"""
    {_SECRET_SETTING}
    | ^\s*(host|hostaddr|dbname|service)\s*=  # libpq's keywords.
    | ^\s*\w+=\S*\s+\w+=
    | (?i:postgres(ql)?)(\+\w+)?:             # A URL that has lost a slash, as a Path makes it.
    | :(?!\\).*@                              # user:password@host
    """,
    re.VERBOSE | re.DOTALL,
)
_QUERY = re.compile(r"\?\w+=.*", re.DOTALL)
_EXAMPLE = "postgresql://user@host/database"


def check_path(path: str) -> str:
    if _CONNECTION_STRING.search(os.path.splitdrive(path)[1]):
        folder = os.path.dirname(path)  # noqa: PTH120 (A Path would drop the "./".)
        is_spelt_out = os.path.isabs(path) or path.startswith(("./", "../", "~"))  # noqa: PTH117
        if not (is_spelt_out and os.path.isdir(os.path.expanduser(folder))):  # noqa: PTH111, PTH112
            raise StoreError(
                "That looks like a database's address, but it is not a URL. Give it as a string "
                f"such as {_EXAMPLE}. If it is a file, give its whole path."
            )
    return path


def parse_url(where: str | sa.URL) -> sa.URL:
    url = None
    with suppress(ArgumentError, ValueError, TypeError):  # They quote it, so none is chained.
        url = sa.make_url(where)
    if url is None:
        raise StoreError(
            "That is neither a path nor a database URL. Give a SQLite file, or a URL such as "
            f"{_EXAMPLE}. In a password, write @ as %40."
        )
    if url.get_backend_name() == "sqlite":
        return url
    if re.search("[\0\ud800-\udfff]", "".join(_parts(url))):  # The driver's error would quote it.
        raise StoreError("That URL has a NUL, or a byte that is not UTF-8. Check its encoding.")
    if _has_stray_secret(url, where):
        raise StoreError(
            "It is not clear where the password in that URL begins or ends. Write it as "
            "postgresql://user:password@host/database?name=value&name=value, with any other @ as "
            "%40, ? as %3F and & as %26."
        )
    return url


def _parts(url: sa.URL) -> Iterator[str]:
    yield from map(str, url.translate_connect_args().values())
    for values in url.normalized_query.values():
        yield from values


def _has_stray_secret(url: sa.URL, given: str | sa.URL) -> bool:
    shown = [url.username or "", url.host or "", url.database or ""]
    for name, values in url.normalized_query.items():
        if name not in SECRET_PARAMETERS:
            shown += [name, *values]
    if any(re.search(_SECRET_SETTING, each) for each in shown):
        return True
    if isinstance(given, str):
        # The password is taken to run from the first colon to the next @, wherever that is.
        rest = given.partition("://")[2]
        password, _, place = rest.partition(":")[2].partition("@")
        if url.password is None:
            place = rest
        elif _QUERY.search(password):
            return True
        place = _QUERY.sub("", place)
    else:
        place = f"{url.host}/{url.database}"
    return bool(re.search("(?s):.*@" if url.password is None else ".@", f" {place}"))
