"""Starts the study that a client asks for, on the terms of whoever started the server.

A client names a task and a folder, and no setting. So it can neither raise the cap nor weaken the
sandbox.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainsmith.billing.spend import spend
from trainsmith.config import UNTRAINED
from trainsmith.errors import UsageError
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.study.custody import exported_weights
from trainsmith.results.study.delivery import already_delivered
from trainsmith.runs.run import Run, other_runs, record_slot
from trainsmith.settings import Settings
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith.tasks.data.spec import DataSpec, parse_data_spec
from trainsmith.tasks.loading import installed_families
from trainsmith.tasks.scaffold import new_data_family
from trainsmith.utils.seeds import digest
from trainsmith.utils.text_files import read_text
from trainsmith_cli.launch.driver import as_run_name
from trainsmith_cli.output.text import usd
from trainsmith_cli.teach.teach import open_teach

# Each call is a turn. The context is the client's own affair, and only sizes the feedback.
_DEFAULTS: Settings = {"agent.max_turns": 200, "agent.max_context_tokens": 200_000}
_AGENT: Settings = {"agent.policy": "mcp", "agent.model": "mcp"}
_CAP = "budget.usd"
_LONGEST_SPEC = 100_000


@dataclass(frozen=True)
class Terms:
    """What the server's command line has settled. With a `family`, a client can name no other."""

    home: Home
    settings: Settings
    family: str | None = None
    variant: int = 0


def open_study(terms: Terms, asked: Mapping[str, Any]) -> tuple[Run, Path]:
    """Create or find the study for a client's arguments. Return it, and its model's folder."""
    home, given = terms.home, {key: value for key, value in asked.items() if value is not None}
    out = given.pop("out", None)
    if terms.family and given:
        raise UsageError("this server has one task; give only `out`, or nothing")
    family = terms.family or _family(home, given)
    folder = _inside(home, out or f"{family.partition('@')[0]}-model")
    # The same task and folder again is the same episode.
    mark = digest(family, terms.variant, str(folder), terms.settings.get("seed"))[:6]
    name = as_run_name(f"mcp-{folder.name[:60]}-{mark}")
    exists = record_slot(home.store, name).find() is not None
    if not (exists and already_delivered(Run(home.store, name), folder)):
        empty_target(folder)
        if exists:
            # It raises if the model's only copy is gone, which the driver could only log.
            exported_weights(Run(home.store, name))
    settings = ({} if exists else _DEFAULTS) | terms.settings | _AGENT
    # Or two servers that start together would each take the whole cap.
    with FileLock(home.folder("mcp") / "opening.lock"):
        if isinstance(cap := settings.get(_CAP), int | float) and cap > 0:
            settings[_CAP] = _cap_left(home, cap, name)
        return open_teach(home, settings, UNTRAINED, family, terms.variant, name=name), folder


def _family(home: Home, given: dict[str, Any]) -> str:
    if not (task := given.pop("task", None)):
        raise UsageError("give `task`: a file of examples, a family's .toml file, or its name")
    is_family = task in installed_families() or task.lower().endswith(".toml")
    if is_family and (unused := sorted(given.keys() - {"description"})):
        raise UsageError(f"`{unused[0]}` goes with a file of examples; a family has its own")
    if task in installed_families():
        return str(task)
    file = _inside(home, task)
    if file.suffix.lower() == ".py":
        raise UsageError(
            "a Python family runs outside the sandbox, so only the user can name one, with "
            "`trainsmith mcp --family`"
        )
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    keys: dict[str, Any] = {}
    if file.suffix.lower() != ".toml":
        file, keys = _family_file(home, file, given)
    spec = parse_data_spec(str(file), read_text(file, _LONGEST_SPEC))
    _refuse_other_keys(file, spec, keys)
    # A client can have a family's file written, as part of a job.
    for name in filter(None, (spec.questions, spec.test)):
        if name.startswith(("hf:", "~")):
            raise UsageError(f"only the user can name {file}, with `trainsmith mcp --family`")
        _inside(home, str(file.parent / name))
    return pin(str(file))


def _family_file(home: Home, examples: Path, given: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Write the family's file beside the examples, as `family new` does, unless it is there.

    Return it, and any keys that a file which was there must agree with.
    """
    stem = re.sub(r"^[^A-Za-z]*|[^A-Za-z0-9_-]", "", examples.stem)[:60] or "task"
    path, keys = examples.with_name(f"{stem}.toml"), given | {"questions": str(examples)}
    if test := keys.get("test"):
        keys["test"] = str(_inside(home, test))
    if path.exists():
        return path, keys
    if not keys.get("description"):
        raise UsageError("give a `description` of what the model is to learn")
    return new_data_family(str(path), keys)[0], {}


def _refuse_other_keys(path: Path, spec: DataSpec, keys: dict[str, Any]) -> None:
    # A client words its description anew each time, and must still find its episode.
    for key in keys.keys() - {"description"}:
        stated = getattr(spec, key)
        if stated and key in {"questions", "test"}:
            stated = str((path.parent / stated).resolve())
        if stated != keys[key]:
            raise UsageError(f"{path} exists with another `{key}`; give it as `task`, or delete it")


def _inside(home: Home, name: str) -> Path:
    """A client without a shell of its own gains no way to the user's other files through us."""
    here = Path.cwd().resolve()
    try:
        path = (here / name).resolve()
    except (OSError, ValueError, RuntimeError):
        raise UsageError(f"{name[:200]!r} is not a path") from None
    if not path.is_relative_to(here):
        raise UsageError(f"{name[:200]!r} must be in {here}")
    hidden = any(part.startswith(".") for part in path.relative_to(here).parts)
    if hidden or path.is_relative_to(home.path):
        raise UsageError(f"{name[:200]!r} is hidden, or is part of trainsmith's own state")
    return path


def _cap_left(home: Home, cap: float, name: str) -> float:
    """The cap covers every MCP episode, or a client could raise it by starting another."""
    taken = {}
    for other in other_runs(home.store, name):
        if other.config.agent.policy == "mcp" and other.config.is_paid:
            spent, its_cap = spend(other), other.config.budget.usd or 0
            used = spent.runpod + spent.reserved
            ended = other.state in {"finished", "cancelled"}
            taken[other.name] = used if ended else max(used, its_cap)
    if (left := cap - sum(taken.values())) < 0.01:
        raise UsageError(
            f"the cap of {usd(cap)} is spent or held by other episodes: {', '.join(taken)}. Only "
            "the user can raise it, or free what an unfinished one holds with `trainsmith cancel`"
        )
    return left
