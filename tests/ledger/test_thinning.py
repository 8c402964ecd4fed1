"""The few attempts that decisions look at say all that the whole list would."""

from collections import defaultdict
from random import Random

import pytest

from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.evolve import _weigh, evolve
from ledger.log.lifecycle import Evidence

REFUSED, FINAL = c.NothingHappened(retry=True), c.NothingHappened(retry=True, final=True)
VERDICTS = [
    *(REFUSED, FINAL, c.Doubted(), c.Doubted(accepted=True), c.Doubted(lingering=True)),
    *(c.NothingHappened(source="check"), c.Happened(), c.PartlyHappened()),
]


def log(record, content, attempt, at):
    offset = record.revision + 1 if record else 1
    header = {"offset": offset, "kind": content.kind, "at": at, "actor": "test", "effect": "e"}
    entry = dict.fromkeys(Entry._fields) | header | {"attempt": attempt, "status": "running"}
    return evolve(record, Entry(**entry), content)


def attempt(record, at, kind=c.Attempted, **terms):
    key = f"key {at}" if record.key_spent else record.key
    return log(record, kind(key=key, **terms), len(record.attempts) + 1, at)


def answers(record, attempts):
    """All that a decision may ask about each kind of attempt."""
    kinds = defaultdict(list)
    for each in attempts:
        is_spent = each.closed and each.evidence == Evidence.NOTHING
        state = (each.undoing, each.evidence, each.live, each.closed, each.accepted)
        terms = (None if is_spent else each.terms.key, each.terms.lag, each.terms.destination)
        kinds[state, terms].append((each.number, each.at, each.turn, each.doubted_at or each.at))
    return {
        kind: (len(alike) > 1, [(min(each), max(each)) for each in zip(*alike, strict=True)])
        for kind, alike in kinds.items()
    }


@pytest.mark.parametrize("seed", range(10))
def test_whatever_is_learnt_of_whichever_attempt_nothing_that_counts_is_left_out(seed):
    random, now = Random(seed), 1000
    record = log(None, c.Called(key="first"), None, now)
    usual = random.sample(VERDICTS[:6], 2)
    for _ in range(80):
        now += random.choice([5] * 9 + [-12])
        kind = random.choice([c.Attempted] * 9 + [c.UndoAttempted])
        record = attempt(record, now, kind, destination=random.choice("aaaaaaab"))
        reports = [(record.attempts[-1], random.choice(usual))]
        if random.random() < 0.2:
            reports.append(
                (random.choice(record.attempts[:-1] or record.attempts), random.choice(VERDICTS))
            )
        for judged, verdict in reports:
            judged = record.attempts[judged.number - 1]
            expected = tuple(_weigh(each, judged, verdict, now) for each in record.attempts)
            record = log(record, verdict, judged.number, now)
            assert record.attempts == expected
            assert answers(record, record.telling) == answers(record, record.attempts)


@pytest.mark.parametrize(
    "verdicts", [[REFUSED], [FINAL], [c.Doubted(), REFUSED], [c.Doubted(), VERDICTS[5]]]
)
def test_failing_in_the_same_ways_leaves_no_more_to_look_at(verdicts):
    record = log(None, c.Called(key="first"), None, 0)
    for number in range(1, 101):
        record = log(attempt(record, number), verdicts[number % len(verdicts)], number, number)
    assert len(record.attempts) == 100
    assert len(record.telling) <= 5
