"""The demo's outside world, in one folder, and the tools that act on it."""

import mailbox
import os
import signal
import sqlite3
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path
from typing import Any

from ledger import Effect, NotApplied, UndoConflict, tool

RUN = "trip"
SCHEMA = """
CREATE TABLE bookings (reference TEXT, flight TEXT);
CREATE TABLE charges (reference TEXT, flight TEXT, cents INTEGER);
CREATE TABLE refunds (reference TEXT, charge TEXT);
"""


class World:
    """A shop's database, a folder of files, a mailbox, and a chat channel with no delete.

    The shop has no unique keys, so a repeated request would charge twice.
    """

    def __init__(self, folder: Path, *, die_after_charge: bool = False) -> None:
        self.folder, self.die_after_charge = folder, die_after_charge
        self.store = folder / "agent.db"
        self.files = folder / "files"
        self.channel = folder / "channel.txt"
        self.mail = mailbox.Maildir(folder / "mail")

    def create(self) -> None:
        self.files.mkdir()
        self.channel.touch()
        with closing(sqlite3.connect(self.folder / "shop.db")) as shop:
            shop.executescript(SCHEMA)

    def sql(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.folder / "shop.db", isolation_level=None)) as shop:
            return shop.execute(statement, values).fetchall()


@tool(read_only=True)
def count_seats(flight: str) -> int:
    """Count the seats left on a flight."""
    return {"LX12": 0, "LX34": 5}[flight]


@tool(target="path", lag=0)
def write_file(path: str, content: str, effect: Effect) -> None:
    """Write a new file."""
    with (effect.deps.files / path).open("x") as file:
        file.write(content)


@write_file.undo
def remove_file(path: str, content: str, effect: Effect) -> None:
    if (file := effect.deps.files / path).read_text() != content:
        raise UndoConflict(f"Someone has changed {path}.")
    file.unlink()


@tool(target="flight", lag=0)
def book(flight: str, effect: Effect) -> None:
    """Add a booking to the shop's database."""
    effect.deps.sql("INSERT INTO bookings VALUES (?, ?)", effect.key, flight)


@book.undo
def cancel(effect: Effect) -> None:
    effect.deps.sql("DELETE FROM bookings WHERE reference = ?", effect.key)


@tool(target="flight", once=True, lag=0)
def charge(flight: str, cents: int, effect: Effect) -> dict[str, int]:
    """Charge the customer's card."""
    effect.deps.sql("INSERT INTO charges VALUES (?, ?, ?)", effect.key, flight, cents)
    if effect.deps.die_after_charge:  # The worst moment: money has moved, and nobody knows.
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return {"cents": cents}


@charge.check
def find_charge(effect: Effect) -> dict[str, int]:
    if found := effect.deps.sql("SELECT cents FROM charges WHERE reference = ?", effect.key):
        return {"cents": found[0][0]}
    raise NotApplied("The shop has no such charge.")


@charge.undo
def refund(effect: Effect) -> None:
    effect.deps.sql("INSERT INTO refunds VALUES (?, ?)", effect.undo_key, effect.key)


@tool(outbox=True)
def send_mail(to: str, subject: str, effect: Effect) -> None:
    """Mail the customer."""
    message = EmailMessage()
    message["To"], message["Subject"], message["X-Reference"] = to, subject, effect.key
    effect.deps.mail.add(message)


@tool
def notify(text: str, effect: Effect) -> None:
    """Post to the team's channel. That cannot be taken back."""
    with effect.deps.channel.open("a") as channel:
        print(text, file=channel)


TOOLS = [count_seats, write_file, book, charge, send_mail, notify]
