"""The loop keeps to its rules when a person or other code changes its run."""

import pytest

from ledger.adapters.models import ScriptedModel
from ledger.agent import Action, Agent, Constraint
from tests.support.script import DONE, call


def test_a_helper_that_a_backtrack_abandoned_is_screened_again(rig):
    script = call("payer", task="Pay."), call("payer", task="Pay."), DONE
    helpers = {"payer": Agent(ScriptedModel(call("ask_human", question="Which card?"), DONE))}
    assert rig.go(*script, helpers=helpers).status == "blocked"
    with rig.ledger.operate("job") as run:
        run.backtrack("start", reason="Do it yourself.")
    result = rig.go(*script, helpers=helpers, constraints=[Constraint(forbid=Action(tool="payer"))])
    assert "a constraint forbids it" in result.steps[0].blocker


@pytest.mark.parametrize("messages", [1, 20], ids=["shorter", "longer"])
def test_a_rewrite_between_turns_replaces_the_prompt(rig, messages):
    def summarise(step):
        if step.number == 2:
            run.rewrite([{"role": "user", "content": f"Summary {n}."} for n in range(messages)])

    model = ScriptedModel(call("look"), call("look", at="till"), DONE)
    with rig.ledger.run("job") as run:
        Agent(model, on_step=summarise).run(run, "Look around.")
    before, after = (each.messages[0]["content"] for each in model.prompts[1:])
    assert (before, after) == ("Look around.", "Summary 0.")
