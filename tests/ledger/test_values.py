"""What may be logged: exactly what comes back equal, within the stated limits."""

import json
from datetime import date

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from ledger import InvalidValue, Ledger
from ledger.log import codec


class Message(BaseModel):
    role: str = "user"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


def exploding():
    value = [0] * 1000
    for _ in range(5):
        value = [value] * 1000
    return value


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: {"a": {1: 2}}, r"message\['a'\] has the key 1"),
        (lambda: [float("inf")], r"message\[0\] is inf"),
        (lambda: [date(2030, 1, 1)], r"message\[0\] is of type date"),
        (lambda: [{1}], "is of type set"),
        (lambda: Message(), "model_dump"),
        (lambda: [10**5000], "more than 4,000 digits"),
        (lambda: [chr(0xD83D) + chr(0xDE00)], "surrogate pair"),
        (lambda: nested(129), "more than 128 levels deep"),
        (lambda: nested(100_000), "more than 128 levels deep"),
        (circular, "contains itself"),
        (lambda: "x" * 2**26, "limit of 64 MiB"),
        (lambda: "\x00" * 2**24, "limit of 64 MiB"),
        (exploding, "2,000,000 items"),
    ],
)
def test_a_refusal_names_the_cause(make, error):
    with pytest.raises(InvalidValue, match=error):
        codec.encode(make(), "message")


def test_real_use_is_well_inside_the_limits(where):
    image = {"role": "user", "content": [{"type": "image", "data": "A" * 20 * 2**20}]}
    with Ledger(where) as ledger:
        with ledger.run("trip") as run:
            run.append(image)
            run.append(nested(128))
            run.set("deep", nested(128))
            run.rewrite([nested(127)])
        state = ledger.state("trip")
    assert (state.messages, state.values) == ([image, nested(128)], {"deep": nested(128)})


TEXT = st.text(st.characters() | st.sampled_from("\x00\ud800\udc00"), max_size=4)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT | st.integers(), inner),
    max_leaves=5,
)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(ANYTHING)
def test_a_value_is_accepted_exactly_if_it_comes_back_equal(value):
    try:
        survives = json.loads(json.dumps(value, allow_nan=False)) == value
    except ValueError:
        survives = False
    if survives:
        assert repr(json.loads(codec.encode(value, "value").encode("ascii"))) == repr(value)
    else:
        with pytest.raises(InvalidValue):
            codec.encode(value, "value")
