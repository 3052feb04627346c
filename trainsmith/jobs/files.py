"""A job as files: the rules for their names and sizes, the template, and reading one from disk."""

import os
from functools import cache
from pathlib import Path

from trainsmith.config import AgentConfig
from trainsmith.errors import UsageError
from trainsmith.sandbox.folders import (
    CONFIG,
    ENVIRONMENT,
    INSTRUCTIONS,
    clean_path,
)
from trainsmith.types import JobFiles
from trainsmith.utils.text_files import read_text


@cache
def _template() -> JobFiles:
    package = Path(__file__).parents[1]
    # A wheel carries the template inside the package; a checkout keeps it at the top level.
    folder = (
        package / "template" if (package / "template").is_dir() else package.parent / "template"
    )
    names = (INSTRUCTIONS, CONFIG, ENVIRONMENT)
    return {name: (folder / name).read_text(encoding="utf-8") for name in names}


def template_files() -> JobFiles:
    """The files that the agent's workspace starts with."""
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
                # A pipe would be waited on for ever.
                if not path.is_file():
                    raise ValueError("it is not a regular file")
                files[name] = read_text(path, limits.max_file_bytes, " (agent.max_file_bytes)")
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot use {path}: {error}") from None
    return files
