"""OpenAI Agents: `SQLiteSession`, or `SQLAlchemySession` on PostgreSQL. No agent is run.

Neither has a fork, so the first half is copied to a new session, in one transaction.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from agents import SQLiteSession
from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from sqlalchemy.ext.asyncio import create_async_engine

from bench.measure import Message
from bench.sides import Side


class Store(Side):
    wait = asyncio.new_event_loop().run_until_complete
    forks = count()

    def open(self) -> None:
        if not self.file:
            self.engine = create_async_engine(self.url)
            self.closing.callback(lambda: self.wait(self.engine.dispose()))
        self.session = self.named("bench")

    def create(self) -> None:
        self.wait(self.named("bench", create_tables=True).get_items())

    def named(self, name: str, *, create_tables: bool = False) -> Any:
        if not self.file:
            return SQLAlchemySession(name, engine=self.engine, create_tables=create_tables)
        self.closing.callback((session := SQLiteSession(name, self.file)).close)
        return session

    def append(self, messages: Sequence[Message]) -> float:
        async def add() -> float:
            start = time.perf_counter()
            for message in messages:
                await self.session.add_items([message])
            return (time.perf_counter() - start) / len(messages)

        return self.wait(add())

    def read(self) -> list[Any]:
        return list(self.wait(self.session.get_items()))

    def fork(self, keep: int) -> list[Any]:
        kept = self.read()[:keep]
        self.wait(self.named(f"fork-{next(self.forks)}").add_items(kept))
        return kept
