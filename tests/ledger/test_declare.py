"""Declaring tools."""

import functools
import sqlite3
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, SecretStr

from ledger import Effect, InvalidTool, Ledger, Tool, tool


def charge(order: str, cents: int, effect: Effect):
    """Charge an order."""


@pytest.fixture
def run():
    with Ledger(":memory:") as ledger:
        yield ledger.run("trip")


def test_the_signature_gives_the_schema_without_the_effect():
    @tool
    def pay(
        schema: Annotated[str, Field(description="Which")],
        _id: "int",
        supplied: "Effect",
        cents: int = Field(5, gt=0),
    ) -> "NotDefinedHere":  # noqa: F821
        """Pay it."""

    assert (pay.name, pay.description, pay.schema["required"]) == (
        "pay",
        "Pay it.",
        ["schema", "_id"],
    )
    properties = {name: {**each, "title": ""} for name, each in pay.schema["properties"].items()}
    assert properties == {
        "schema": {"type": "string", "description": "Which", "title": ""},
        "_id": {"type": "integer", "title": ""},
        "cents": {"type": "integer", "default": 5, "exclusiveMinimum": 0, "title": ""},
    }


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"target": "ordre"}, r"'ordre', is not one of its arguments \(order, cents\)"),
        ({"target": ["order", "effect"]}, "'effect', is not one of its arguments"),
        ({"target": lambda ordre: ordre}, "takes 'ordre', which nothing supplies"),
        ({"target": 7}, "target= of charge must be"),
        ({"once": "always"}, 'True, False or "ledger"'),
        ({"once": True, "repeatable": True}, "both once= and repeatable="),
        ({"read_only": True, "outbox": True}, "both read_only= and outbox="),
        ({"read_only": True, "approval": True}, "both read_only= and approval="),
        ({"idempotent": 60}, "positive timedelta"),
        ({"idempotent": timedelta(0)}, "positive timedelta"),
        ({"lag": -1}, "seconds, 0 or more"),
        ({"lag": Decimal(1)}, "seconds, 0 or more"),
        ({"poll": 0}, "seconds, above 0"),
        ({"attempts": 0}, "1 or more"),
        ({"approval": "yes"}, "True, False or a function"),
        ({"outbx": True}, "no option 'outbx'"),
        ({"name": "two\nlines"}, "cannot name a tool"),
    ],
)
def test_bad_options_are_refused_at_declaration(options, error):
    with pytest.raises(InvalidTool, match=error):
        tool(**options)(charge)


def generator():
    yield


def connected(database: sqlite3.Connection): ...


def unresolvable(order: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda *orders: None, "by position"),
        (lambda order, /: None, "by position"),
        (lambda **rest: None, "Name each argument"),
        (lambda self: None, r"tool\(instance"),
        (generator, "is a generator"),
        (connected, "effect.deps"),
        (unresolvable, "Missing"),
        ("order", "Options are keywords"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_declaration(function, error):
    with pytest.raises(InvalidTool, match=error):
        tool(function, name="bad")


def test_bad_hooks_are_refused_at_declaration():
    writer, reader = tool(charge), tool(charge, read_only=True)
    with pytest.raises(InvalidTool, match="read-only"):
        reader.undo(lambda: None)
    with pytest.raises(InvalidTool, match=r"no undo for \.check_undo"):
        writer.check_undo(lambda: None)
    with pytest.raises(InvalidTool, match="The undo of charge takes 'result'"):
        writer.undo(lambda result: None)
    writer.undo(lambda: None)
    with pytest.raises(InvalidTool, match=r"has a \.undo already"):
        writer.undo(lambda: None)
    with pytest.raises(InvalidTool, match="needs its own handler"):
        Tool.from_schema("send", {}, outbox=True)


def test_only_a_read_only_tool_can_be_called_directly():
    with pytest.raises(InvalidTool, match=r"run\.call\(charge"):
        tool(charge)("7", 500)
    assert tool(lambda x: x + 1, name="add", read_only=True)(1) == 2


def test_tools_are_known_by_name(run):
    with pytest.raises(InvalidTool, match="Two different tools are named 'charge'"):
        Ledger(":memory:", [tool(charge), tool(charge)])
    with pytest.raises(InvalidTool, match="Decorate it with @tool"):
        run.call(charge, {})


def test_bound_methods_partials_and_wrapped_coroutines_are_tools(run):
    class Till:
        async def ring(self, cents: int):
            return cents

    @functools.wraps(Till().ring)
    def wrapped(**args):
        return Till().ring(**args)

    for number, function in enumerate([Till().ring, functools.partial(Till.ring, Till()), wrapped]):
        assert run.call(tool(function, name=f"ring{number}"), {"cents": "5"}).unwrap() == 5


@pytest.mark.parametrize("kind", [SecretStr, Annotated[str, AfterValidator(lambda text: text * 2)]])
def test_an_argument_that_the_log_would_change_is_refused(run, kind):
    def send(value: kind): ...

    assert "would not come back equal" in run.call(tool(send), {"value": "a"}).error


def test_tools_of_one_name_keep_their_own_defaults():
    def declared(default):
        return tool(lambda amount=default: None, name="pay").schema["properties"]["amount"]

    defaults = [1, True, 1.0, [1], [2], 1]
    assert repr([declared(each)["default"] for each in defaults]) == repr(defaults)
