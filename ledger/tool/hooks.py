"""Calling a user's function with whichever arguments it names."""

import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any

from ledger.errors import InvalidTool
from ledger.flow import is_async
from ledger.log.effect import Effect


class Hook:
    """A user's function. It gets, by name, whichever of the arguments it asks for.

    A parameter annotated `Effect` gets the effect, and one called `args` gets all of them.
    """

    def __init__(self, function: Callable[..., Any], what: str, names: Collection[str]) -> None:
        self.function, self.is_async = function, is_async(function)
        self._effect: list[str] = []
        self.named: list[str] = []
        self._takes_dict = self._takes_rest = False
        for each in parameters_of(function, what):
            if wants_effect(each):
                self._effect.append(each.name)
            elif each.kind == Parameter.VAR_KEYWORD:
                self._takes_rest = True
            elif each.name in names:
                self.named.append(each.name)
            elif each.name == "args":
                self._takes_dict = True
            elif each.default is Parameter.empty:
                raise InvalidTool(
                    f"{what} takes {each.name!r}, which nothing supplies. It may take "
                    f"`effect: Effect` and the tool's arguments ({', '.join(names) or 'none'})."
                )

    @property
    def takes_effect(self) -> bool:
        return bool(self._effect)

    def bind(
        self, load: Callable[[], dict[str, Any]], effect: Callable[[], Effect]
    ) -> Callable[[], Any]:
        """The function with its arguments in place. Only what it asks for is built."""
        values = load() if self.named or self._takes_dict or self._takes_rest else {}
        given = {name: values[name] for name in values if self._takes_rest or name in self.named}
        if self._takes_dict:
            given["args"] = values
        given.update({name: effect() for name in self._effect})
        return lambda: self.function(**given)


def parameters_of(function: Callable[..., Any], what: str) -> list[Parameter]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidTool(f"{what} is a generator, so calling it would do nothing. Return instead.")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InvalidTool(f"{what} must be a function, not {function!r}.") from None
    for each in parameters:
        if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            raise InvalidTool(f"{what} takes {each.name!r} by position. It must take it by name.")
    return parameters


def wants_effect(parameter: Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        return annotation.strip("'\"").removesuffix(" | None").rpartition(".")[2] == "Effect"
    if annotation is Parameter.empty:
        return parameter.name == "effect"
    return annotation in (Effect, Effect | None)
