"""When two targets are the same thing, and finding those that are."""

import random

import pytest

from ledger.log.contents import Called
from ledger.log.index import ByTarget
from ledger.log.records import Record
from ledger.log.targets import overlap

NAMES = ["order:7", "order:70", "file:/", "file:/a", "file:/a/", "file:/a/b", "file:/ab", "/", "/a"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("order:7", "order:7", True),
        ("order:7", "order:70", False),
        ("file:/a", "file:/a/b/c", True),
        ("file:/a/", "file:/a", True),
        ("file:/a", "file:/ab", False),
        ("file:/a/b", "file:/a/c", False),
    ],
)
def test_a_folder_overlaps_only_what_it_holds(one, other, same):
    assert (overlap([one], [other]), overlap([other], [one])) == (same, same)


def test_the_index_finds_what_a_search_would():
    noise, index, filed = random.Random(0), ByTarget(), {}
    for _ in range(1000):
        id, targets = str(noise.randrange(8)), tuple(noise.sample(NAMES, noise.randrange(3)))
        record = Record(id, 0, Called(), targets=targets, anywhere=noise.random() < 0.1)
        assert {each.id for each in index.over(record)} == {
            each.id
            for each in filed.values()
            if overlap(each.targets, targets) or (each.anywhere and targets)
        }
        if id in filed:
            index.remove(filed.pop(id))
        else:
            index.add(filed.setdefault(id, record))
