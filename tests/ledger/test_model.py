"""Random histories, against a model that copies everything and so is too simple to be wrong."""

import copy
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from ledger import Ledger
from tests.support.shop import Shop, order

pytestmark = pytest.mark.slow

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
LABELS = st.sampled_from("abc")


@dataclass
class Branch:
    messages: list = field(default_factory=list)
    values: dict = field(default_factory=dict)
    labels: dict = field(default_factory=lambda: {"start": 0})
    effects: list = field(default_factory=list)


class History(RuleBasedStateMachine):
    def __init__(self, where, name):
        super().__init__()
        self.where, self.name, self.shop = where, name, Shop()
        self.tools = [self.shop.tool(), self.shop.mail(), self.shop.tool("notify", undo=False)]
        self.open()
        self.branch, self.copies, self.labels = Branch(), {0: Branch()}, {}
        self.notes, self.effects, self.world = [], [], []  # An effect is [tool, status].

    def open(self):
        self.ledger = Ledger(self.where, self.tools)
        self.run = self.ledger.run(self.name)

    def teardown(self):
        self.ledger.close()

    def remember(self, offset):
        self.copies[offset] = copy.deepcopy(self.branch)

    @rule(message=VALUES)
    def append(self, message):
        self.branch.messages.append(message)
        self.remember(self.run.append(message))

    @rule(key=LABELS, value=VALUES)
    def set(self, key, value):
        self.branch.values[key] = value
        self.remember(self.run.set(key, value))

    @rule(label=LABELS)
    def checkpoint(self, label):
        offset = self.branch.labels[label] = self.labels[label] = self.run.checkpoint(label)
        self.remember(offset)

    @rule(text=st.text(max_size=3))
    def note(self, text):
        self.notes.append(text)
        self.run.note(text)

    @rule(tool=st.sampled_from(["charge", "mail", "notify"]))
    def call(self, tool):
        number = len(self.effects)
        outcome = self.run.call(tool, order(number))
        self.effects.append([tool, "staged" if tool == "mail" else "applied"])
        self.world += [] if tool == "mail" else [f"{tool} {number}"]
        self.branch.effects.append(number)
        self.remember(outcome.effect.offset)

    @rule()
    def commit(self):
        self.run.commit()
        for number, effect in enumerate(self.effects):
            if effect[1] == "staged":
                effect[1] = "applied"
                self.world.append(f"mail {number}")

    @rule(data=st.data())
    def backtrack(self, data):
        target = data.draw(st.sampled_from([*self.copies, *self.labels, "start"]))
        self.run.backtrack(target, reason="")
        offset = (self.labels | self.branch.labels).get(target, target)
        self.branch = copy.deepcopy(self.copies[offset])
        for number, effect in reversed(list(enumerate(self.effects))):
            if number not in self.branch.effects and effect == ["mail", "staged"]:
                effect[1] = "discarded"
            elif number not in self.branch.effects and effect == ["charge", "applied"]:
                effect[1] = "undone"
                self.world.append(f"uncharge {number}")
        notice = self.run.take_notice()
        for number in self.flagged():
            assert f'"order": "{number}", "cents": 100}}): applied' in notice

    @rule()
    def reopen(self):
        self.ledger.close()
        self.open()

    @rule(data=st.data())
    def look_back(self, data):
        offset = data.draw(st.sampled_from(list(self.copies)))
        state, expected = self.run.state_at(offset), self.copies[offset]
        assert (state.messages, state.values) == (expected.messages, expected.values)

    def flagged(self):
        standing = (n for n, (_, status) in enumerate(self.effects) if status == "applied")
        return [number for number in standing if number not in self.branch.effects]

    @invariant()
    def agrees_with_the_model(self):
        state, effects = self.run.state, self.run.effects
        assert (state.messages, state.values) == (self.branch.messages, self.branch.values)
        assert (self.run.notes, self.run.checkpoints) == (self.notes, self.branch.labels)
        assert [[effect.tool, effect.status] for effect in effects] == self.effects
        assert [n for n, effect in enumerate(effects) if effect.flagged] == self.flagged()
        assert self.ledger.effects(self.name) == effects
        assert self.shop.saw == self.world


def test_the_ledger_agrees_with_a_copying_model(where, thorough):
    names = (f"run-{number}" for number in itertools.count())
    limits = settings(
        max_examples=30 if thorough else 6,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(7)(lambda: History(where, next(names))), settings=limits)
    with Ledger(where, read_only=True) as ledger:
        assert ledger.verify().problems == []
