"""One HTTP request. The `Api` chooses the host, and values are escaped so that none alters it."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from ledger import InvalidValue


class Request:
    """`Request("POST", "/orders/{}/refunds", order, json={"cents": cents})`

    Args:
        path: Below the `Api`'s base URL. Each `{}` takes the next of `segments`, escaped. Never
            put a model's text in the path itself.
        query: Parameters of the URL. One that is None is left out.
        json: The body, as JSON. Models, dates and decimals take their usual JSON form.
        form: The body, as a form. Write nested names out: `"metadata[order]"`.
        credentials: Headers that are secret, for an `Api` whose runs have different ones.
    """

    _never_a_result = (
        "It returned a Request, which nothing sent. Declare it with @api.tool, @api.undo(tool), "
        "@api.check(tool) or @api.check_undo(tool)."
    )

    def __init__(
        self,
        method: str,
        path: str,
        /,
        *segments: object,
        query: Mapping[str, Any] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        credentials: Mapping[str, str] | None = None,
    ) -> None:
        if not re.fullmatch("[A-Za-z]+", method):
            raise InvalidValue(f"{method!r} is not an HTTP method. Give one such as POST.")
        if json is not None and form is not None:
            raise InvalidValue("A request has one body. Give json= or form=.")
        self.method, self.path = method.upper(), _fill(path, segments)
        self.query, self.json, self.form = _flat(query), json, _flat(form)
        self._headers = Headers(headers, credentials)

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path}>"


def _fill(path: str, segments: tuple[object, ...]) -> str:
    first, *rest = path.split("{}")
    if not path.startswith("/") or re.search(r"[?#\\]", path) or len(rest) != len(segments):
        raise InvalidValue(
            f"The path {path!r} must start with /, have one {{}} for each value, and leave the "
            "query to query=."
        )
    texts = ["" if each is None else str(each) for each in segments]
    filled = first + "".join(quote(a, safe="") + b for a, b in zip(texts, rest, strict=True))
    # Escaping does not stop these, and some servers unescape a slash before they resolve dots.
    if "" in texts or {".", ".."} & set(re.split(r"[/\\;]", unquote(filled))):
        raise InvalidValue("A value in a path cannot be empty, or hold . or .. as a step.")
    return filled


def _flat(fields: Mapping[str, Any] | None) -> dict[str, Any]:
    for name, value in (fields or {}).items():
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(each, Mapping | list | tuple) for each in items):
            raise InvalidValue(f"The field {name!r} is nested. Write it out, as '{name}[key]'.")
    return {name: value for name, value in (fields or {}).items() if value is not None}


class Headers:
    """Headers that are safe to send, and the secrets in them."""

    def __init__(
        self, headers: Mapping[str, str] | None, credentials: Mapping[str, str] | None
    ) -> None:
        self.all: dict[str, str] = {}
        self.secrets: set[str] = set()
        for name, value in {**(headers or {}), **(credentials or {})}.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or name.lower() == "host":
                raise InvalidValue(f"{name!r} cannot be set as a header.")
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise InvalidValue(f"The header {name} must be one line of ASCII text.")
            self.all[name.lower()] = value.strip()
            if name in (credentials or ()) or name.lower() in ("authorization", "cookie"):
                self.secrets |= forms_of(value.strip())
            if name.lower() == "cookie":
                for cookie in value.split(";"):
                    self.secrets |= forms_of(cookie.partition("=")[2].strip('" '))


def forms_of(secret: str) -> set[str]:
    """The ways in which a server might echo the secret."""
    scheme, _, token = secret.rpartition(" ")
    forms = {secret, token, quote(token, safe="")}
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            forms.add(password or user)
    return forms
