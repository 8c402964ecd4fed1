"""What an effect changed in files, as text that is printable apart from its tabs."""

from collections.abc import Iterator

from ledger import Effect
from ledger.adapters.views.words import printable
from ledger.tools.files import diffs as logged
from ledger.tools.files.diffs import FileDiff


def diffs(effect: Effect) -> Iterator[FileDiff]:
    for each in logged.diffs(effect):
        lines = tuple("\t".join(map(printable, line.split("\t"))) for line in each.lines)
        yield FileDiff(printable(each.path), each.change, lines, printable(each.note))
