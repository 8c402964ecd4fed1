"""How hard one schedule is.

Each seed switches a random few of the faults off altogether, and makes others common. With all of
them always on, crashes would cut short most of the stories that the rarer faults need.
"""

from dataclasses import dataclass, fields

SEVERITIES = [0, 0, 0, 0.3, 0.3, 1, 1, 2.5]


@dataclass(frozen=True)
class Weather:
    """The chance of each fault at each point where it can strike."""

    crash: float = 0.05
    freeze: float = 0.05
    commit_refused: float = 0.04
    commit_reply_lost: float = 0.1
    request_lost: float = 0.25
    reply_lost: float = 0.25
    request_late: float = 0.2
    request_overdue: float = 0.1
    reply_late: float = 0.2
    refusal: float = 0.3
    partial: float = 0.1
    interrupt: float = 0.05
    check_fails: float = 0.5
    outside_edit: float = 0.3
    clock_jump: float = 0.1

    pace: float = 0.3
    """The mean seconds that a commit or a request takes."""

    @classmethod
    def draw(cls, random):
        rates = {each.name: each.default * random.choice(SEVERITIES) for each in fields(cls)}
        return cls(**rates | {"pace": random.choice([0.02, 0.3, 0.6])})
