"""A tool's arguments: their schema, their validation, and their form in the log."""

import inspect
import json
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from ledger.errors import InvalidTool, InvalidValue, LedgerError
from ledger.log import codec
from ledger.tool.hooks import parameters_of, wants_effect

if TYPE_CHECKING:
    import pydantic

Json = dict[str, Any]


class BadArguments(LedgerError):
    """A tool's arguments are not valid. Its text is for the model, which can correct them."""


@dataclass(frozen=True)
class ValidArguments:
    """What `tool.validate` returns. `run.call` takes it, and then uses exactly these `values`.

    Validating twice might give others, since a default may be new each time. Treat it as
    read-only.
    """

    values: Json
    _given: Json = field(repr=False)
    _tool: object = field(repr=False)


def as_json(args: object) -> Json:
    """The arguments as given, as a JSON object. Models often give one as text."""
    try:
        if isinstance(args, str):
            args = json.loads(args or "{}")
        if not isinstance(args, Mapping):
            raise BadArguments(f"They must be an object, not {type(args).__name__}.")
        given: Json = codec.loads(codec.encode_loosely(dict(args), "args"))
    except InvalidValue as error:
        raise BadArguments(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise BadArguments(f"They are not valid JSON: {error}.") from error
    return given


def problems_in(error: "pydantic.ValidationError") -> str:
    problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
    return "; ".join(problems) + "."


class SchemaArguments:
    """Arguments described by someone else's JSON schema. Checking their values is left to them."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.names: Collection[str] = list(schema.get("properties", ()))

    def normalise(self, given: Json) -> Json:
        """The arguments as the log keeps them."""
        if missing := [name for name in self.schema.get("required", ()) if name not in given]:
            raise BadArguments("; ".join(f"{name}: Field required" for name in missing) + ".")
        return given

    def load(self, logged: Json) -> dict[str, Any]:
        """The logged arguments as functions get them: a new copy each time."""
        loaded: Json = codec.clone(logged)
        return loaded


class SignatureArguments(SchemaArguments):
    """Arguments that pydantic validates from a function's signature.

    A function only ever gets what was loaded back from the log. So a delivery made next week
    by another process has exactly the arguments that were approved today.
    """

    def __init__(self, function: Callable[..., Any], tool: str) -> None:
        parameters = [each for each in parameters_of(function, tool) if not wants_effect(each)]
        for each in parameters:
            if each.kind == Parameter.VAR_KEYWORD:
                raise InvalidTool(f"{tool} takes **{each.name}. Name each argument instead.")
            if each.name in ("self", "cls") and each.annotation is Parameter.empty:
                raise InvalidTool(f"{tool} takes {each.name}. Use tool(instance.{tool}) instead.")
        try:
            hints = _hints(function, parameters)
            fields = tuple((e.name, hints.get(e.name, Any), e.default) for e in parameters)
            build = _kept_model if _is_hashable(fields) else _kept_model.__wrapped__
            self._model, schema = build(tool, fields, repr(fields))
            super().__init__(schema)
        except Exception as error:
            raise InvalidTool(
                f"The arguments of {tool} must have types that JSON can carry, defined at module "
                f"level. Get clients and connections from effect.deps. ({_first_line(error)})"
            ) from error
        self.names = [each.name for each in parameters]
        self._has_sets = "uniqueItems" in str(self.schema)

    def normalise(self, given: Json) -> Json:
        valid = self._validate(given)
        dump = partial(valid.model_dump, by_alias=True, round_trip=True, warnings=False)
        try:
            logged: Json = dump(mode="json")
            if self._has_sets:
                logged = codec.sort_sets(dump(), logged)
        except Exception as error:  # A lone surrogate in a key, or a serializer's own error.
            raise BadArguments(f"They cannot be written as JSON: {_first_line(error)}") from error
        if logged != given and _loosely(self._validate(logged)) != _loosely(valid):
            raise BadArguments(
                "They would not come back equal from the log. A secret cannot be an argument "
                "(use effect.deps), and a validator must accept its own output."
            )
        return logged

    def load(self, logged: Json) -> dict[str, Any]:
        valid = self._validate(codec.clone(logged))
        return dict(zip(self.names, vars(valid).values(), strict=True))

    def _validate(self, args: Json) -> "pydantic.BaseModel":
        import pydantic

        try:
            return self._model.model_validate(args, strict=False)
        except pydantic.ValidationError as error:
            raise BadArguments(problems_in(error)) from error
        except Exception as error:  # From a validator.
            raise BadArguments(f"{type(error).__name__}: {error}") from error


@lru_cache(maxsize=256)
def _kept_model(
    tool: str, fields: tuple[tuple[str, Any, Any], ...], spelling: str
) -> tuple[type["pydantic.BaseModel"], Json]:
    """A model and its schema take milliseconds, and kits declare the same tools again and again.

    `spelling` keeps apart the fields that are equal but not alike, as with defaults of 1 and True.
    """
    # The fields are numbered, so that an argument may be called `schema` or `_id`.
    import pydantic

    numbered: dict[str, Any] = {
        f"field_{number}": (
            Annotated[hint, pydantic.Field(alias=name)],
            ... if default is Parameter.empty else default,
        )
        for number, (name, hint, default) in enumerate(fields)
    }
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)
    model = pydantic.create_model(tool, __config__=config, **numbered)
    return model, model.model_json_schema()


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _loosely(value: Any) -> Any:
    """For comparing: a `Sequence` whose default is `()` may well come back as a list."""
    import pydantic

    if isinstance(value, pydantic.BaseModel):
        return type(value), _loosely(list(value))
    return list(map(_loosely, value)) if isinstance(value, list | tuple) else value


def _hints(function: Callable[..., Any], parameters: list[Parameter]) -> dict[str, Any]:
    """The parameters' types, with strings resolved. The return type need not resolve."""
    written = {each.name: each.annotation for each in parameters}
    written = {name: hint for name, hint in written.items() if hint is not Parameter.empty}
    inner = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    holder: Any = SimpleNamespace(__annotations__=written)
    return typing.get_type_hints(holder, scope, include_extras=True)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". Set ")[0]
