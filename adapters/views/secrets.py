"""Keeping what files such as `.env` hold off the page, even where a message repeats it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ledger import Event
from ledger.secret_files import names_one

MIN_ALONE_CHARS = 12
"""A shorter value, such as `true`, is hidden only where it follows its name."""

_SETTING = re.compile(r"""([\w.-]+["']?[ \t]*[=:][ \t]*["']?)([^\s"'][^\n\r"']*)|()([\w+/]{40,})""")


class Secrets:
    """It learns them from the calls of a run that read or wrote such a file."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._effects: set[str | None] = set()
        self._shown: dict[str, str] = {}
        for each in events:
            self.learn(each)

    def learn(self, event: Event) -> None:
        if not isinstance(content := event.content, dict):
            return
        is_about_one = event.kind in ("called", "answered") and names_one(content.get("args"))
        if is_about_one or (event.effect and event.effect in self._effects):
            self._effects.add(event.effect)
            result = content.get("result")
            value = result.get("value") if isinstance(result, dict) else None
            said = value.get("output") if isinstance(value, dict) and "capture" in value else value
            for text in texts([content.get("args"), said]):
                for found in _SETTING.finditer(text):
                    name, secret = found[1] or "", (found[2] or found[4]).rstrip()
                    self._shown[name + secret] = f"{name}…"
                    self._shown.update({secret: "…"} if len(secret) >= MIN_ALONE_CHARS else {})

    def hide(self, data: Any) -> Any:
        if not self._shown:
            return data
        if isinstance(data, dict):
            return {key: self.hide(each) for key, each in data.items()}
        if isinstance(data, list):
            return [self.hide(each) for each in data]
        for secret, shown in self._shown.items() if isinstance(data, str) else ():
            data = data.replace(secret, shown)
        return data

    def hide_in(self, event: Event) -> Event:
        return replace(event, content=self.hide(event.content)) if self._shown else event


def texts(data: Any) -> Iterator[str]:
    """The values only, since a name such as `content` is in nearly every event."""
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from texts(each)
    elif data is not None:
        yield str(data)
