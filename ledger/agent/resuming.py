"""What `ledger run` must know of a run before it starts an agent on it. This is not public."""

from ledger import Ledger, Run
from ledger.agent import setting_up
from ledger.agent.events import Configured, RoundBegan
from ledger.agent.memory import Memory
from ledger.agent.policy import Policy


def logged_policy(ledger: Ledger, name: str) -> Policy:
    logged = ledger.iter_events(name, kinds=[str(Configured.__kind__)])
    setups = [each for each in logged if each.content]
    return Configured.from_event(setups[-1]).policy if setups else Policy.preset("default")


def has_had_attempts(ledger: Ledger, name: str) -> bool:
    return any(ledger.iter_events(name, kinds=[str(RoundBegan.__kind__)]))


def is_other_task(run: Run, task: str) -> bool:
    """Whether it is one for `Agent.send`, which `Agent.run` would refuse."""
    return setting_up.is_other_task(Memory(run.view), run, task)
