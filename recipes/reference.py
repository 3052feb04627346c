"""Rewrites the generated parts of docs/reference.md from the code: `make docs`.

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`. The rest of the page is prose.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer._click import Parameter

from trainsmith.config import RunConfig
from trainsmith.loop.authority import OPERATOR_KEYS
from trainsmith.loop.setup import CHANGEABLE
from trainsmith.settings import PRESETS, preset_values
from trainsmith_cli.commands import command_tree

PAGE = Path(__file__).parents[1] / "docs/reference.md"


def regenerate(page: str) -> str:
    """Return the page with each generated part brought up to date."""
    parts = {"commands": _commands, "settings": _settings, "presets": _presets}
    return re.sub(
        r"(<!-- generated: (\w+) -->).*?(<!-- end -->)",
        lambda found: "\n\n".join([found[1], *parts[found[2]](), found[3]]),
        page,
        flags=re.DOTALL,
    )


def _commands() -> Iterator[str]:
    for title, commands in command_tree().items():
        rows = (
            (f"`{' '.join([name, *map(_usage, each.params)])}`", " ".join(str(each.help).split()))
            for name, each in commands.items()
        )
        yield _table((title, "Does"), rows)


def _usage(parameter: Parameter) -> str:
    if parameter.param_type_name == "argument":
        usage = f"{parameter.metavar}{' ...' * (parameter.nargs == -1)}"
    else:
        usage = f"{parameter.opts[0]} {parameter.metavar or ''}".strip()
    return usage if parameter.required else f"[{usage}]"


def _settings() -> Iterator[str]:
    sections: dict[str, type[BaseModel]] = {"": RunConfig}
    for name, field in RunConfig.model_fields.items():
        if isinstance(field.default, BaseModel):
            sections[f"{name}."] = type(field.default)
    for prefix, section in sections.items():
        rows = (
            _setting(prefix + name, field)
            for name, field in section.model_fields.items()
            if not isinstance(field.default, BaseModel)
        )
        if prefix:
            yield f"### {prefix[:-1]}"
            yield str(section.__doc__)
        yield _table(("Key", "Default", "Meaning"), rows)


def _setting(key: str, field: FieldInfo) -> tuple[str, str, str]:
    if not field.description:
        raise ValueError(f"{key} needs a description in trainsmith/config.py")
    marks = " †" * (key in CHANGEABLE) + " ‡" * (key in OPERATOR_KEYS)
    default = "" if field.default is None else f"`{json.dumps(field.default)}`"
    meaning = field.description
    if get_origin(field.annotation) is Literal:
        meaning += ": " + ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    for rule in field.metadata:
        # A bound of 1 only says that the value is a share.
        if getattr(rule, "le", 1) > 1:
            meaning += f"; at most {rule.le:,}"
    return f"`{key}`{marks}", default, meaning


def _presets() -> Iterator[str]:
    defaults = preset_values({})
    values: dict[str, dict[str, Any]] = {name: preset_values({"preset": name}) for name in PRESETS}
    for name, preset in values.items():
        lines = [f"{key} = {json.dumps(v)}" for key, v in preset.items() if v != defaults[key]]
        if lines:
            yield f"### The {name} preset"
            yield "\n".join(["```toml", *lines, "```"])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    PAGE.write_text(regenerate(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
