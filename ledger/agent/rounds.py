"""A round of `best_of`: attempts at the run's task, side by side, each on its own fork."""

from dataclasses import dataclass, field

from ledger import RunView
from ledger.agent.events import RoundEnded
from ledger.agent.policy import Spent


@dataclass(frozen=True)
class Attempt:
    """How one attempt of `best_of` went.

    Attributes:
        run: The name of its fork.
        reason: Why it lost. None if it won, or still may.
    """

    name: str
    run: str
    won: bool
    reason: str | None
    spent: Spent


@dataclass
class Round:
    """What the parent's log says of a round. `children` are the runs that were started in it."""

    number: int
    size: int
    children: list[int] = field(default_factory=list)
    ended: RoundEnded | None = None
    ended_at: int = 0

    @property
    def name(self) -> str:
        return f"round-{self.number}"

    @property
    def winner(self) -> str | None:
        return self.ended.winner if self.ended else None

    @property
    def attempts(self) -> list[str]:
        return [f"attempt-{number}" for number in range(1, self.size + 1)]

    def fork_name(self, parent: RunView, attempt: str) -> str:
        """As `run.explore` names it."""
        return f"{parent.name}/{self.name}/{attempt}"

    def forks(self, parent: RunView) -> dict[str, RunView]:
        """Those that have been started, by the attempts' names, read from the store now."""
        views = {view.name: view for view in map(parent.descendant, self.children)}
        names = {each: self.fork_name(parent, each) for each in self.attempts}
        return {each: views[name] for each, name in names.items() if name in views}
