"""How a person names an effect, a position in a run, or a time."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from ledger import Effect, InvalidValue, Ledger

LABELLING = ("checkpointed", "barrier_set")
"""The kinds of event that give an offset a label."""
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def pin(effect: Effect) -> str:
    """Names the effect as it stands, so that a decision is refused if it has moved on since."""
    return f"{effect.id}@{effect.history[-1].offset}"


def read_pinned(ledger: Ledger, reference: str) -> Effect:
    """The effect that `ID` or `ID@OFFSET` names. Its history stops at that offset."""
    id, pinned, offset = reference.partition("@")
    effect = ledger.effect(id)
    if not pinned:
        return effect
    offsets = [str(change.offset) for change in effect.history]
    if offset not in offsets:
        raise InvalidValue(f"Effect {id} did not change at {offset!r}. It is now {pin(effect)}.")
    return replace(effect, history=effect.history[: offsets.index(offset) + 1])


def read_latest(ledger: Ledger, reference: str) -> Effect:
    """The effect as it stands now, even if it is named as `ID@OFFSET`."""
    return ledger.effect(reference.partition("@")[0])


def labels_of(ledger: Ledger, run: str) -> set[str | None]:
    events = ledger.iter_events(run, kinds=LABELLING)
    return {each.content.get("label") for each in events if each.content}


def spell_offset(offset: int, labels: Collection[str | None]) -> str:
    """The offset, with zeros in front if a checkpoint has that number for its label."""
    digits = str(offset)
    while digits in labels:
        digits = f"0{digits}"
    return digits


def position(ledger: Ledger, run: str, given: str) -> str | int:
    """A label or an offset. A number that could be either is refused."""
    if not re.fullmatch(r"[0-9]{1,18}", given):
        return given
    if given not in (labels := labels_of(ledger, run)):
        return int(given)
    if (number := int(given)) >= ledger.runs(run)[0].events:
        return given
    if (labelled := ledger.state(run, given).offset) != number:
        raise InvalidValue(
            f"{given} is both an offset and a checkpoint's label. For the offset, write "
            f"{spell_offset(number, labels)}. For the checkpoint, write its offset, "
            f"{spell_offset(labelled, labels)}."
        )
    return number


def parse_tags(given: Iterable[str], what: str) -> dict[str, str]:
    tags: dict[str, str] = {}
    for each in given:
        name, _, value = each.partition("=")
        if not (name and value):
            raise InvalidValue(f"{what} takes NAME=VALUE, such as customer=7, not {each!r}.")
        if tags.setdefault(name, value) != value:
            raise InvalidValue(f"A run has one value for the tag {name!r}. Ask for one at a time.")
    return tags


def parse_moment(given: str) -> datetime:
    """An age such as 7d, or an ISO 8601 date or time. Like all times shown, that is in UTC."""
    try:
        if age := re.fullmatch(r"([0-9]+)([smhdw])", given):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        found = datetime.fromisoformat(given)
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"{given!r} is not a time. Give an age in s, m (minutes), h, d or w, such as 7d, or a "
            "date such as 2026-01-31 or 2026-01-31T09:00+01:00."
        ) from None


def moment(given: str | None) -> datetime | None:
    return None if given is None else parse_moment(given)


def period(since: str | None, until: str | None) -> dict[str, datetime | None]:
    """As filters of the audit. To a person, a period that ends on a day takes in that day."""
    start, end = moment(since), moment(until)
    with suppress(ValueError, OverflowError):
        end = moment((date.fromisoformat(until or "") + timedelta(1)).isoformat())
    if start and end and start >= end:
        raise InvalidValue(f"The period from {since} to {until} ends before it starts. Swap them.")
    return {"since": start, "until": end}
