"""The shipped schemas keep to the known limits of llama.cpp. `make llama` asks the real one."""

import re

import pytest

from tests.support.schemas import BREAKS, FITS, SETS, shipped

MOST = {"minLength": 1999, "maxLength": 1999, "minItems": 1000, "maxItems": 1000}


def excesses(schema):
    if isinstance(schema, list):
        return [found for each in schema for found in excesses(each)]
    if not isinstance(schema, dict):
        return []
    found = [
        f"{key}={value}"
        for key, value in schema.items()
        if (key in MOST and isinstance(value, int) and value > MOST[key])
        or (key == "pattern" and isinstance(value, str) and not is_plain(value))
    ]
    return found + excesses(list(schema.values()))


def is_plain(pattern):
    counts = [int(each) for each in re.findall(r"[{,](\d+)(?=[,}])", pattern)]
    has_shorthand = re.search(r"\\[dswb]|\(\?", pattern, re.IGNORECASE)
    return pattern[0] + pattern[-1] == "^$" and not has_shorthand and max(counts, default=0) < 2000


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return shipped(tmp_path_factory.mktemp("kits"))


@pytest.mark.parametrize("name", SETS)
def test_the_shipped_schemas_keep_to_the_limits(specs, name):
    assert specs[name]
    assert {each.name: found for each in specs[name] if (found := excesses(each.schema))} == {}


def test_the_limits_tell_what_fits_from_what_breaks():
    assert not any(excesses(each.schema) for each in FITS)
    assert all(excesses(each.schema) for each in BREAKS)
