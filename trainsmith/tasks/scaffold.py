"""Writes a first family for the user to change."""

import os
import re
from pathlib import Path

import tomli_w

from trainsmith.errors import UsageError
from trainsmith.tasks.questions import read_listed_questions

_STARTER = Path(__file__).with_name("starter.py")
_OPTIONS = """
# question_column = "question"
# answer_column = "answer"
# match = "ending"  # or "exact": the reply must be the answer and nothing else
"""


def scaffold(name: str, questions: str | None, description: str | None) -> Path:
    """`name` may begin with folders. No file is written over."""
    suffix = ".py" if questions is None else ".toml"
    path = Path(name.removesuffix(suffix) + suffix).expanduser()
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", path.stem):
        raise UsageError("a family's name has up to 60 letters, digits, _ and -, from a letter")
    if path.exists():
        raise UsageError(f"{path} exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    if questions is None:
        path.write_text(_STARTER.read_text().replace('"starter"', f'"{path.stem}"'))
        return path
    beside = os.path.relpath(Path(questions).expanduser().resolve(), path.parent.resolve())
    text = tomli_w.dumps({"description": description, "questions": beside}) + _OPTIONS
    path.write_text(text, encoding="utf-8")
    try:
        read_listed_questions(path, text)
    except UsageError as error:
        # It stays, since some causes are mended by a setting in it.
        raise UsageError(f"wrote {path}, but it does not load yet: {error}") from None
    return path
