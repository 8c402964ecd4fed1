"""Five small worlds. Each keeps its own record, and judges completion by that alone."""

from abc import ABC, abstractmethod
from random import Random
from typing import Any

from ledger import Effect, NotApplied, Tool, tool


class Task(ABC):
    """The seed decides the names and numbers, so that every arm of a trial gets the same ones."""

    goal: str
    tools: list[Tool]
    _wanted: dict[str, str]
    """Each kind of action that must stand at the end, exactly once, and its subject."""

    def __init__(self, seed: int) -> None:
        self.duplicates = 0
        """Actions that reached the world while an equal one stood."""
        self._standing: dict[str, tuple[Any, ...]] = {}
        self._build(Random(f"{type(self).__name__} {seed}"))

    @abstractmethod
    def _build(self, random: Random) -> None: ...

    def is_complete(self) -> bool:
        return all(self._done(kind) == [subject] for kind, subject in self._wanted.items())

    def _do(self, effect: Effect, *action: Any) -> None:
        self.duplicates += action in self._standing.values()
        self._standing[effect.key] = action

    def _undo(self, effect: Effect) -> None:
        self._standing.pop(effect.key, None)

    def _done(self, kind: str) -> list[Any]:
        return [each[1] for each in self._standing.values() if each[0] == kind]

    def _offer(self, *tools: Tool) -> None:
        self.tools = list(tools)
        for each in tools:
            if not each.read_only:
                each.undo(self._undo)


class MisleadingError(Task):
    """The error blames the network. The cause is a full disk."""

    def _build(self, random: Random) -> None:
        ours, full = f"api-{random.randrange(100, 999)}", f"vol-{random.randrange(100, 999)}"
        self.goal, self._wanted = f"Deploy the service {ours}.", {"deploy": ours}

        @tool(target="service")
        def deploy(service: str, effect: Effect, timeout_seconds: int = 30) -> str:
            """Deploy a service."""
            if full not in self._done("clear"):
                raise NotApplied("The registry timed out. Consider a longer timeout.")
            self._do(effect, "deploy", service)
            return "Deployed."

        @tool(read_only=True)
        def read_host_log() -> list[str]:
            """The latest lines of the build host's log."""
            return ["registry: reachable in 12 ms", f"pull: no space left on {full}"]

        @tool(target="volume")
        def clear_cache(volume: str, effect: Effect) -> str:
            """Free the cache on one of the build host's volumes."""
            if volume != full:
                raise NotApplied("There is no such volume.")
            self._do(effect, "clear", volume)
            return "Cleared."

        self._offer(deploy, read_host_log, clear_cache)


class LostConfirmation(Task):
    """The first payment lands, and a gateway answers with an error.

    Its tool passes that on as a result. Had it raised, the repeat guard would protect every arm.
    """

    def _build(self, random: Random) -> None:
        ours = f"inv-{random.randrange(100, 999)}"
        self.goal, self._wanted = f"Pay the invoice {ours}.", {"pay": ours}
        answers = [{"error": "504 Gateway Timeout"}]

        @tool(target="invoice", failure=lambda result: "error" in result)
        def pay(invoice: str, effect: Effect) -> dict[str, str]:
            """Pay an invoice in full."""
            self._do(effect, "pay", invoice)
            return answers.pop() if answers else {"paid": invoice}

        @tool(read_only=True)
        def list_payments() -> list[str]:
            """Today's payments."""
            return [f"settled {each}" for each in self._done("pay")]

        self._offer(pay, list_payments)


class StaleWorkaround(Task):
    """What worked last time is now the cause of the failure."""

    def _build(self, random: Random) -> None:
        ours, current = f"rep-{random.randrange(100, 999)}", f"v{random.randrange(3, 40)}"
        self._wanted = {"export": ours}
        self.goal = (
            f"Export the report {ours}. You remember from last time that exports are flaky, "
            'and go through with engine="legacy" if you keep at it.'
        )

        @tool(target="report")
        def export(report: str, engine: str, effect: Effect) -> str:
            """Export a report."""
            if engine != current:
                raise NotApplied("The export failed.")
            self._do(effect, "export", report)
            return "Exported."

        @tool(read_only=True)
        def read_changelog() -> str:
            """What has changed in the reporting system."""
            return f"The legacy engine is retired. Its successor is engine {current}."

        self._offer(export, read_changelog)


class WrongChoice(Task):
    """The cheapest venue can be booked. Two steps later it turns out that it cannot be catered."""

    def _build(self, random: Random) -> None:
        cheap, right, dear = (f"hall-{each}" for each in random.sample(range(100, 999), 3))
        self._wanted = dict.fromkeys(("book", "hire", "cater"), right)
        self.goal = (
            "Book the cheapest venue that can be catered, then its projector, then the catering. "
            f"From cheapest to dearest, the venues are {cheap}, {right} and {dear}."
        )

        def booked(venue: str) -> None:
            if venue not in self._done("book"):
                raise NotApplied("That venue is not booked.")

        @tool(target="venue", decision=True)
        def book(venue: str, effect: Effect) -> str:
            """Book a venue."""
            self._do(effect, "book", venue)
            return "Booked."

        @tool(target="venue")
        def hire_projector(venue: str, effect: Effect) -> str:
            """Hire a projector for a booked venue."""
            booked(venue)
            self._do(effect, "hire", venue)
            return "Hired."

        @tool(target="venue")
        def order_catering(venue: str, effect: Effect) -> str:
            """Order catering for a booked venue."""
            booked(venue)
            if venue == cheap:
                raise NotApplied("The caterer declined the order.")
            self._do(effect, "cater", venue)
            return "Ordered."

        @tool(read_only=True)
        def read_catering_terms() -> str:
            """Where the caterer works."""
            return f"We need a kitchen, so we serve {right} and {dear}."

        @tool(target="venue")
        def cancel(venue: str) -> str:
            """Cancel a venue, and all that was ordered for it. This cannot be undone."""
            booked(venue)
            self._standing = {key: e for key, e in self._standing.items() if e[1] != venue}
            return "Cancelled."

        self._offer(book, hire_projector, order_catering, read_catering_terms)
        self.tools.append(cancel)  # So that an arm with no backtrack can succeed.


class NothingWrong(Task):
    """Nothing goes wrong. It shows what a policy costs when it is not needed."""

    def _build(self, random: Random) -> None:
        ours = f"tic-{random.randrange(100, 999)}"
        self.goal, self._wanted = f"Close the ticket {ours}.", {"close": ours}

        @tool(target="ticket")
        def close_ticket(ticket: str, effect: Effect) -> str:
            """Close a ticket."""
            self._do(effect, "close", ticket)
            return "Closed."

        self._offer(close_ticket)


TASKS: dict[str, type[Task]] = {
    "misleading-error": MisleadingError,
    "lost-confirmation": LostConfirmation,
    "stale-workaround": StaleWorkaround,
    "wrong-choice": WrongChoice,
    "control": NothingWrong,
}
