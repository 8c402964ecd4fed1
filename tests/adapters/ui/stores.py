"""Stores with something to look at. The first is also what docs/viewer.png shows."""

import subprocess
import sys
from contextlib import contextmanager

from ledger import Ledger, NotApplied, tool
from ledger.tools import Workspace
from tests.support import processes

ITINERARY = "# Lisbon, 14 to 18 May\n\nFlight: to be booked\nHotel: Casa do Rio\nBudget: 600 EUR\n"
HOSTILE = (
    "</pre></a></title>\"'><img src=x onerror=\"document.title='run'\"><script>alert(1)</script>"
    "{{ 7*7 }}\u202e"
)


@tool(target="flight")
def charge(flight: str, cents: int) -> dict:
    if cents > 50_000:
        raise NotApplied("The card was declined.")
    return {"charge": f"ch_{flight.lower()}", "cents": cents}


charge.undo(lambda: None)


@tool(read_only=True)
def seats(flight: str) -> int:
    return 0 if flight == "LX12" else 9


@tool
def post(text: str) -> None:
    """There is no undo."""


@tool(outbox=True)
def send_mail(to: str, subject: str) -> None: ...


@tool(target="order", approval=True)
def refund(order: str, cents: int) -> None: ...


@tool(target="iban")
def wire(iban: str, cents: int) -> None:
    raise TimeoutError("no reply from the bank")


TOOLS = [charge, seats, post, send_mail, refund, wire]


def say(run, role, content):
    return run.append({"role": role, "content": content})


def book(run, flight, cents, *, announce=False):
    run.set("flight", flight)
    booked = f"Flight: {flight}, Zurich 07:40\nFare: {cents / 100:.2f} EUR"
    run.call("edit_file", {"path": "itinerary.md", "old": "Flight: to be booked", "new": booked})
    run.call(charge, {"flight": flight, "cents": cents})
    if announce:
        run.call(post, {"text": f"Booking {flight} for customer 7."})
    run.call(send_mail, {"to": "customer@example.com", "subject": f"You are on {flight}"})
    run.call(seats, {"flight": flight})


def on_call(db, folder):
    """One flagged post, one refund that awaits approval, and one wire in doubt."""
    folder.mkdir()
    (folder / "itinerary.md").write_text(ITINERARY)
    with Ledger(db, [*TOOLS, *Workspace(folder).tools]) as ledger:
        with ledger.run("refund-1182", tags={"task": "refund", "customer": "12"}) as run:
            say(run, "user", "The parcel never came. I want my money back.")
            run.call(refund, {"order": "1182", "cents": 8450})
        with ledger.run("invoice-41", tags={"task": "payout", "customer": "3"}) as run:
            run.call(wire, {"iban": "CH00 0000 0000 0000 0000 0", "cents": 90_000})
        with ledger.run("trip-lisbon", tags={"task": "booking", "customer": "7"}) as run:
            say(run, "user", "Book me a flight to Lisbon on 14 May.")
            run.checkpoint("choose-flight")
            say(run, "assistant", "LX12 is the cheapest.")
            book(run, "LX12", 12_900, announce=True)
            run.note("LX12 has no seats left.")
            run.backtrack("choose-flight", reason="LX12 is sold out")
            run.context()
            say(run, "assistant", "Then LX34, at 159 EUR.")
            book(run, "LX34", 15_900)
            run.commit()
            say(run, "assistant", "You are on LX34. The confirmation is in your mail.")


def hostile(db, folder):
    """The text is in every place that holds any: names, tags, labels, files, errors, reasons."""
    loud = f"{HOSTILE}\x1b[2J\0"

    @tool
    def leak(fields: dict) -> None:
        raise TimeoutError(loud)

    folder.mkdir()
    with (
        Ledger(db, [leak, *Workspace(folder).tools]) as ledger,
        ledger.run(HOSTILE, tags={"task": HOSTILE, HOSTILE: "1"}) as run,
    ):
        run.append({"role": loud, "content": f"{loud}\ud800"})
        run.checkpoint(HOSTILE)
        run.set(HOSTILE, {loud: loud})
        run.call("write_file", {"path": HOSTILE.replace("/", ""), "content": f"{HOSTILE}\x1b\n"})
        run.call(leak, {"fields": {loud: loud}})
        run.note(loud)
        run.backtrack(HOSTILE, reason=loud)
        run.context()


_HANG = """
import sys, time
from ledger import Ledger, tool

@tool
def hang() -> None:
    print(flush=True)
    time.sleep(100)

Ledger(sys.argv[1]).run(sys.argv[2]).call(hang, {})
"""


@contextmanager
def hanging(db, run):
    """A process that is in the middle of a write."""
    with processes.Popen([sys.executable, "-c", _HANG, db, run], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def explored(db, folder):
    """The run "fix" has tried three alternatives, and adopted the second."""
    folder.mkdir()
    for name in ("a.py", "b.py"):
        (folder / name).write_text("old\n")

    def patch(name, path, score):
        def work(fork):
            fork.call("write_file", {"path": path, "content": f"by {name}\n"}).unwrap()
            fork.call("tell", {"text": name})
            return score

        return work

    def upgrade(fork):
        raise OSError("[red]<b>\x1b[2J")

    tell = tool(lambda text: None, name="tell", outbox=True)
    ways = {"parser": patch("parser", "a.py", 1), "caller": patch("caller", "b.py", 2)}
    with Ledger(db, [*Workspace(folder).tools, tell]) as ledger, ledger.run("fix") as run:
        run.explore("bug", ways | {"upgrade": upgrade}, score=lambda fork, value: value)
