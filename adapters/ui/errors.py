"""An error as a page, with its HTTP status."""

from flask import render_template
from werkzeug.exceptions import HTTPException

from ledger import (
    EffectMovedOn,
    LedgerError,
    NotAllowed,
    StoreError,
    UnknownCheckpoint,
    UnknownEffect,
    UnknownRun,
)

_CODES = {
    (UnknownRun, UnknownEffect, UnknownCheckpoint): 404,
    (EffectMovedOn, NotAllowed): 409,
    (StoreError,): 503,
    (LedgerError,): 400,
}


def code_of(error: LedgerError) -> int:
    return next(code for kinds, code in _CODES.items() if isinstance(error, kinds))


def explain(error: LedgerError | HTTPException) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        return render_template("error.html", problem=error.description), error.code or 500
    return render_template("error.html", problem=str(error)), code_of(error)
