"""Keeping secrets out of the log, by passing text through the user's hook before it is stored."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from ledger.errors import InvalidValue
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.fields import Handling

C = TypeVar("C", bound=c.Content)

WITHHELD = "[withheld, because the redact hook failed]"


class Redactor:
    def __init__(self, hook: Callable[[str], str]) -> None:
        if not callable(hook):
            raise InvalidValue("redact= must be a function that takes a string and returns one.")
        self._hook = hook

    def text(self, text: str) -> str:
        try:
            redacted = self._hook(text)
        except Exception as error:  # Its message may quote the secret.
            raise InvalidValue(f"The redact hook raised {type(error).__name__}. Mend it.") from None
        if not isinstance(redacted, str):
            raise InvalidValue(f"The redact hook returned {type(redacted).__name__}, not a string.")
        return redacted

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        return [self.value(item) for item in value] if isinstance(value, list) else value

    def json(self, text: str) -> str:
        return codec.dumps(self.value(json.loads(text)))

    def content(self, content: C) -> C:
        given = dict(content.marked(Handling.REDACTED))
        try:
            return content.but(**{name: self.value(value) for name, value in given.items()})
        except InvalidValue:
            if not isinstance(content, c.EffectContent):
                raise
            return content.but(**dict.fromkeys(given, WITHHELD))  # What happened must be logged.
