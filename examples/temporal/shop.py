"""The part to replace with your own: a pretend shop, its tools, and an agent with a script."""

import time

import sqlalchemy as sa

from ledger import Effect, NotApplied, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Prompt, ToolCall


class Shop:
    """Stands in for a payment service. It takes every request, so a repeat would pay twice."""

    def __init__(self, url: str, reply_seconds: float = 0) -> None:
        self.database = sa.create_engine(url, poolclass=sa.NullPool)
        self.reply_seconds = reply_seconds
        with self.database.begin() as sql:
            sql.execute(sa.text("SELECT pg_advisory_xact_lock(7)"))  # Workers may start together.
            columns = "id serial, reference text, order_id text, cents integer"
            sql.execute(sa.text(f"CREATE TABLE IF NOT EXISTS shop_payments ({columns})"))

    def pay(self, order: str, cents: int, reference: str) -> int:
        insert = "INSERT INTO shop_payments VALUES (DEFAULT, :r, :o, :c) RETURNING id"
        with self.database.begin() as sql:
            payment: int = sql.scalar(sa.text(insert), {"r": reference, "o": order, "c": cents})
        print(f"The shop has booked {cents} cents for order {order}.", flush=True)
        time.sleep(self.reply_seconds)  # Your chance to kill the worker.
        return payment

    def find(self, reference: str) -> int | None:
        select = "SELECT id FROM shop_payments WHERE reference = :r"
        with self.database.begin() as sql:
            payment: int | None = sql.scalar(sa.text(select), {"r": reference})
        return payment


@tool(destination="shop", target="order", once=True)
def charge(order: str, cents: int, effect: Effect) -> dict[str, int]:
    """Charge the customer for an order."""
    return {"payment": effect.deps.pay(order, cents, reference=effect.key)}


@tool(destination="shop", target="order", approval=True)
def refund(order: str, cents: int, effect: Effect) -> dict[str, int]:
    """Give back part of what an order cost. A person must approve it."""
    return {"payment": effect.deps.pay(order, -cents, reference=effect.key)}


@charge.check
@refund.check
def find_payment(effect: Effect) -> dict[str, int]:
    """How the next worker learns whether a dead one's request arrived."""
    if (payment := effect.deps.find(effect.key)) is None:
        raise NotApplied("The shop has no such payment.")
    return {"payment": payment}


def sum_up(prompt: Prompt) -> str:
    latest = next(each for each in reversed(prompt.messages) if each["role"] == "tool")
    return f"Order 7 is charged. The refund {'was not' if latest.get('failed') else 'was'} made."


# No real model is asked: these are its replies, whatever the task. For a real one, use
# `OpenAIModel(name)` or `AnthropicModel(name)`, from the same module.
model = ScriptedModel(
    ToolCall("charge", {"order": "7", "cents": 2500}),
    ToolCall("refund", {"order": "7", "cents": 500}),
    sum_up,
)
TOOLS = [charge, refund]
agent = Agent(model, TOOLS)
