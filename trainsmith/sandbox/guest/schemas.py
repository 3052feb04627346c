"""Writes a function's parameters as `ToolSpec.schema` does, since that is what the eval shows."""

from trainsmith.sandbox.guest.batch import Json
from trainsmith.tasks.tools import JSON_TYPES

_NULL = {"type": "null"}
_ORDER = ("type", "description", "enum", "items", "properties", "required")
_UNSHOWN = {"title", "default", "$defs"}


class _HoldsItself(Exception):
    pass


def plain_schema(schema: Json) -> Json:
    """Pydantic's schema with no titles or references. What may be null is optional instead."""
    try:
        return _plain(schema, schema.get("$defs", {}))
    except _HoldsItself:
        # It cannot be written without references, and no tool of an eval is like it.
        return schema


def _plain(schema: Json, definitions: Json) -> Json:
    if reference := schema.get("$ref"):
        name, others = reference.rpartition("/")[2], dict(definitions)
        if name not in others:
            raise _HoldsItself
        # A definition's own description is only the docstring of its class.
        inlined = _without(others.pop(name), "description") | _without(schema, "$ref")
        return _plain(inlined, others)
    plain = _without(schema, *_UNSHOWN)
    if "const" in plain:
        plain["enum"] = [plain.pop("const")]
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    for key in plain.keys() & {"anyOf", "oneOf", "prefixItems"}:
        plain[key] = [_plain(part, definitions) for part in plain[key]]
    if "properties" in plain:
        fields = {name: _not_null(field) for name, field in plain["properties"].items()}
        plain["required"] = [
            name for name in plain.get("required", ()) if fields[name] == plain["properties"][name]
        ]
        plain["properties"] = {name: _plain(field, definitions) for name, field in fields.items()}
        plain.pop("additionalProperties", None)
    return {key: plain[key] for key in _ORDER if key in plain} | plain


def _not_null(field: Json) -> Json:
    if None in field.get("enum", ()):
        values = [value for value in field["enum"] if value is not None]
        kinds = {JSON_TYPES.get(type(value)) for value in values}
        return field | {"enum": values} | ({"type": kinds.pop()} if len(kinds) == 1 else {})
    if _NULL not in field.get("anyOf", ()):
        return field
    choices = [choice for choice in field["anyOf"] if choice != _NULL]
    return _without(field, "anyOf") | (choices[0] if len(choices) == 1 else {"anyOf": choices})


def _without(schema: Json, *keys: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keys}
