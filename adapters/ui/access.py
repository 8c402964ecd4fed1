"""Who may ask, and what a browser may do with the answer.

The token is the first part of every path. A cookie would be sent to every other server on this
machine too, since cookies ignore ports.
"""

import re
from collections.abc import Iterable
from secrets import compare_digest
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from werkzeug import Response

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # What is erased from the log must not live on in a cache.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # Under no-referrer, a form would send `Origin: null`.
    "X-Content-Type-Options": "nosniff",
}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
"""On any port, so that an SSH tunnel may use another."""


def guard(app: WSGIApplication, token: str) -> WSGIApplication:
    def guarded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if objection := _objection(environ, token):
            return Response(f"{objection}\n", 403, HEADERS)(environ, start_response)
        shift_path_info(environ)
        return app(environ, start_response)

    return guarded


def _objection(environ: WSGIEnvironment, token: str) -> str | None:
    host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
    if not _LOOPBACK.fullmatch(host):
        return "The viewer answers only as 127.0.0.1 or localhost. Open the address it printed."
    only_reads = environ["REQUEST_METHOD"] in ("GET", "HEAD")
    if origin != f"http://{host}" and not (only_reads and origin is None):
        return "That request did not come from the viewer's own pages, so it was refused."
    given = environ["PATH_INFO"].removeprefix("/").partition("/")[0]
    if not compare_digest(given.encode(), token.encode()):
        return (
            "This needs the token, which is new at each start. Open the address that `ledger ui` "
            "printed this time. For a bookmark, add to it what follows the old token. Anything "
            "that you had typed into a form will be there."
        )
    return None
