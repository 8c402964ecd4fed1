"""pydantic-ai and the OpenAI Agents SDK behind one face, each with its own fake model.

A script is a list of replies, or a function that gives the next from what the model was sent.
A reply is the final text, a call `(tool, args)`, or a list of parallel calls.
"""

import asyncio
import json
import uuid
from contextlib import nullcontext


class Framework:
    def __init__(self, ledger, *, stream=False):
        self.ledger, self.stream = ledger, stream
        self.options = {}
        """For the adapter's constructor."""
        self.requests = []
        """For each request, the text of each user message, notice and tool result."""

    @property
    def last(self):
        return "\n".join(self.requests[-1])

    def ask(self, prompt, script, tools=(), *, run="trip", own=(), commit=True):
        """Run an agent to its final answer, and commit. With no prompt, it resumes."""
        answer = asyncio.run(self.aask(prompt, script, tools, run=run, own=own))
        if commit:
            self.commit(run)
        return answer

    def commit(self, run="trip"):
        with self.ledger.run(run) if isinstance(run, str) else nullcontext(run) as opened:
            opened.commit()

    def _replies(self, script):
        remaining = None if callable(script) else iter(script)

        def reply(seen):
            self.requests.append(seen)
            move = script(seen) if remaining is None else next(remaining)
            if isinstance(move, Exception):
                raise move
            return move if isinstance(move, str | list) else [move]

        return reply


class PydanticAI(Framework):
    def model(self, script):
        from pydantic_ai import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import DeltaToolCall, FunctionModel

        reply = self._replies(script)

        def next_move(messages):
            parts = [part for message in messages for part in message.parts]
            kinds = [part.part_kind for part in parts]
            assert kinds.count("tool-call") == kinds.count("tool-return"), "A provider says 400."
            return reply(
                [
                    part.model_response_str() if kind == "tool-return" else str(part.content)
                    for part, kind in zip(parts, kinds, strict=True)
                    if kind in ("user-prompt", "tool-return")
                ]
            )

        # Each reply uses the same ids, as some providers do.
        def whole(messages, info):
            if isinstance(move := next_move(messages), str):
                return ModelResponse([TextPart(move)])
            return ModelResponse([ToolCallPart(*c[:2], f"call_{n}") for n, c in enumerate(move)])

        async def streamed(messages, info):
            if isinstance(move := next_move(messages), str):
                yield move[:1]
                yield move[1:]
                return
            for n, call in enumerate(move):
                yield {n: DeltaToolCall(call[0], json.dumps(call[1]), tool_call_id=f"call_{n}")}

        return FunctionModel(whole, stream_function=streamed)

    async def aask(self, prompt, script, tools=(), *, run="trip", own=()):
        from pydantic_ai import Agent

        from ledger.adapters.pydantic_ai import LedgerCapability

        capability = LedgerCapability(self.ledger, run, tools=own, **self.options)
        agent = Agent(self.model(script), tools=tools, capabilities=[capability])
        if not self.stream:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()


class OpenAIAgents(Framework):
    def model(self, script):
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        reply = self._replies(script)

        def respond(request):
            def ids(ending):
                paired = (i for i in request.input if "call_id" in i)
                return {i["call_id"] for i in paired if i.get("type", "").endswith(ending)}

            assert ids("_call") == ids("_call_output"), "A provider says 400."
            said = [i for i in request.input if i.get("role") == "user" or "output" in i]
            move = reply([str(item.get("output", item.get("content"))) for item in said])
            if isinstance(move, str):
                return [assistant_message(move)]
            return [
                function_call(*each[:2], call_id=uuid.uuid4().hex)
                if isinstance(each, tuple)
                else each
                for each in move
            ]

        return ScriptedModel([ModelStep.respond(respond)] * 50)

    def agent(self, script, tools=(), *, name="booker", **options):
        from agents import Agent, function_tool

        tools = [function_tool(each) if hasattr(each, "__code__") else each for each in tools]
        return Agent(name=name, model=self.model(script), tools=tools, **options)

    async def drive(self, session, agent, prompt, config=None, hooks=None, **options):
        from agents import Runner

        options |= {**session.options(run_config=config, hooks=hooks), "max_turns": 50}
        if not self.stream:
            return await Runner.run(agent, prompt or [], **options)
        result = Runner.run_streamed(agent, prompt or [], **options)
        async for _ in result.stream_events():
            pass
        return result

    async def aask(self, prompt, script, tools=(), *, run="trip", own=()):
        from ledger.adapters.openai_agents import LedgerSession

        async with LedgerSession(self.ledger, run, **self.options) as session:
            agent = session.wrap(self.agent(script, tools), tools=own)
            return (await self.drive(session, agent, prompt)).final_output
