"""A host's conversation as a run: each prompt is a checkpoint, and starts a turn."""

import re
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ledger import Ledger, Run, Transaction, TypedEvent
from ledger.adapters.hosts import notices
from ledger.adapters.hosts.hosts import Host

NO_PROMPT = "(The agent went on with no new prompt.)"
MAX_SAID_CHARS = 20_000


class Prompted(TypedEvent, kind="ledger.host.prompted", rewinds=False):
    """From here on, the model has heard of all that was undone. `request` is the hook's id."""

    request: str


class Asked(TypedEvent, kind="ledger.host.asked", rewinds=False):
    """The host has asked for permission to make the call with this id."""

    call: str


def label_of(number: int) -> str:
    return f"turn {number}"


def number_of(label: object) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"turn (\d{1,9})", str(label))) else None


class TurnNumbers:
    """They rise through all of a workspace's conversations, so that one number names a turn."""

    def __init__(self, ledger: Ledger) -> None:
        events = (
            e for run in ledger.runs() for e in ledger.iter_events(run.name, kinds=["checkpointed"])
        )
        self._last = max(
            (number_of((e.content or {}).get("label")) or 0 for e in events), default=0
        )

    def take(self) -> int:
        self._last += 1
        return self._last


@dataclass(eq=False)
class Conversation:
    """Its run is open only while a turn is under way, so that a person can undo in between."""

    host: Host
    run: Run
    numbers: TurnNumbers
    process: psutil.Process | None = None
    is_in_turn: bool = False
    _has_turn: bool = False

    @property
    def reports_every_end(self) -> bool:
        """Whether each call that it makes has a result, or else a process that can be seen."""
        with suppress(psutil.Error):
            return self.host.reports_failures or bool(
                self.process and "codex" in self.process.name()
            )
        return False

    def prompt(self, request: str, text: str | None) -> str:
        """Start a turn, unless the prompt is a machine's. Returns what the model must be told."""
        view, self.is_in_turn = self.run.view, True
        earlier = view.events(kinds=["ledger.host.prompted"])[-2:]
        is_repeat = bool(earlier and earlier[-1].content == {"request": request})
        heard = earlier[:-1] if is_repeat else earlier
        notice = notices.since(view, heard[-1].offset if heard else 0)

        def write(tx: Transaction) -> None:
            if text is not None:
                start_turn(tx, number, text)
            if notice:
                tx.append({"role": "user", "content": notice.text, "sources": notice.sources})
            tx.log(Prompted(request=request))

        if not is_repeat:
            number = self.numbers.take() if text is not None else 0
            self.run.transact(write)
            self._has_turn |= text is not None
        return notice.text if notice else ""

    def ensure_turn(self) -> None:
        """A call may come with no prompt before it, or after its turn has been undone."""
        if not self._has_turn:
            marks = self.run.view.events(kinds=["checkpointed", "backtracked"])
            if not marks or (marks[-1].kind, marks[-1].actor) != ("checkpointed", "agent"):
                number = self.numbers.take()
                self.run.transact(lambda tx: start_turn(tx, number, NO_PROMPT))
        self._has_turn = True

    def end_turn(self, answer: str | None) -> None:
        self.is_in_turn = False
        if answer:
            self.run.append({"role": "assistant", "content": answer[:MAX_SAID_CHARS]})


def start_turn(tx: Transaction, number: int, prompt: str, sources: object = ()) -> None:
    tx.checkpoint(label_of(number))
    copied = {"sources": sources} if sources else {}
    tx.append({"role": "user", "content": prompt[:MAX_SAID_CHARS], **copied})
