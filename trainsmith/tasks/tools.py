"""A tool's name and parameters, as a model sees them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: Mapping[str, type]

    def signature(self) -> str:
        parameters = ", ".join(f"{name}: {kind.__name__}" for name, kind in self.parameters.items())
        return f"{self.name}({parameters})"

    def schema(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "parameters": {
                "type": "object",
                "properties": {
                    name: {"type": JSON_TYPES[kind]} for name, kind in self.parameters.items()
                },
                "required": list(self.parameters),
            },
        }

    def complaint(self, arguments: Mapping[str, Any]) -> str | None:
        """What is wrong with a call's arguments, if anything."""
        for name in arguments:
            if name not in self.parameters:
                return f"unexpected argument {name[:40]!r}; use {self.signature()}"
        for name, kind in self.parameters.items():
            if name not in arguments:
                return f"missing argument {name!r}; use {self.signature()}"
            if type(arguments[name]) not in ((int, float) if kind is float else (kind,)):
                return f"argument {name!r} must be {kind.__name__}; use {self.signature()}"
        return None
