"""Logged text, made harmless."""

import pytest

from ledger.adapters.views.words import printable


@pytest.mark.parametrize(
    "text",
    [
        "Prix\u202f: 12\xa0€",
        "予約\u3000完了",
        "\u0645\u06cc\u200c\u0631\u0648\u0645",
        "👩\u200d🚀",
    ],
)
def test_ordinary_writing_is_left_alone(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J\xa0", "\\x1b[2J\xa0"),
        ("pay\u200dpal", r"pay\u200dpal"),
        ("é\u202eé", r"é\u202eé"),
        ("a\nb\u2028c", r"a\nb\u2028c"),
    ],
)
def test_what_could_disguise_a_line_is_spelt_out(text, shown):
    assert printable(text) == shown
