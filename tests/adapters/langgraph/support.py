"""A scripted model, and a shop whose LangChain tools keep their own record."""

import asyncio
from collections.abc import Callable

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from ledger.adapters.langgraph import LedgerMiddleware, LedgerSaver, declare

THREAD = {"configurable": {"thread_id": "trip"}}
ASK = {"messages": [("user", "Book me a trip.")]}


class Model(BaseChatModel):
    reply: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


class Crash(Exception):
    pass


def calling(*calls):
    """A reply with these calls. Each reply uses the same ids, as some providers do."""
    made = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
    return AIMessage("", tool_calls=made)


def saying(text):
    return {"messages": [("user", text)]}


def charging(order):
    return "charge", {"order": order}


class Script:
    """Each move is a final text, a call `(tool, args)`, a list of calls, or an exception."""

    def __init__(self, *moves):
        self.moves, self.requests = list(moves), []
        self.model = Model(reply=self._reply)

    def _reply(self, messages):
        asked = [call["id"] for each in messages for call in getattr(each, "tool_calls", [])]
        answered = [each.tool_call_id for each in messages if each.type == "tool"]
        assert sorted(asked) == sorted(answered), "A provider would answer 400."
        self.requests.append([each.text for each in messages if each.type != "ai"])
        move = self.moves.pop(0)
        if isinstance(move, Exception):
            raise move
        if isinstance(move, str):
            return AIMessage(move)
        return calling(*(move if isinstance(move, list) else [move]))

    @property
    def notices(self):
        return [each for each in self.requests[-1] if each.startswith("[Ledger notice]")]


class Shop:
    def __init__(self):
        self.charges, self.refunds, self.mails, self.posts = [], [], [], []
        self.tools = [self.charge, self.mail, self.post]
        self.declarations = [
            declare("charge", target="order", undo=self.refund),
            declare("mail", outbox=True),
        ]

    def charge(self, order: str) -> dict:
        """Charge an order."""
        self.charges.append(order)
        return {"receipt": order}

    def refund(self, effect) -> None:
        self.refunds.append(effect.result["receipt"])

    def mail(self, subject: str) -> str:
        """Mail the customer."""
        self.mails.append(subject)
        return "sent"

    def post(self, text: str) -> str:
        """Post to a channel."""
        self.posts.append(text)
        return "posted"


class App:
    """A user's program, which drives its graphs through the sync or the async interface."""

    def __init__(self, ledger, shop, mode, **options):
        self.ledger, self.shop, self.mode = ledger, shop, mode
        self.saver = LedgerSaver(ledger, **options)

    def agent(self, script, *tools, own=(), outer=(), saved=True, **options):
        middleware = [*outer, LedgerMiddleware(self.saver, tools=own, **options)]
        checkpointer = self.saver if saved is True else saved
        tools = [*self.shop.tools, *tools]
        return create_agent(script.model, tools, middleware=middleware, checkpointer=checkpointer)

    def do(self, target, method, *args, **options):
        if self.mode == "sync":
            return getattr(target, method)(*args, **options)
        return asyncio.run(getattr(target, f"a{method}")(*args, **options))

    def invoke(self, graph, given=ASK, config=THREAD, **options):
        return self.do(graph, "invoke", given, config, **options)

    def commit(self):
        with self.saver.run("trip") as run:
            run.commit()

    def restart(self):
        """Forget all that is not in the store."""
        with self.saver.run("trip"):
            pass
        self.saver = LedgerSaver(self.ledger)

    @property
    def audit(self):
        return [(each.tool, each.status) for each in self.ledger.effects("trip")]

    @property
    def backtracks(self):
        return sum(each.kind == "backtracked" for each in self.ledger.events("trip"))


def before(graph, node, config=THREAD):
    """The configs of the checkpoints at which this node was next, oldest first."""
    return [each.config for each in graph.get_state_history(config) if node in each.next][::-1]
