"""`declare(destination=...)` holds in every framework."""

import pytest

from ledger import Ledger
from ledger.adapters.bridge import declare
from tests.adapters.langgraph import support as graphs
from tests.support.frameworks import OpenAIAgents, PydanticAI

SCRIPT = [("post", {"text": "Hello"}), "Staged."]


def in_langgraph(ledger, shop):
    app = graphs.App(ledger, shop, "sync")
    app.invoke(app.agent(graphs.Script(*SCRIPT)))
    app.restart()


def in_pydantic_ai(ledger, shop):
    PydanticAI(ledger).ask("Post.", SCRIPT, [shop.post], commit=False)


def in_openai_agents(ledger, shop):
    OpenAIAgents(ledger).ask("Post.", SCRIPT, [shop.post], commit=False)


@pytest.mark.parametrize("stage", [in_langgraph, in_pydantic_ai, in_openai_agents])
@pytest.mark.parametrize("from_deps", [False, True])
def test_a_call_is_delivered_only_where_it_was_staged(tmp_path, stage, from_deps):
    shop = graphs.Shop()

    def ledger_for(place):
        destination = (lambda deps: deps) if from_deps else place
        post = declare("post", outbox=True, destination=destination, send=shop.post)
        return Ledger(tmp_path / "agent.db", [post], deps=lambda name, tags: place)

    with ledger_for("staging") as ledger:
        stage(ledger, shop)
    for place, posts in [("production", []), ("staging", ["Hello"])]:
        with ledger_for(place) as ledger, ledger.run("trip") as run:
            run.commit()
            assert ([each.destination for each in run.effects], shop.posts) == (["staging"], posts)
