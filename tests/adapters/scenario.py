"""The one scenario that every adapter must pass.

An agent writes a file, posts, stages a mail and charges. It is killed when the charge has landed
and is not yet logged. It resumes, stages another mail, backtracks and takes another branch.

An adapter joins in with a module in `drivers/`, which `test_scenario.py` finds and runs twice, as
`python -m tests.adapters.drivers.NAME FOLDER`. A driver:

- makes a `World(FOLDER)`, and keeps the run `RUN` in `world.store`, a SQLite file or a URL;
- starts on `PROMPT`, or resumes if `world.resumed`;
- has its fake model answer with `world.reply(seen)`;
- gives the agent `write_file(path, content)` in `world.workspace`, with an undo, and the world's
  `post`, `send_mail` and `charge` as the framework's own tools. `world.declarations()` says what
  those do. `post` is left undeclared.

A driver whose model must ask for the commit passes `model_commits=True`. One that cannot rewind
its conversation sets `REWINDS = False`. If the process to be killed is not the one that charges,
the driver writes its id to `world.victim`.
"""

import json
import os
import signal
from pathlib import Path
from typing import NamedTuple

from ledger import NotApplied
from ledger.adapters.bridge import declare

RUN = "trip"
PROMPT = "Book me a trip."
ANSWER = "You are going to Bergen."


class Move(NamedTuple):
    """A tool call. A driver whose framework allows it should use one id for all, as some
    providers do."""

    tool: str
    args: dict
    id: str = ""


SCRIPT = [
    Move("checkpoint", {"label": "choose"}),
    Move("write_file", {"path": "plan.txt", "content": "Athens"}),
    Move("post", {"text": "Looking at Athens"}),
    Move("send_mail", {"subject": "Athens is held"}),
    Move("charge", {"order": "athens", "cents": 500}),
    Move("send_mail", {"subject": "Athens is paid"}),
    Move("backtrack", {"to": "choose", "reason": "The hotel is full."}),
    Move("write_file", {"path": "ticket.txt", "content": "Bergen"}),
    Move("send_mail", {"subject": "Bergen is booked"}),
]


class World:
    """The model and the outside world. Both keep their records in files, and so outlive a kill."""

    def __init__(self, folder, *, model_commits=False):
        self.folder = Path(folder)
        url = self.folder / "store.url"
        self.store = url.read_text() if url.exists() else self.folder / "agent.db"
        self.workspace = self.folder / "workspace"
        self.victim = self.folder / "victim.pid"
        self.script = [*SCRIPT, Move("commit", {})] if model_commits else SCRIPT

    def read(self, record):
        path = self.folder / f"{record}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def _add(self, record, entry):
        with (self.folder / f"{record}.jsonl").open("a") as file:
            print(json.dumps(entry), file=file)

    @property
    def resumed(self):
        return bool(self.read("charges"))

    def reply(self, seen):
        """The model's next `Move`, or its answer as a string.

        `seen` has the text of each user message, notice and tool result in the request, in order.
        """
        turn = len(self.read("requests"))
        self._add("requests", list(seen))
        return self.script[turn]._replace(id=f"call_{turn}") if turn < len(self.script) else ANSWER

    # The agent's tools. None of them knows of the ledger, or ignores a repeat.

    def post(self, text: str) -> str:
        """Post to the team's channel."""
        self._add("posts", text)
        return "posted"

    def send_mail(self, subject: str) -> str:
        """Mail the customer."""
        self._add("mails", subject)
        return "sent"

    def charge(self, order: str, cents: int) -> str:
        """Charge an order."""
        is_first = not self.resumed
        self._add("charges", [order, cents])
        if is_first:
            if self.victim.exists():
                os.kill(int(self.victim.read_text()), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return f"receipt-{order}"

    # What the ledger is told about them.

    def find_charge(self, order: str) -> str:
        if order not in [each for each, _ in self.read("charges")]:
            raise NotApplied("no such charge")
        return f"receipt-{order}"

    def refund(self, order: str, cents: int) -> str:
        self._add("refunds", [order, cents])
        return "refunded"

    def declarations(self):
        return [
            declare("charge", target="order", lag=0, check=self.find_charge, undo=self.refund),
            declare("send_mail", outbox=True),
        ]
