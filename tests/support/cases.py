"""Which cases of each test to run."""

from collections import defaultdict
from zlib import crc32

_DATABASES = ("sqlite", "postgres")


def quick(items):
    """The first case of each test that is not slow and needs no PostgreSQL."""
    first = {}
    for item in items:
        is_on_postgres = _params(item).get("where") == "postgres"
        needs_server = is_on_postgres or not {"schemas", "binaries"}.isdisjoint(item.fixturenames)
        if not (needs_server or item.get_closest_marker("slow")):
            first.setdefault((item.parent, item.originalname), item)
    return list(first.values())


def alternating(items):
    """Half of a test's cases on each database, so that it still has every input and both of them.

    The store's code is the same in both modes and for all inputs, and the rest of the code is the
    same on both databases. A test with just one input runs on both.
    """
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        if "where" in (params := _params(item)):
            others = frozenset((k, id(v)) for k, v in params.items() if k != "where")
            tests[item.parent, item.originalname][others][params["where"]] = item
    left_out = set()
    for (_, name), inputs in tests.items():
        on_both = [each for each in inputs.values() if each.keys() == set(_DATABASES)]
        for number, each in enumerate(on_both if on_both[1:] else (), crc32(name.encode())):
            left_out.add(each[_DATABASES[number % 2]])
    return [each for each in items if each not in left_out]


def _params(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
