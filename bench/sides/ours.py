"""The ledger, through its public interface and with its default settings."""

from collections.abc import Sequence
from typing import Any

from bench.measure import Message
from bench.sides import Side, each
from ledger import Ledger, tool


@tool(target="order")
def charge(order: str, cents: int) -> dict[str, str]:
    return {"id": "charge"}


charge_at_the_bank = charge.replace(name="charge_at_the_bank", destination="bank")


class Store(Side):
    def open(self) -> None:
        self.run = self.closing.enter_context(Ledger(self.url, [charge])).run("bench")
        self.whole = self.run.head

    def create(self) -> None:
        self.offsets: list[int] = []

    def append(self, messages: Sequence[Message]) -> float:
        return each(lambda message: self.offsets.append(self.run.append(message)), messages)

    def read(self) -> list[Any]:
        return self.run.state.messages

    def fork(self, keep: int) -> list[Any]:
        self.run.backtrack(self.offsets[keep - 1], reason="bench")
        return self.read()

    def unfork(self) -> None:
        self.run.backtrack(self.whole, reason="bench")

    def call(self, orders: Sequence[dict[str, Any]]) -> float:
        return each(lambda args: self.run.call(charge, args).unwrap(), orders)

    def call_at_a_destination(self, orders: Sequence[dict[str, Any]]) -> float:
        return each(lambda args: self.run.call(charge_at_the_bank, args).unwrap(), orders)
