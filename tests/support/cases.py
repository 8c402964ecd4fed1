"""Which cases of each test to run."""

from collections import defaultdict
from zlib import crc32

_PAIRINGS = (
    {("sqlite", "sync"), ("postgres", "async")},
    {("sqlite", "async"), ("postgres", "sync")},
)


def quick(items):
    """The first case of each test that is not slow and needs no PostgreSQL."""
    first = {}
    for item in items:
        is_on_postgres = _params(item).get("where") == "postgres"
        needs_server = is_on_postgres or not {"schemas", "binaries"}.isdisjoint(item.fixturenames)
        if not (needs_server or item.get_closest_marker("slow")):
            first.setdefault((item.parent, item.originalname), item)
    return list(first.values())


def paired(items):
    """Of a case's four pairs of database and mode, two that still cover both databases and modes.

    The store's code is the same in both modes, and the async code is the same on both databases.
    The test's name picks the two, so the suite as a whole has all four.
    """
    grids = defaultdict(dict)
    for item in items:
        params = _params(item)
        if {"where", "mode"} <= params.keys():
            others = {k: id(v) for k, v in params.items() if k not in ("where", "mode")}
            case = item.parent, item.originalname, frozenset(others.items())
            grids[case][params["where"], params["mode"]] = item
    left_out = {
        grid[pair]
        for (_, name, _), grid in grids.items()
        if grid.keys() == _PAIRINGS[0] | _PAIRINGS[1]
        for pair in _PAIRINGS[crc32(name.encode()) % 2]
    }
    return [each for each in items if each not in left_out]


def _params(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
