"""`Api`: one HTTP service, and tools declared from requests to it."""

import json
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, overload

import httpx
from pydantic_core import to_jsonable_python

from ledger import Effect, InDoubt, InvalidTool, NotApplied, Status, Tool, UndoConflict, tool
from ledger.log.lifecycle import WRITTEN_OFF
from ledger.tools.addresses import address_of
from ledger.tools.http.evidence import Keys, classify
from ledger.tools.http.request import Headers, Request, forms_of
from ledger.tools.kit import check_positive, failure_is_doubt, wrap_function
from ledger.tools.secrets import scrub

F = TypeVar("F", bound=Callable[..., Request])

MAX_BODY_BYTES = 8 * 2**20
MAX_ERROR_CHARS = 1000

_TOO_LARGE = f"[The body is over {MAX_BODY_BYTES >> 20} MiB, and was not kept.]"


class _Received(NamedTuple):
    status: int
    body: Any
    problem: NotApplied | InDoubt | None

    def unwrap(self) -> Any:
        if self.problem:
            raise self.problem
        return self.body


class _MaskedUrl(httpx.URL):
    """A URL that prints as `shown`. httpx logs each one, and a query can hold a credential."""

    shown = ""

    def __str__(self) -> str:
        return self.shown

    __repr__ = __str__


class Api:
    """Makes tools from functions that return a `Request`. The result is the response's body.

        shop = Api("https://shop.example/v1", keys="stripe")

        @shop.tool(target="order", once=True)
        def charge(order: str, cents: int) -> Request:
            return Request("POST", "/charges", json={"order": order, "cents": cents})

        @shop.undo(charge)
        def refund(effect: Effect) -> Request:
            return Request("POST", "/charges/{}/refunds", effect.result["id"])

    Args:
        base_url: No request goes anywhere else, and no redirect is followed.
        credentials: Headers that are secret, as `Authorization` is wherever it is given. If the
            server echoes one, it is taken out before the response is logged.
        query_credentials: The same, for a server that takes its secret as a parameter of the URL.
        keys: The server honours `Idempotency-Key`, in this style. A doubt is then sent again.
        key_lifetime: How long it remembers a key. Stripe's is 24 hours; others must say.
        done_on_202: Vouches that the server's 202 means "done". Without that, it leaves a doubt.
        timeout: Seconds to wait for a connection, for an answer, and for the rest of its body.
        ssl_context: For a private certificate authority, or a client certificate.
        destination: The service's name in the log, by default its base URL. Give the old one after
            a move. Where accounts share a URL, give each its own: a string, or a function of deps.
    """

    def __init__(
        self,
        base_url: str,
        *,
        headers: Mapping[str, str] | None = None,
        credentials: Mapping[str, str] | None = None,
        query_credentials: Mapping[str, str] | None = None,
        keys: Keys | None = None,
        key_lifetime: timedelta | None = None,
        done_on_202: bool = False,
        timeout: float = 30,
        ssl_context: ssl.SSLContext | None = None,
        destination: str | Callable[[Any], str | Awaitable[str]] | None = None,
    ) -> None:
        self._base = _check_base(base_url)
        self._address = address_of(self._base)
        if keys not in (None, "stripe", "ietf"):
            raise InvalidTool(f'keys= must be "stripe", "ietf" or None, not {keys!r}.')
        if keys == "stripe" and key_lifetime is None:
            key_lifetime = timedelta(hours=24)
        if bool(keys) != isinstance(key_lifetime, timedelta):
            raise InvalidTool(
                "keys= goes with key_lifetime=, a timedelta. The server's documentation says how "
                "long it remembers a key."
            )
        check_positive(timeout=timeout)
        self._headers = Headers(headers, credentials)
        self._query = dict(query_credentials or {})
        for name, secret in self._query.items():
            if not isinstance(secret, str):
                raise InvalidTool(f"The credential {name} must be text.")
            self._headers.secrets |= forms_of(secret)
        named = self._address + _mode_of([*self._headers.all.values(), *self._headers.secrets])
        self.destination = named if destination is None else destination
        self._tools: list[Tool] = []
        self._keys, self._key_lifetime, self._done_on_202 = keys, key_lifetime, done_on_202
        self._timeout, self._given_context = timeout, ssl_context

    @overload
    def tool(self, function: Callable[..., Request], /, **options: Any) -> Tool: ...
    @overload
    def tool(self, /, **options: Any) -> Callable[[Callable[..., Request]], Tool]: ...
    def tool(self, function: Callable[..., Request] | None = None, /, **options: Any) -> Any:
        """Like `@tool`, with the same options. The function only builds the request."""

        def declare(function: Callable[..., Request]) -> Tool:
            body = self._read if options.get("read_only") else self._write
            usual: dict[str, Any] = {
                "idempotent": self._key_lifetime or False,
                "destination": self.destination,
                "not_applied": (),
            }
            self._tools.append(made := tool(wrap_function(function, body), **usual | options))
            return made

        return declare if function is None else declare(function)

    def undo(self, of: Tool) -> Callable[[F], F]:
        """Like `@tool.undo`. With an `If-Match` header, a 412 makes it stop and flag."""
        needed = timedelta.max if of.idempotent is True else of.idempotent
        if needed and of not in self._tools and (self._key_lifetime or timedelta()) < needed:
            raise InvalidTool(
                f"A doubtful undo of {of.name} would be sent again, but this Api does not honour "
                "keys for as long. Give it keys=, or lower the tool's idempotent=."
            )
        return _hook(of.undo, partial(self._write, undoing=True))

    def check(self, of: Tool) -> Callable[[F], F]:
        """Like `@tool.check`. A 2xx says that it happened, and a 404 that it did not.

        A 202 or a 410 says neither, and nor does a 404 once the server has accepted the request.
        """
        return _hook(of.check, partial(self._find, gone=False))

    def check_undo(self, of: Tool, *, gone: bool = False) -> Callable[[F], F]:
        """The same for the undo. With `gone`, it happened if what is asked for is *not* there."""
        return _hook(of.check_undo, partial(self._find, gone=gone))

    def look_up(self, request: Request) -> Any:
        """The body of the response, for a check of your own. Any failure leaves the doubt."""
        with failure_is_doubt():
            if (body := self._send(lambda: request, None).unwrap()) == _TOO_LARGE:
                raise InDoubt(_TOO_LARGE)
        return body

    def _find(self, build: Callable[[], Request], effect: Effect, *, gone: bool) -> Any:
        with failure_is_doubt():
            answer = self._send(build, None)
            is_missing = answer.status in (404, 410)
            body = None if is_missing else answer.unwrap()
        if is_missing == gone:
            return body
        said = f"The look-up was answered {answer.status}."
        if answer.status == 410:
            said += " What it asks for was there once, and is gone."
            is_unproven = effect.status.is_doubtful or effect.status in WRITTEN_OFF
            raise InDoubt(said) if is_unproven else UndoConflict(said)
        raise NotApplied(said)

    def _read(self, build: Callable[[], Request], effect: Effect) -> Any:
        try:
            return self._send(build, None).unwrap()
        except InDoubt as error:  # A read is always safe to repeat.
            raise NotApplied(str(error), retry=True, after=error.after) from None

    def _write(self, build: Callable[[], Request], effect: Effect, *, undoing: bool = False) -> Any:
        answer = self._send(build, effect.undo_key if undoing else effect.key)
        doubt = Status.UNDO_IN_DOUBT if undoing else Status.IN_DOUBT
        may_be_running = any(each.status == doubt for each in effect.history)
        if answer.status == 409 and isinstance(answer.problem, InDoubt) and not may_be_running:
            raise NotApplied(str(answer.problem), retry=True, after=answer.problem.after)
        return answer.unwrap()

    @cached_property
    def _context(self) -> ssl.SSLContext:
        return self._given_context or httpx.create_ssl_context()

    def _send(self, build: Callable[[], Request], key: str | None) -> _Received:
        secrets = self._headers.secrets
        try:
            if not isinstance(request := build(), Request):
                raise InvalidTool(f"It must return a Request, not {type(request).__name__}.")
            secrets = secrets | request._headers.secrets
            # Each request has a new client, since a stale connection would cause a doubt.
            client = httpx.Client(
                timeout=self._timeout, verify=self._context, follow_redirects=False
            )
            built = self._build(client, request, key)
        except NotApplied:
            raise
        except Exception as error:
            reason = f"The request could not be built. {type(error).__name__}: {error}"
            raise NotApplied(scrub(reason, secrets)) from None

        with client:
            try:
                response = client.send(built, stream=True)
            except Exception as error:
                raise classify(error) from None
            problem = classify(response, keys=self._keys if key else None)
            if response.status_code == 202 and key and self._done_on_202:
                problem = None
            try:
                body = scrub(self._body_of(response), secrets)
            except Exception as error:  # Without the body of a success, no undo could be made.
                raise problem or InDoubt(
                    f"The server answered {response.status_code}, but its body could not be read "
                    f"({type(error).__name__})."
                ) from None
        if problem and body:
            problem.args = (f"{problem} {json.dumps(body, ensure_ascii=False)[:MAX_ERROR_CHARS]}",)
        return _Received(response.status_code, body, problem)

    def _build(self, client: httpx.Client, request: Request, key: str | None) -> httpx.Request:
        headers = self._headers.all | request._headers.all
        if key and self._keys:
            headers["idempotency-key"] = f'"{key}"' if self._keys == "ietf" else key
        built = client.build_request(
            request.method,
            self._base + request.path,
            params=to_jsonable_python(request.query | self._query) or None,
            json=to_jsonable_python(request.json),
            data=to_jsonable_python(request.form) or None,
            headers=headers,
        )
        built.url = url = _MaskedUrl(built.url)
        url.shown = self._address + request.path
        return built

    def _body_of(self, response: httpx.Response) -> Any:
        data, deadline = bytearray(), time.monotonic() + self._timeout
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MAX_BODY_BYTES:
                return _TOO_LARGE
            if time.monotonic() > deadline:
                raise TimeoutError
        if "json" in response.headers.get("content-type", "").lower():
            with suppress(ValueError):  # The status is the evidence, whatever the body is.
                return json.loads(data)
        return data.decode(response.encoding or "utf-8", "replace")


def _mode_of(secrets: Collection[str]) -> str:
    """Stripe's test mode has the address of its live one, and only the key tells them apart."""
    return " (test mode)" if any(re.search(r"\b[rs]k_test_", each) for each in secrets) else ""


def _hook(
    attach: Callable[[Any], object], body: Callable[[Callable[[], Request], Effect], Any]
) -> Callable[[F], F]:
    def declare(function: F) -> F:
        attach(wrap_function(function, body))
        return function

    return declare


def _check_base(base_url: str) -> str:
    try:
        url = httpx.URL(base_url)
    except (httpx.InvalidURL, TypeError):
        url = httpx.URL()
    if (
        url.scheme not in ("http", "https")
        or not url.host
        or url.query
        or url.fragment
        or url.userinfo
        or not 0 <= (url.port or 0) <= 65535
    ):
        raise InvalidTool(
            "The base URL must be like https://api.example.com/v1, with no query. Give a user "
            "and password in credentials=."
        )
    return str(url).rstrip("/")
