"""Parses and writes TOML, with its keys named by dots."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')(?:\s*\.\s*(?:[\w-]+|"[^"]*"|'[^']*'))*+"""
_HEADER = re.compile(rf"\s*+\[\[?\s*+({_KEY})\s*+\]")
_ASSIGNMENT = re.compile(rf"\s*+({_KEY})\s*+=")


def parse_toml(text: str) -> dict[str, Any]:
    """The document as dotted keys. Raises ValueError, with the line where there is one."""
    try:
        return flatten(tomllib.loads(text.removeprefix("\ufeff")))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys. An empty table stays, as a value."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *tables, leaf = key.split(".")
        table = nested
        for name in tables:
            table = table.setdefault(name, {})
        table[leaf] = value
    return nested


def dotted_table(name: str, flat: Mapping[str, Any]) -> str:
    """One table as TOML, with a line for each key, so that any of them can be edited by itself."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in flat.items())
    return f"[{name}]\n{''.join(lines)}"


def key_lines(text: str) -> dict[str, int]:
    """The line of each table header and assignment, which tomllib does not report."""
    lines: dict[str, int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), start=1):
        if match := _HEADER.match(line):
            table = _plain(match[1]) + "."
            lines.setdefault(table[:-1], number)
        elif match := _ASSIGNMENT.match(line):
            lines.setdefault(table + _plain(match[1]), number)
    return lines


def suggestion(key: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence to append for a misspelt key or one in the wrong table; otherwise nothing."""
    known = list(known)
    leaf = key.rpartition(".")[2]
    same_leaf = [name for name in known if name.rpartition(".")[2] == leaf]
    close = difflib.get_close_matches(key[:100], same_leaf or known, 1, 0 if same_leaf else cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def _plain(key: str) -> str:
    return re.sub(r"""["'\s]""", "", key)
