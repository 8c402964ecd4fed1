"""The public interface is a promise. `interface.txt` pins it, so that no change is an accident.

After an addition, run `python -m tests.test_interface`. A released line may gain optional
parameters, and must lose nothing.
"""

import dataclasses
import enum
import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

import pydantic
import typer

from ledger.adapters.cli.app import app

PINNED = Path(__file__).with_name("interface.txt")
MADE_BY_THE_LEDGER = [f"ledger.{e}" for e in ("Run", "RunView", "State", "Tool", "Transaction")]
ADAPTERS = ("models", "langgraph", "pydantic_ai", "openai_agents", "mcp")
MODULES = ["", ".agent", ".tools", ".testing", *(f".adapters.{name}" for name in ADAPTERS)]


def parameters(function):
    """Without annotations, and with only plain defaults, so that every Python gives the same."""

    def plain(each):
        is_plain = isinstance(each.default, str | int | float | None) or each.default == ()
        default = each.default if is_plain or each.default is each.empty else ...
        return each.replace(annotation=each.empty, default=default)

    found = inspect.signature(function).parameters.values()
    shown = inspect.Signature([plain(each) for each in found if each.name != "self"])
    keywords = [
        key
        for each in found
        if typing.get_origin(each.annotation) is typing.Unpack
        for key in typing.get_args(each.annotation)[0].__annotations__
    ]
    return str(shown).replace("Ellipsis", "...") + f" with {', '.join(keywords)}" * bool(keywords)


def is_ours(value):
    return value.__module__.split(".")[0] == "ledger"


def describe(name, value):
    if not inspect.isclass(value):
        yield f"{name}{parameters(value)}" if inspect.isfunction(value) else name
        return
    if issubclass(value, enum.Enum):
        yield f"{name}: {', '.join(value)}"
        yield from (f"{name}.{k}" for k, v in vars(value).items() if isinstance(v, property))
        return
    own = {k: v for each in reversed(value.__mro__) if is_ours(each) for k, v in vars(each).items()}
    if issubclass(value, BaseException):
        yield f"{name} < {', '.join(each.__name__ for each in value.__bases__)}"
    if issubclass(value, pydantic.BaseModel):
        fields = list(value.model_fields)
    elif dataclasses.is_dataclass(value):
        fields = [each.name for each in dataclasses.fields(value)]
    else:
        fields = list(getattr(value, "_fields", ()))
    init = own.get("__init__")
    if inspect.isfunction(init) and init.__code__.co_filename.endswith(".py") and is_ours(init):
        yield name if name in MADE_BY_THE_LEDGER else f"{name}{parameters(init)}"
        fields = sorted(
            set(re.findall(r"self\.(\w+)(?=[\w., ]*(?::.*)? = )", inspect.getsource(init)))
        )
    elif not (fields or issubclass(value, BaseException)):
        yield name
    if public := [each for each in fields if each[0] != "_"]:
        yield f"{name}: {', '.join(public)}"
    for member in sorted(own):
        if member[0] != "_" and member not in fields and not member.startswith("model_"):
            found = getattr(value, member)
            is_async = "async " * inspect.iscoroutinefunction(found)
            yield f"{is_async}{name}.{member}{parameters(found) if callable(found) else ''}"


def interface():
    for module in (import_module(f"ledger{each}") for each in MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        words = []
        for each in command.load().params:
            word = "|".join([*each.opts, *each.secondary_opts])
            words.append(word if each.required else f"[{word}]")
        yield " ".join(["ledger", name, *words])


def test_the_interface_is_the_pinned_one():
    assert list(interface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface()))
