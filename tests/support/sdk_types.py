"""Holds a request to an SDK's typed dictionaries. Unlike pydantic, it refuses unknown keys."""

from collections.abc import Iterable
from functools import cache
from types import UnionType
from typing import Literal, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


def conforms(value, kind):
    origin, parts = get_origin(kind), get_args(kind)
    if origin in {Union, UnionType, Required}:
        return any(conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(conforms(each, fields[name]) for name, each in value.items())
        )
    if origin is dict:
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(conforms(each, parts[0]) for each in value)
    return isinstance(value, kind)


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)
