"""What the current task may spend, what it has spent, and which cap has run out."""

from ledger.agent.events import AgentEvent, Step
from ledger.agent.policy import Budget, Spent
from ledger.agent.progress import refills


class Spending:
    """A backtrack gives nothing back."""

    def __init__(self) -> None:
        self.spent = Spent()
        self.inherited_tries: dict[str, int] = {}
        """In a helper, those that its parent had used."""
        self.renew(Budget())

    def begin_task(self) -> None:
        self.spent = Spent()
        self.renew(self.budget)

    def renew(self, budget: Budget) -> None:
        """Under another budget, no cap is known to have run out."""
        self.budget = budget
        self.exceeded_cap: str | None = None
        """A cap that the model has asked to go past."""
        self.must_answer: str | None = None
        """The cap that the model was told has run out. Its next reply is taken for its answer."""
        self.exhausted_step: Step | None = None

    @property
    def left(self) -> Budget:
        return self.budget._less(self.spent)

    @property
    def ran_out(self) -> str | None:
        left = self.left
        return next((e for e in ("turns", "tokens", "seconds") if getattr(left, e) == 0), None)

    def tries(self, key: str) -> int:
        return self.spent.tries.get(key, 0) + self.inherited_tries.get(key, 0)

    def charge(self, event: AgentEvent) -> None:
        if isinstance(event, Step) and event.trace.progress:
            self._refill(event)
        self.spent += event.cost

    def check_caps(self, step: Step, refused_turns: int) -> None:
        is_stalled = refused_turns == self.budget.refused_turns
        stalled = "turns for repeating refused calls" if is_stalled else None
        self.exceeded_cap = self.exceeded_cap or step.trace.ran_out or stalled
        if step.trace.ends == "exhausted":
            self.exhausted_step = step

    def _refill(self, step: Step) -> None:
        def rest(tries: dict[str, int]) -> dict[str, int]:
            return {key: count for key, count in tries.items() if not refills(step, key)}

        self.spent = self.spent.model_copy(update={"tries": rest(self.spent.tries)})
        self.inherited_tries = rest(self.inherited_tries)
