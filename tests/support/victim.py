"""A job that kills its own process at one point, against a destination that outlives it.

python -m tests.support.victim STORE DESTINATION_FILE KIND [ACTION:SUBJECT:before|after]
"""

import os
import signal
import sqlite3
import sys
from contextlib import closing

from ledger import Ledger, NotApplied, tool


class Destination:
    """`kind` is "lookup", "keys" or "neither". Only with "keys" does it ignore a repeat."""

    def __init__(self, path, kind, kill_at=None):
        self.path, self.kind, self.kill_at = path, kind, kill_at
        self.sql("CREATE TABLE IF NOT EXISTS landed (what TEXT, key TEXT)")

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    def has(self, key):
        return bool(self.sql("SELECT 1 FROM landed WHERE key = ?", key))

    def saw(self):
        return [what for (what,) in self.sql("SELECT what FROM landed ORDER BY rowid")]

    def do(self, what, key):
        self.maybe_die(f"{what}:before")
        if not (self.kind == "keys" and self.has(key)):
            self.sql("INSERT INTO landed VALUES (?, ?)", what, key)
        self.maybe_die(f"{what}:after")

    def maybe_die(self, point):
        if point == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def find(self, key):
        if not self.has(key):
            raise NotApplied("not found")

    def tools(self):
        options = {"target": "order", "lag": 0, "idempotent": self.kind == "keys"}

        @tool(**options)
        def charge(order, effect):
            self.do(f"charge:{order}", effect.key)

        @tool(outbox=True, **options)
        def mail(order, effect):
            self.do(f"mail:{order}", effect.key)

        charge.undo(lambda order, effect: self.do(f"refund:{order}", effect.undo_key))
        if self.kind == "lookup":
            charge.check(lambda effect: self.find(effect.key))
            charge.check_undo(lambda effect: self.find(effect.undo_key))
            mail.check(lambda effect: self.find(effect.key))
        return [charge, mail]


def job(store, destination):
    """Take branch A, drop it, take branch B and commit. Returns whether it got to the end."""
    with Ledger(store, destination.tools()) as ledger, ledger.run("job") as run:

        def book(order):
            run.call("mail", {"order": order}, call_id=f"mail-{order}")
            return run.call("charge", {"order": order}, call_id=order).status == "applied"

        if not any(effect.abandoned for effect in run.effects):
            if not book("A"):
                return False
            run.backtrack("start", reason="wrong order")
        if any(effect.flagged for effect in run.effects) or not book("B"):
            return False
        run.commit()
        return not ledger.effects(unresolved=True)


if __name__ == "__main__":
    job(sys.argv[1], Destination(*sys.argv[2:]))
