"""Writes a first family for the user to change."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from trainsmith.errors import UsageError
from trainsmith.tasks.data.spec import DataSpec, LoadedData, load_data, parse_data_spec

_STARTER = Path(__file__).with_name("starter.py")


def new_python_family(name: str) -> Path:
    """Writes NAME.py, a working family. `name` may begin with folders."""
    path = _free_path(name, ".py")
    _write(path, _STARTER.read_text().replace('"starter"', f'"{path.stem}"'))
    return path


def new_data_family(name: str, keys: Mapping[str, Any]) -> tuple[Path, DataSpec, LoadedData]:
    """Write NAME.toml with these `keys`, once the files that they name have been read."""
    path, keys = _free_path(name, ".toml"), dict(keys)
    spec = parse_data_spec(str(path), tomli_w.dumps(keys))
    data = load_data(spec, Path())
    for key in {"questions", "test"} & set(keys):
        if (file := Path(keys[key]).expanduser()).exists():
            keys[key] = os.path.relpath(file.resolve(), path.parent.resolve())
    # Written down, so that a column which is added later cannot change what the task is.
    columns = data.questions.columns
    if columns.question and columns.answer:
        keys |= {"question_column": list(columns.question), "answer_column": columns.answer}
    _write(path, tomli_w.dumps(keys))
    return path, spec, data


def _free_path(name: str, suffix: str) -> Path:
    path = Path(name.removesuffix(suffix) + suffix).expanduser()
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", path.stem):
        raise UsageError("a family's name has up to 60 letters, digits, _ and -, from a letter")
    if path.exists():
        raise UsageError(f"{path} exists; choose another name")
    return path


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
