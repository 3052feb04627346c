"""A tool's name and parameters, as a model sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from trainsmith.errors import UsageError

JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}
_DEEPEST = 8
_SUPPORTED = (
    "must be int, float, str or bool, a Literal or Enum of one of those, a list[...], "
    "a TypedDict or a dict of parameters; `| None` makes any of them optional"
)


@dataclass(frozen=True)
class Parameter:
    """One parameter, or the items of a list. An optional one may be left out, or be null."""

    kind: type
    required: bool = True
    choices: tuple[Any, ...] = ()
    items: "Parameter | None" = None
    fields: "Mapping[str, Parameter] | None" = None

    @property
    def annotation(self) -> str:
        """The type as Python source, without `| None`. It needs only built-ins and `Literal`."""
        if self.choices:
            return f"Literal[{', '.join(map(repr, self.choices))}]"
        return f"list[{self.items.annotation}]" if self.items else self.kind.__name__

    def __str__(self) -> str:
        if self.fields is not None:
            text = f"{{{_listed(self.fields)}}}"
        else:
            text = f"list[{self.items}]" if self.items else self.annotation
        return text if self.required else f"{text} | None"

    def schema(self) -> dict[str, Any]:
        """The type as JSON Schema."""
        if self.fields is not None:
            return {
                "type": "object",
                "properties": {name: field.schema() for name, field in self.fields.items()},
                "required": [name for name, field in self.fields.items() if field.required],
            }
        if self.items:
            return {"type": "array", "items": self.items.schema()}
        choices = {"enum": list(self.choices)} if self.choices else {}
        return {"type": JSON_TYPES[self.kind], **choices}

    def complaint(self, value: Any, path: str) -> str | None:
        """What is wrong with a value, if anything. `path` names it, as in `stops[0].city`."""
        if value is None and not self.required:
            return None
        if self.fields is not None and isinstance(value, Mapping):
            return _fields_complaint(self.fields, value, f"{path}.")
        if self.items and isinstance(value, list):
            found = (self.items.complaint(each, f"{path}[{at}]") for at, each in enumerate(value))
            return next(filter(None, found), None)
        typed = type(value) in ((int, float) if self.kind is float else (self.kind,))
        if self.choices and not (typed and value in self.choices):
            return f"argument {path!r} must be one of {', '.join(map(repr, self.choices))}"
        return None if typed else f"argument {path!r} must be {self.annotation}"


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it.

    `parameters` maps each name to an annotation, such as `int`, `str | None`, `list[str]`, a
    `Literal`, an `Enum` or a `TypedDict`, or to a dict of further parameters. The tool is given
    plain JSON values whatever the annotation.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]

    @cached_property
    def fields(self) -> dict[str, Parameter]:
        """The parameters as read. Raises UsageError for a type that a tool cannot take."""
        return {
            name: _read(annotation, f"{self.name}'s {name}", 0)
            for name, annotation in self.parameters.items()
        }

    def signature(self) -> str:
        """The tool in one line, such as `add(a: int, b: int)`."""
        return f"{self.name}({_listed(self.fields)})"

    def schema(self) -> dict[str, Any]:
        """The tool as a chat template takes it, with its parameters in JSON Schema."""
        return {
            "name": self.name,
            "description": self.description,
            "parameters": Parameter(dict, fields=self.fields).schema(),
        }

    def complaint(self, arguments: Mapping[str, Any]) -> str | None:
        """What is wrong with a call's arguments, if anything."""
        found = _fields_complaint(self.fields, arguments, "")
        return found and f"{found}; use {self.signature()}"


def _listed(fields: Mapping[str, Parameter]) -> str:
    return ", ".join(f"{name}: {field}" for name, field in fields.items())


def _fields_complaint(
    fields: Mapping[str, Parameter], given: Mapping[str, Any], prefix: str
) -> str | None:
    for name in given:
        if name not in fields:
            return f"unexpected argument {prefix + name[:40]!r}"
    for name, field in fields.items():
        if name not in given and field.required:
            return f"missing argument {prefix + name!r}"
        if found := field.complaint(given.get(name), prefix + name):
            return found
    return None


def _read(annotation: Any, where: str, depth: int) -> Parameter:
    if depth > _DEEPEST:
        raise UsageError(f"{where} is nested too deeply, or holds itself")
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and len(inner) == 2 and NoneType in inner:
        kind = next(each for each in inner if each is not NoneType)
        return replace(_read(kind, where, depth), required=False)
    if origin is list and len(inner) == 1:
        items = _read(inner[0], f"{where}[]", depth + 1)
        if not items.required:
            raise UsageError(f"{where} is a list, whose items cannot be optional")
        return Parameter(list, items=items)
    if origin is Literal:
        return _one_of(inner, where)
    if isinstance(annotation, Mapping) and all(isinstance(name, str) for name in annotation):
        fields = {n: _read(each, f"{where}.{n}", depth + 1) for n, each in annotation.items()}
        return Parameter(dict, fields=fields)
    if isinstance(annotation, type):
        if annotation in JSON_TYPES:
            return Parameter(annotation)
        if issubclass(annotation, Enum):
            return _one_of(tuple(annotation), where)
        # `is_typeddict` misses the TypedDict of typing_extensions, which pydantic asks for.
        if hasattr(annotation, "__optional_keys__"):
            return _read(_keys_of(annotation, where), where, depth)
    raise UsageError(f"{where} {_SUPPORTED}")


def _one_of(members: tuple[Any, ...], where: str) -> Parameter:
    values = tuple(each.value if isinstance(each, Enum) else each for each in members)
    choices = tuple(value for value in values if value is not None)
    kinds = {type(value) for value in choices}
    if len(kinds) != 1 or not kinds <= JSON_TYPES.keys():
        raise UsageError(f"{where} must have choices of one type: int, float, str or bool")
    return Parameter(kinds.pop(), required=len(choices) == len(values), choices=choices)


def _keys_of(typed_dict: Any, where: str) -> dict[str, Any]:
    try:
        plain, marked = (get_type_hints(typed_dict, include_extras=keep) for keep in (False, True))
    except NameError as error:
        raise UsageError(f"{where} has an annotation that cannot be read: {error}") from None
    # With postponed annotations, `__optional_keys__` overlooks Required and NotRequired.
    optional = {
        name
        for name, hint in marked.items()
        if get_origin(hint) is NotRequired
        or (name in typed_dict.__optional_keys__ and get_origin(hint) is not Required)
    }
    return {name: hint | None if name in optional else hint for name, hint in plain.items()}
