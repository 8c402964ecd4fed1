"""Ready-made transactional tools: files, shell, SQL, HTTP and mail.

The names below are the public interface; the modules that they come from are not. Each is imported
when it is first used, so that a program with only a `Workspace` does not wait for httpx.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Api", "Database", "Receipts", "Request", "Smtp", "Workspace", "classify"]

if TYPE_CHECKING:
    from ledger.tools.http.api import Api
    from ledger.tools.http.evidence import classify
    from ledger.tools.http.request import Request
    from ledger.tools.mail import Smtp
    from ledger.tools.sql.database import Database
    from ledger.tools.sql.functions import Receipts
    from ledger.tools.workspace import Workspace
else:
    _MODULES = {
        "Api": "http.api",
        "classify": "http.evidence",
        "Request": "http.request",
        "Smtp": "mail",
        "Database": "sql.database",
        "Receipts": "sql.functions",
        "Workspace": "workspace",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]
