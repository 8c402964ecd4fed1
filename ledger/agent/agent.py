"""`Agent`: it checks its arguments, and starts the loop."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ledger import InvalidTool, InvalidValue, Run, RunBusy, Tool
from ledger.agent import attempting, conversation, setting_up
from ledger.agent.advisers import Review
from ledger.agent.conditions import Constraint, Plan
from ledger.agent.controls import CONTROLS
from ledger.agent.data import digest_of
from ledger.agent.ending import Result
from ledger.agent.events import Step
from ledger.agent.job import AgentConfig, Job
from ledger.agent.model import Model, is_model
from ledger.agent.policy import Policy
from ledger.flow import Flow, blocking, nested, twin

_busy_runs: dict[Run, object] = {}


class Agent:
    """A model with tools, in a loop whose whole memory is in a run's log. It keeps no state.

    Args:
        model: See `ledger.adapters.models`.
        tools: What the model may call. By default, the ledger's tools; in a helper, its parent's.
        policy: A `Policy`, or a preset's name. By default, the one that the run was started with,
            else a helper's parent's, else "default".
        instructions: Added to the policy's prompt.
        verify: Decides whether the task is done. It takes the answer, and the run too if it needs
            two arguments. It returns True, or else False or a reason for the model.
        critic: A function of a `Review`, or a model, that answers with constraints. It sees each
            plan and each answer that fails `verify`. With a critic, a plan is required.
        reader: A model that looks afresh at the observations whenever the agent reconsiders.
        helpers: Agents that the model can give a task to, by these names, each in a child run.
        description: For a helper: what its parent's model is told of it.
        on_step: Called with each step, once it is logged.
    """

    def __init__(
        self,
        model: Model,
        tools: Iterable[Tool] | None = None,
        *,
        policy: Policy | str | None = None,
        instructions: str = "",
        verify: Callable[..., Any] | None = None,
        critic: Model | Callable[[Review], Any] | None = None,
        reader: Model | None = None,
        helpers: Mapping[str, "Agent"] | None = None,
        description: str = "Give a task to a helper, and get its answer.",
        on_step: Callable[[Step], object] | None = None,
    ) -> None:
        policy = Policy.preset(policy) if isinstance(policy, str) else policy
        helpers = {} if helpers is None else helpers
        a_model = "a model, such as ledger.adapters.models.OpenAIModel(name)"
        _expect(model, "model", is_model(model), a_model)
        _expect(reader, "reader", reader is None or is_model(reader), a_model)
        _expect(policy, "policy", isinstance(policy, Policy | None), "a Policy or a preset's name")
        is_critic = critic is None or is_model(critic) or callable(critic)
        _expect(critic, "critic", is_critic, "a function or a model")
        _expect(verify, "verify", verify is None or callable(verify), "a function")
        _expect(on_step, "on_step", on_step is None or callable(on_step), "a function")
        are_agents = isinstance(helpers, Mapping) and _are_all(helpers.values(), Agent)
        _expect(helpers, "helpers", are_agents, "a dict of agents by name")
        _expect(instructions, "instructions", isinstance(instructions, str), "a string")
        _expect(description, "description", isinstance(description, str), "a string")

        by_name = None if tools is None else _by_name(tools)
        _check_names([*(by_name or ()), *helpers])
        self._config: AgentConfig = AgentConfig(
            model=model,
            tools=by_name,
            policy=policy,
            instructions=instructions,
            description=description,
            verify=verify and _with_run(verify),
            critic=critic,
            reader=reader,
            helpers={name: each._config for name, each in helpers.items()},
            on_step=on_step,
        )

    @blocking
    def run(
        self,
        run: Run,
        task: str | None = None,
        *,
        answer: str | None = None,
        question: str | None = None,
        plan: Plan | None = None,
        constraints: Iterable[Constraint] = (),
        best_of: int | None = None,
    ) -> Flow[Result]:
        """Work on the run's task until it is done, needs a person or runs out of budget.

        Call this again to resume it, after a crash, an approval or an answer.
        Cancelling `arun`, the async twin, is as safe as a crash.

        Args:
            answer: A person's answer to the question that the run is blocked on.
            question: The `Result.question` that it answers. It then answers no other. This is
                needed to give an answer that the run has had before.
            plan: A plan that the model must keep to, and cannot replace.
            constraints: They are added to those that the run has.
            best_of: Make this many attempts side by side, each on a fork and with a share of the
                budget. The first to pass `verify` is adopted. A resume keeps the number.
        """
        _expect(task, "task", isinstance(task, str | None), "text")
        _expect(answer, "answer", isinstance(answer, str | None), "text")
        _expect(question, "question", isinstance(question, str | None), "a Result.question")
        constraints = _check_options(run, plan, constraints, best_of)
        with _alone_on(run):
            job = yield from self._job(run, best_of)
            setting_up.check_task(job, task)  # Before anything is logged.
            job.answer = None if answer is None else conversation.answer_of(job, answer, question)
            conversation.reopen_for_decisions(job)
            setting_up.set_up(job, task, plan, constraints)
            return (yield from conversation.work(job, best_of))

    arun = twin(run)

    @blocking
    def send(
        self,
        run: Run,
        message: str,
        *,
        id: str | None = None,
        plan: Plan | None = None,
        constraints: Iterable[Constraint] = (),
        best_of: int | None = None,
    ) -> Flow[Result]:
        """Give the run the user's next message, with the same memory and a new budget.

        If the run has asked a question, the message answers it. If the last call never returned,
        the same message only resumes the run. So does one with an `id` that the run has had. The
        other keywords are those of `run`.
        """
        _expect(id, "id", isinstance(id, str | None), "text")
        _expect(message, "message", isinstance(message, str) and bool(message.strip()), "some text")
        constraints = _check_options(run, plan, constraints, best_of)
        id = None if id is None else digest_of(id)
        with _alone_on(run):
            job = yield from self._job(run, best_of)
            yield from conversation.receive(job, message, id, plan, constraints, best_of)
            return (yield from conversation.work(job, best_of, id))

    asend = twin(send)

    def _job(self, run: Run, best_of: int | None) -> Flow[Job]:
        config = self._config
        tools = dict(run.tools) if config.tools is None else config.tools
        _check_names([*tools, *config.helpers])
        run.register(*config.all_tools())
        yield from nested(run.ensure_open)()
        job = Job(config, run, tools, Policy.preset("default"))
        attempting.check(job, best_of)
        return job


def _check_options(
    run: Run, plan: Plan | None, constraints: Iterable[Constraint], best_of: int | None
) -> list[Constraint]:
    """Returns the constraints."""
    constraints = [constraints] if isinstance(constraints, Constraint) else list(constraints)
    _expect(run, "run", isinstance(run, Run), "a run, from ledger.run(name)")
    _expect(plan, "plan", isinstance(plan, Plan | None), "a Plan")
    _expect(constraints, "constraints", _are_all(constraints, Constraint), "a list of Constraint")
    most = attempting.MAX_ATTEMPTS
    is_count = best_of is None or (type(best_of) is int and 0 < best_of <= most)
    _expect(best_of, "best_of", is_count, f"a whole number from 1 to {most}")
    return constraints


@contextmanager
def _alone_on(run: Run) -> Iterator[None]:
    if _busy_runs.setdefault(run, token := object()) is not token:
        raise RunBusy(f"An agent is working on run {run.name!r} already.")
    try:
        yield
    finally:
        del _busy_runs[run]


def _are_all(values: Iterable[object], kind: type) -> bool:
    return all(isinstance(each, kind) for each in values)


def _expect(value: object, name: str, is_right: bool, what: str) -> None:
    if not is_right:
        raise InvalidValue(f"{name}= must be {what}, not {value!r:.200}.")


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    by_name: dict[str, Tool] = {}
    for each in tools if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]:
        if not isinstance(each, Tool):
            raise InvalidTool(f"{each!r} is not a tool. Decorate it with @tool.")
        if by_name.setdefault(each.name, each) is not each:
            raise InvalidTool(f"Two different tools are named {each.name!r}. Rename one of them.")
    return by_name


def _check_names(names: list[str]) -> None:
    for name in names:
        if name in CONTROLS or names.count(name) > 1:
            raise InvalidTool(
                f"The name {name!r} is taken, by a helper or one of the loop's own controls. "
                "Rename the tool with .replace(name=...)."
            )
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
            raise InvalidTool(
                f"Model providers refuse the name {name!r}. Give it up to 64 letters, digits, _ "
                "and -, with .replace(name=...)."
            )


def _with_run(verify: Callable[..., Any]) -> Callable[[str, Run], Any]:
    parameters = inspect.signature(verify).parameters.values()
    needed = sum(e.default is e.empty and e.kind <= e.POSITIONAL_OR_KEYWORD for e in parameters)
    if needed > 2:
        raise InvalidValue("verify= takes at most the answer and the run.")
    return lambda *given: verify(*given[:needed])
