"""What an HTTP error or response proves about whether a write happened."""

import socket
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Literal, Protocol, overload

from ledger import InDoubt, NotApplied, UndoConflict

Keys = Literal["stripe", "ietf"]

# Errors are matched by name, since httpx and httpx2 have the same ones and share no class.
_UNREACHED = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"}
_UNSENDABLE = {"UnsupportedProtocol", "InvalidURL"}


class Response(Protocol):
    @property
    def status_code(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...


@overload
def classify(outcome: BaseException, *, keys: Keys | None = None) -> NotApplied | InDoubt: ...
@overload
def classify(outcome: Response, *, keys: Keys | None = None) -> NotApplied | InDoubt | None: ...
def classify(
    outcome: BaseException | Response, *, keys: Keys | None = None
) -> NotApplied | InDoubt | None:
    """What a tool should raise for this error or response, or None for a success.

    It knows the errors of httpx and httpx2, and takes any other for a doubt. The client must not
    retry or follow redirects. `keys` is the style of idempotency key that was sent, if any. The
    message never holds the URL, a header or the body.
    """
    if not isinstance(outcome, BaseException):
        return _of_response(outcome, keys)
    kind = type(outcome)
    names = {e.__name__ for e in kind.__mro__ if e.__module__.split(".")[0] in ("httpx", "httpx2")}
    if "HTTPStatusError" in names and (found := _of_response(vars(outcome)["response"], keys)):
        return found
    if names & _UNREACHED and (problem := _certificate_problem(outcome)):
        return NotApplied(f"The request was not sent: the certificate was refused ({problem}).")
    if names & _UNREACHED or isinstance(outcome, ConnectionRefusedError | socket.gaierror):
        return NotApplied(f"The request was not sent ({kind.__name__}).", retry=True)
    if names & _UNSENDABLE:
        return NotApplied(f"The request cannot be sent ({kind.__name__}).")
    return InDoubt(f"The request may have arrived, but no answer did ({kind.__name__}).")


def _certificate_problem(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return getattr(error, "verify_message", None)


def _of_response(response: Response, keys: Keys | None) -> NotApplied | InDoubt | None:
    status, headers = response.status_code, response.headers
    said, after = f"The server answered {status}.", _retry_after(headers.get("retry-after", ""))
    if after:
        said += f" It asks for a pause of {after:.0f} seconds."
    if getattr(response, "history", None):  # The status is not that of the write itself.
        return InDoubt(f"{said} That was after a redirect, which a write must not follow.")
    if status == 202:
        return InDoubt(
            f"{said} It has accepted the request, which may yet fail.", after=after, accepted=True
        )
    if 200 <= status < 300:
        return None
    # With a key, 409 says that an earlier request under it is still running.
    if not 400 <= status < 500 or status in (408, 499) or (keys and status == 409):
        return InDoubt(said, after=after)
    if status == 412:
        return UndoConflict(f"{said} The resource has changed.")
    if keys == "stripe" and (status == 402 or headers.get("idempotent-replayed") == "true"):
        return NotApplied(said, final=True)  # Stripe gives this key the same answer for ever.
    advice = headers.get("stripe-should-retry")
    retry = advice == "true" or (status in (425, 429) and advice != "false")
    return NotApplied(said, retry=retry, after=after)


def _retry_after(value: str) -> float:
    if value.strip().isdecimal():
        return min(float(value), 1e9)
    try:
        return max(0, mktime_tz(date) - time.time()) if (date := parsedate_tz(value)) else 0
    except (ValueError, OverflowError):
        return 0
