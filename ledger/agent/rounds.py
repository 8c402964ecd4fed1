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


class Rounds:
    def __init__(self) -> None:
        self.all: list[Round] = []
        self.open: Round | None = None
        self.deciding: Round | None = None
        """The round that won this branch, or that lost with this budget."""
        self.best_of = 1
        """The size of the last round, until the model replies alone or another task begins."""

    @property
    def is_won(self) -> bool:
        return bool(self.deciding and self.deciding.winner)

    def begin(self, attempts: int) -> None:
        self.open, self.best_of = Round(len(self.all) + 1, attempts), attempts
        self.all.append(self.open)

    def end(self, event: RoundEnded, offset: int) -> None:
        self.open, self.deciding = None, self.all[-1]
        self.deciding.ended, self.deciding.ended_at = event, offset

    def renew(self) -> None:
        """With a new budget, a round that was lost can be tried again."""
        if not self.is_won:
            self.deciding = None

    def begin_task(self) -> None:
        self.deciding, self.best_of = None, 1

    def rewind(self, view: RunView, path: set[int], task_at: int) -> None:
        won = (each for each in self.all if each.winner and each.ended_at > task_at)
        won = (each for each in won if view.event(each.ended_at).parent in path)
        self.open, self.deciding = None, next(won, None)
