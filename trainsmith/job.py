"""A job as files: the rules for their names and sizes, the template, and reading one from disk."""

import os
import re
from functools import cache
from pathlib import Path

from trainsmith.config import AgentConfig
from trainsmith.errors import UsageError
from trainsmith.records import JobFiles
from trainsmith.toml_text import decode_text

ENVIRONMENT, CONFIG, INSTRUCTIONS = "environment.py", "config.toml", "INSTRUCTIONS.md"
MAX_PATH_LENGTH = 120


def clean_path(path: str) -> str:
    """The path in its one spelling. Raises ValueError unless it stays inside the job."""
    parts = [part for part in path.split("/") if part not in {"", "."}]
    if path.startswith(("/", "~")) or ".." in parts:
        raise ValueError("paths must stay inside the workspace; use one such as environment.py")
    if not parts or len(path.encode(errors="replace")) > MAX_PATH_LENGTH:
        raise ValueError(f"a path must have 1 to {MAX_PATH_LENGTH} characters")
    if not all(re.fullmatch(r"[\w .-]+", part) for part in parts):
        raise ValueError("a path may hold only letters, digits, spaces and . _ - /")
    return "/".join(parts)


@cache
def _template() -> JobFiles:
    package = Path(__file__).parent
    # A wheel carries the template inside the package; a checkout keeps it at the top level.
    folder = (
        package / "template" if (package / "template").is_dir() else package.parent / "template"
    )
    names = (INSTRUCTIONS, CONFIG, ENVIRONMENT)
    return {name: (folder / name).read_text(encoding="utf-8") for name in names}


def template_files() -> JobFiles:
    return dict(_template())


def read_job(folder: str | Path, limits: AgentConfig | None = None) -> JobFiles:
    """A job folder's text files, held to the same limits as the agent's workspace."""
    limits = limits or AgentConfig()
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder; a job is one with {ENVIRONMENT} and {CONFIG}")
    files: JobFiles = {}
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__pycache__")
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if len(files) == limits.max_files:
                raise UsageError(f"{root} has over {limits.max_files} files (agent.max_files)")
            try:
                name = clean_path(path.relative_to(root).as_posix())
                files[name] = _read_text(path, limits.max_file_bytes)
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot use {path}: {error}") from None
    return files


def write_job(files: JobFiles, folder: Path) -> None:
    for name, text in files.items():
        path = folder / clean_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def _read_text(path: Path, max_bytes: int) -> str:
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it is over {max_bytes:,} bytes (agent.max_file_bytes)")
    try:
        return decode_text(path.read_bytes())
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
