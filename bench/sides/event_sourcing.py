"""The eventsourcing library: one aggregate, with an event for each message.

It has no fork. The cheapest that can be built on it stands in: a new aggregate that names its
parent and a version, whose messages are then read from the parent.
"""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from bench.measure import Message
from bench.sides import Side, each


class Conversation(Aggregate):
    def __init__(self, parent: UUID | None = None, parent_version: int = 0) -> None:
        self.parent, self.parent_version = parent, parent_version
        self.messages: list[Message] = []

    @event("Appended")
    def append(self, message: Message) -> None:
        self.messages.append(message)


class Store(Side):
    def open(self) -> None:
        server = urlsplit(self.url)
        settings = {
            "PERSISTENCE_MODULE": f"eventsourcing.{'sqlite' if self.file else 'postgres'}",
            "SQLITE_DBNAME": self.file,
            "POSTGRES_DBNAME": server.path[1:],
            "POSTGRES_HOST": server.hostname,
            "POSTGRES_PORT": server.port,
            "POSTGRES_USER": server.username,
            "POSTGRES_PASSWORD": "unused",
        }
        self.app = Application[UUID]({name: str(value) for name, value in settings.items()})
        self.closing.callback(self.app.close)

    def create(self) -> None:
        self.writing = Conversation()
        self.id = self.writing.id
        self.app.save(self.writing)
        self.closing.callback(delattr, self, "writing")

    def append(self, messages: Sequence[Message]) -> float:
        def save(message: Message) -> None:
            self.writing.append(message)
            self.app.save(self.writing)

        return each(save, messages)

    def read(self, version: int | None = None) -> list[Any]:
        conversation: Conversation = self.app.repository.get(self.id, version=version)
        return conversation.messages

    def fork(self, keep: int) -> list[Any]:
        self.app.save(branch := Conversation(self.id, keep + 1))
        return self.read(branch.parent_version)
