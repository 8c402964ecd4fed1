"""`Transaction`: logging messages, values, checkpoints, notes and typed events, all or none."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from ledger.errors import InvalidValue, NotAllowed
from ledger.log import codec, rewrites
from ledger.log import contents as c
from ledger.log.replay import Replay
from ledger.store.journal import Batch

if TYPE_CHECKING:
    import pydantic

    from ledger.log.typed import TypedEvent

T = TypeVar("T")
Sources = Iterable[tuple[int, int]]
"""The (run id, offset) of each event in the run's family that something was copied from."""

MISUSED = (
    "The run was used inside its own transaction, so that was not logged. In the function, use "
    "only the Transaction's methods, and none of the run's that log or read the store."
)


@cache
def _sources_validator() -> "pydantic.TypeAdapter[tuple[tuple[int, int], ...]]":
    import pydantic

    number: Any = Annotated[int, pydantic.Field(strict=True, ge=0)]
    return pydantic.TypeAdapter(tuple[tuple[number, number], ...])


def check_sources(sources: Sources) -> tuple[tuple[int, int], ...]:
    import pydantic

    try:
        return () if sources == () else _sources_validator().validate_python(sources)
    except pydantic.ValidationError:
        raise InvalidValue(
            f"sources= must be a list of (run.view.id, offset) pairs, not {sources!r:.200}."
        ) from None


class Transaction:
    """What `run.transact` gives its function.

    Each method does what `Run`'s method of that name does, and returns the offset that its event
    will have. Nothing is stored, or shows in the run, until the function has returned.
    """

    def __init__(self, batch: Batch) -> None:
        self._open_batch: Batch | None = batch

    @property
    def _batch(self) -> Batch:
        if self._open_batch is None:
            raise NotAllowed("This transaction is over. Start another with run.transact().")
        return self._open_batch

    def append(self, message: Any) -> int:
        """Log a JSON message. An object may list its own `sources`, under that key."""
        text = codec.encode(message, "message")
        return self._batch.add_text(c.APPENDED, c.APPENDED_VERSION, text, on_branch=True)

    def set(self, key: str, value: Any) -> int:
        """Log a JSON value under a key."""
        codec.encode(value, f"values[{codec.check_text(key, 'A key')!r}]")
        return self._batch.add(c.ValueSet(key=key, value=value))

    def checkpoint(self, label: str, *, barrier: bool = False) -> int:
        """Name this position."""
        if barrier and self._batch.replay.profile.forks:
            raise NotAllowed("A fork must be able to vanish. Set the barrier once it is adopted.")
        kind = c.BarrierSet if barrier else c.Checkpointed
        return self._batch.add(kind(label=codec.check_name(label, "A checkpoint's label")))

    def note(self, text: str, *, sources: Sources = ()) -> int:
        """Log a note. Erasing any of its `sources`, each a (run id, offset), erases it too."""
        codec.check_text(text, "A note")
        return self._batch.add(c.Noted(text=text, sources=check_sources(sources)))

    def rewrite(self, messages: Sequence[Any], *, sources: Sources | None = None) -> int:
        """Replace the context. Messages that it has already are named, and not stored again."""
        if not isinstance(messages, list | tuple):
            raise InvalidValue(
                f"rewrite() takes a list of messages, not {type(messages).__name__}."
            )
        codec.encode(messages := list(messages), "messages")
        batch = self._batch
        replay, redactor = batch.replay, batch.journal.store.redactor
        drafted = [entry for entry, _, _ in batch.drafts]
        context = _keepable(replay)
        if sources is not None:  # An earlier rewrite has other sources, and may be erased for them.
            context = [e for e in context if replay.entries[e.place[0]].kind != c.Rewritten.kind]
        context += [each for entry in drafted for each in replay.message_log.logged_by(entry)]
        texts = [codec.dumps(redactor.value(each) if redactor else each) for each in messages]
        places = rewrites.places_of(texts, context)
        rewrite = replay.message_log.draft(list(zip(places, messages, strict=True)), drafted)
        copied = [text for text, place in zip(texts, places, strict=True) if not place]
        origins = replay.origins(copied, context)
        given = () if sources is None else check_sources(sources)
        return batch.add(rewrite.but(sources=given, origins=tuple(origins)))

    def log(self, event: "TypedEvent") -> int:
        """Log a typed event. It may list its own `sources`, in a field of that name."""
        from ledger.log import typed

        text, of = typed.encode(event), type(event)
        return self._batch.add_text(
            typed.kind_of(of), of.__version__, text, on_branch=of.__rewinds__
        )


def _keepable(replay: Replay) -> list[rewrites.Placed]:
    """The context. If that has just been emptied, some of what it had may be coming back."""
    branch = replay.with_context()
    if (context := branch.placed_context) or not branch.rewritten_at:
        return context
    return replay.branch_at(replay.entries[branch.rewritten_at].parent or 0).placed_context


def transact(write: Callable[[Transaction], T], batch: Batch) -> T:
    """Let `write` draft events in the batch."""
    transaction, known = Transaction(batch), len(batch.replay.entries)
    try:
        result = write(transaction)
    finally:
        transaction._open_batch = None
    if len(batch.replay.entries) != known:  # The drafts would follow a head that has moved.
        raise NotAllowed(MISUSED)
    return result
