"""A run's effects, with the few that matter to each decision kept ready.

No decision on the path of a call scans all effects, so a call costs the same however long
the run has been going.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator

from ledger.log.lifecycle import DOUBTFUL, LANDED, UNSENT, VOID, Status
from ledger.log.records import Record


class View:
    """The records that meet a condition, in log order."""

    def __init__(self, condition: Callable[[Record], bool]) -> None:
        self._condition = condition
        self._records: dict[int, Record] = {}
        self._order: list[int] = []

    def update(self, record: Record) -> None:
        if self._condition(record):
            if record.offset not in self._records:
                insort(self._order, record.offset)
            self._records[record.offset] = record
        elif self._records.pop(record.offset, None):
            del self._order[bisect_left(self._order, record.offset)]

    def __iter__(self) -> Iterator[Record]:
        return iter([self._records[offset] for offset in self._order])

    def __bool__(self) -> bool:
        return bool(self._order)

    def first(self) -> Record | None:
        return self._records[self._order[0]] if self._order else None


class Effects:
    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        self._by_mark: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

        self.live = View(lambda record: record.live)
        self.doubtful = View(lambda record: record.status in DOUBTFUL)
        self.unheard = View(lambda record: record.unheard and is_known_to_count(record))
        self.settled = View(lambda record: record.status in LANDED and record.was_doubted)
        self.flagged = View(lambda record: record.flagged)
        self.staged = View(lambda record: record.status == Status.STAGED)
        self.outbox = View(lambda record: record.in_outbox)
        self.to_undo = View(lambda record: record.to_undo)
        self.kept = View(lambda record: record.kept)
        self.news = View(is_news)
        self._views = [view for view in vars(self).values() if isinstance(view, View)]

    def put(self, record: Record) -> None:
        self.by_id[record.id] = record
        for view in self._views:
            view.update(record)
        for mark in record.marks:
            ids = self._by_mark[record.call.tool, mark]
            if record.status in VOID:
                ids.pop(record.id, None)
            else:
                ids[record.id] = None

    def made_by(self, tool: str, mark: str) -> Iterator[Record]:
        """That tool's effects on that target, less the failed, discarded and undone."""
        return (self.by_id[id] for id in self._by_mark.get((tool, mark), ()))


def is_known_to_count(record: Record) -> bool:
    """It stands, or awaits delivery."""
    return record.status in UNSENT or not (record.status in VOID | DOUBTFUL or record.live)


def is_news(record: Record) -> bool:
    """The model's idea of it is out of date. An attempt under way is no news until it ends."""
    if record.status in (Status.RUNNING, Status.UNDOING) and not record.flagged:
        return False
    return record.unheard or record.told != record.standing
