"""What the agent can do, for whom, and who hears when that needs a person.

No tool takes a tenant or a customer as an argument, since the model chooses those. They come from
the run's name, which the server sets, and which a worker in any process can read.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from sqlalchemy import Connection

from ledger import Attention, Effect, tool
from ledger.tools import Receipts

from . import shop
from .shop import User, sql

# It commits a receipt with each change. So after a crash, the ledger can tell what happened.
receipts = Receipts(shop.engine)


def run_name(user: User, chat: str) -> str:
    """It begins with who is signed in, so no choice of `chat` leads to another's conversation."""
    return "/".join(quote(each, safe="") for each in (user.tenant, user.name, chat))


def customer_of(run: str) -> User:
    tenant, name, _ = map(unquote, run.split("/"))
    return User(tenant, name)


def deps(run: str, tags: Mapping[str, str]) -> User:
    """Every tool gets this as `effect.deps`. Build a tenant's clients here too."""
    return customer_of(run)


@tool(read_only=True)
def list_orders(effect: Effect) -> list[dict[str, Any]]:
    """List the customer's orders."""
    return shop.orders_of(effect.deps)


def own_order(order: int, cents: int, effect: Effect) -> str:
    """Name a refund's target. If this raises, the call fails before a reviewer is asked."""
    customer = effect.deps
    prices = {each["number"]: each["cents"] for each in shop.orders_of(customer)}
    if order not in prices:
        raise ValueError(f"You have no order {order}.")
    if not 0 < cents <= prices[order]:
        raise ValueError(f"The refund must be from 1 to {prices[order]} cents.")
    return f"{customer.tenant}/orders/{order}"


@receipts.tool(approval=True, target=own_order, once="ledger")
def refund(order: int, cents: int, connection: Connection, effect: Effect) -> str:
    """Refund an order, once a reviewer has approved. An order can have only one refund."""
    insert = "INSERT INTO refunds VALUES (:tenant, :order, :cents, :id)"
    sql(insert, connection, tenant=effect.deps.tenant, order=order, cents=cents, id=effect.id)
    return f"Refunded {cents} cents."


@receipts.tool(outbox=True, target=lambda effect: f"mails/{effect.run}")
def send_mail(body: str, connection: Connection, effect: Effect) -> str:
    """Mail the customer. If you have asked for a refund first, it goes only once that is made."""
    insert = "INSERT INTO mails VALUES (:tenant, :name, :body, :id)"
    sql(insert, connection, **effect.deps._asdict(), body=body, id=effect.id)
    return "Sent."


TOOLS = [list_orders, refund, send_mail]


def notify(attention: Attention) -> None:
    """Tell a tenant's reviewers. After a crash the same thing may come again, with the same id."""
    tenant, effect = attention.tags["tenant"], attention.effect and attention.effect.id
    insert = "INSERT INTO alerts VALUES (:id, :tenant, :kind, :effect) ON CONFLICT DO NOTHING"
    sql(insert, id=attention.id, tenant=tenant, kind=attention.kind, effect=effect)
    print(f"For the reviewers of {tenant}: {attention}", flush=True)
