"""Ready-made transactional tools: files, shell, SQL, HTTP and mail.

The names below are the public interface; the modules that they come from are not.
"""

from ledger.tools.http.api import Api
from ledger.tools.http.evidence import classify
from ledger.tools.http.request import Request
from ledger.tools.mail import Smtp
from ledger.tools.sql.database import Database
from ledger.tools.sql.functions import Receipts
from ledger.tools.workspace import Workspace

__all__ = ["Api", "Database", "Receipts", "Request", "Smtp", "Workspace", "classify"]
