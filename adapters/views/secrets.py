"""Keeping what files such as `.env` hold off the page, even where a message repeats it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from ledger import Effect, Event, Ledger, UnknownRun
from ledger.adapters.views import family
from ledger.overview import Overview
from ledger.secret_files import HIDDEN, names_one, shown_args, shown_result

MIN_ALONE_CHARS = 12
"""A shorter value, such as `true`, is hidden only where it follows its name."""

_WITH_ARGS_OR_RESULT = ("called", "answered", "happened", "partly_happened")
_PATCH_HEADER = re.compile(r"^\*\*\* (?:\w+ File|Move to): .*", re.MULTILINE)
_SETTING = re.compile(r"""([\w.-]+["']?[ \t]*[=:][ \t]*["']?)([^\s"'][^\n\r"']*)|()([\w+/]{40,})""")


class Secrets:
    """It learns them from the calls that read or wrote such a file, in the run's whole family.

    A fork has heard what its parent read, and a parent takes in the messages of its children.
    """

    def __init__(self, ledger: Ledger, run: str) -> None:
        [own] = ledger.runs(run)
        eldest = [own, *family.ancestors(ledger, own)][-1]
        shown: dict[str, str] = {}
        self._effects = set[str]()
        """Those that are about such a file."""
        for member in {run, *(e.name for e in (eldest, *family.descendants(ledger, eldest)))}:
            for text in self._quoting(ledger.iter_events(member, kinds=_WITH_ARGS_OR_RESULT)):
                for found in _SETTING.finditer(_PATCH_HEADER.sub("", text)):
                    name, secret = found[1] or "", (found[2] or found[4]).rstrip()
                    shown[name + secret] = f"{name}…"
                    shown.update({secret: "…"} if len(secret) >= MIN_ALONE_CHARS else {})
        # The longest goes first, or one that starts with another would keep its end.
        self._shown = sorted(shown.items(), key=lambda pair: (-len(pair[0]), pair))

    def _quoting(self, events: Iterable[Event]) -> Iterator[str]:
        """The texts in one run's calls about such files, and in their results."""
        for event in events:
            if not isinstance(content := event.content, dict):
                continue
            if names_one(content.get("args")) or event.effect in self._effects:
                self._effects.update(filter(None, [event.effect]))
                result = content.get("result")
                said = result.get("value") if isinstance(result, dict) else None
                said = said.get("output") if isinstance(said, dict) and "capture" in said else said
                yield from texts([content.get("args"), said])

    def hide(self, data: Any) -> Any:
        if not self._shown:
            return data
        if isinstance(data, dict):
            return {key: self.hide(each) for key, each in data.items()}
        if isinstance(data, list):
            return [self.hide(each) for each in data]
        for secret, shown in self._shown if isinstance(data, str) else ():
            data = data.replace(secret, shown)
        return data

    def _hide_in_call(self, args: Any, result: Any) -> tuple[Any, Any]:
        """A call is known to be about a secret file by its name, which `hide` may take out."""
        shown = self.hide(shown_args(args))
        return shown, self.hide(result if names_one(shown) else shown_result(args, result))

    def hide_in(self, event: Event) -> Event:
        if not (self._shown or event.effect in self._effects):
            return event
        content = self.hide(event.content)
        match event.content:
            case {"args": args, "result": {"value": value}}:
                args, value = self._hide_in_call(args, value)
                content = content | {"args": args, "result": {"value": value}}
            case {"args": args}:
                content = content | {"args": self._hide_in_call(args, None)[0]}
            case {"result": _} if event.effect in self._effects:
                content = content | {"result": {"value": HIDDEN}}
        return replace(event, content=content)

    def hide_in_effect(self, effect: Effect) -> Effect:
        """It is only for showing. A copy cannot read blobs, so draw diffs from the original."""
        if not self._shown:
            return effect
        args, result = self._hide_in_call(effect.args, effect.result)
        return replace(
            effect,
            args=args,
            targets=tuple(map(self.hide, effect.targets)),
            result=result,
            error=self.hide(effect.error),
            history=tuple(each._replace(detail=self.hide(each.detail)) for each in effect.history),
        )


def hidden(ledger: Ledger, effects: Iterable[Effect]) -> Iterator[Effect]:
    """Effects of any runs, each without the secrets of its own."""
    secrets_of, rest = lru_cache(maxsize=100)(partial(Secrets, ledger)), iter(effects)
    known = set[str]()
    while some := list(islice(rest, 100)):
        names = {each.run for each in some}
        known = (known & names) | Overview(ledger).without_secrets([*names - known])
        for each in some:
            with suppress(UnknownRun):  # It has been purged since it was read.
                yield each if each.run in known else secrets_of(each.run).hide_in_effect(each)


def texts(data: Any) -> Iterator[str]:
    """The values only, since a name such as `content` is in nearly every event."""
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from texts(each)
    elif data is not None:
        yield str(data)
