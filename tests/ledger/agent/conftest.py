import asyncio

import pytest

from ledger import Ledger, NotApplied, Settings, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy
from tests.support.script import check_transcript, news, sight
from tests.support.shop import Clock, Shop


class Rig:
    """A shop, a store and one run. Each `go` opens the run afresh, as a new process would."""

    def __init__(self, where, mode="sync"):
        self.mode, self.shop, self.clock = mode, Shop(is_async=mode == "async"), Clock()
        self.views, self.looks, self.policy = {}, [], None

        @tool(read_only=True, target="at")
        def look(at: str = "shelf"):
            """Gives each of `views[at]` in turn, and then the last for good."""
            self.looks.append(at)
            views = self.views.get(at, [f"the {at}"])
            view = views.pop(0) if len(views) > 1 else views[0]
            if isinstance(view, Exception):
                raise view
            return view

        tools = [
            look,
            self.shop.tool("charge"),
            self.shop.tool("book", decision=True),
            self.shop.tool("notify", undo=False),
            self.shop.mail(),
        ]
        self.ledger = Ledger(where, tools, settings=Settings(backoff_seconds=0, clock=self.clock))

    def go(self, *script, task="Sort out order 7.", method="run", **more):
        of_run = ("answer", "question", "plan", "constraints", "best_of", "id")
        given = {each: more.pop(each) for each in of_run if each in more}
        self.model = ScriptedModel(*script)
        agent = Agent(self.model, **{"policy": self.policy} | more)
        with self.ledger.run("job") as run:
            if self.mode == "async":
                result = asyncio.run(getattr(agent, f"a{method}")(run, task, **given))
            else:
                result = getattr(agent, method)(run, task, **given)
        for prompt in self.model.prompts:
            check_transcript(prompt.messages)
        return result

    def send(self, message, *script, **more):
        """The script is that of the whole conversation."""
        return self.go(*script, task=message, method="send", **more)

    def decline(self, action, times=1, reason="declined"):
        self.shop.fail(action, *(NotApplied(reason) for _ in range(times)))

    def _prompt(self, turn):
        return next(each for each in self.model.prompts if each.turn == turn)

    def sight(self, turn):
        return sight(self._prompt(turn))

    def news(self, turn):
        return news(self._prompt(turn))


def rigged(where, mode):
    made = Rig(where, mode)
    with made.ledger:
        yield made
        assert made.ledger.verify().problems == []


@pytest.fixture
def rig(tmp_path):
    yield from rigged(tmp_path / "agent.db", "sync")


@pytest.fixture
def every_rig(where, mode):
    """The same on both databases, sync and async."""
    yield from rigged(where, mode)


@pytest.fixture
def at_once(request):
    """The rig's rules bind without advising first, as under "strict"."""
    name = "every_rig" if "every_rig" in request.fixturenames else "rig"
    request.getfixturevalue(name).policy = Policy(enforce="at_once")
