"""Finds a family by its name or file, and makes its tasks.

An installed family comes from the entry point group `trainsmith.families`. A user's file is first
copied by `copies`. A Python file is then run, and so is trusted; a TOML file names data.
"""

import inspect
import sys
import traceback
from functools import cache
from importlib.metadata import distribution, entry_points
from pathlib import Path
from types import ModuleType

from trainsmith.errors import UsageError
from trainsmith.tasks import ENTRY_POINT_GROUP, Family, Item, Level, Task
from trainsmith.tasks.copies import FamilyCopy, find_copy, is_family_file, pin
from trainsmith.tasks.data.spec import make_data_task, parse_data_spec, split_with_scorer
from trainsmith.tasks.data.task import DataTask, SameTask

_PREFIX = "trainsmith_family_"


def installed_families() -> list[str]:
    """The names of the families that installed packages register."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def is_bundled_family(name: str) -> bool:
    """Whether the family comes with trainsmith."""
    return name in distribution("trainsmith").entry_points.select(group=ENTRY_POINT_GROUP).names


def load_family(name: str) -> Family:
    """An installed family, one in a file of the user's, or a run's stored copy of such a file."""
    if is_family_file(name) or "@" in name:
        return _load_copy(pin(name))
    return _load_installed(name)


def make_task(family: str, variant: int, level: Level) -> Task:
    """Make one task of a family.

    Raises UsageError for mistakes whose traceback would not pass through the family's own code.
    """
    maker = load_family(family).task
    try:
        inspect.signature(maker).bind(variant, level)
    except TypeError:
        raise UsageError(f"{family}: Family takes a function of a variant and a level") from None
    task = maker(variant, level)
    if not isinstance(task, Task):
        raise UsageError(f"{family} gives {type(task).__name__}, not a trainsmith.Task")
    for tool in task.tools:
        try:
            tool.schema()
        except UsageError as error:
            raise UsageError(f"{family}: {error}") from None
    return task


def data_task(family: str) -> DataTask | None:
    """The one task of a family that was made from a file of data; otherwise None."""
    maker = load_family(family).task
    return maker.task if isinstance(maker, SameTask) else None


def data_family(copy: FamilyCopy) -> Family:
    """The family of a copied TOML file and its rows."""
    spec = parse_data_spec(copy.path, copy.source)
    splits, scorer = copy.splits, copy.scorer
    if splits is None or scorer is None:
        # Format 1 stored the questions unsplit.
        splits, scorer = split_with_scorer(spec, [Item(*pair) for pair in copy.questions], [])
    task = make_data_task(spec, splits, scorer)
    return Family(Path(copy.path).stem, SameTask(task), held_out=spec.held_out)


def blame(error: BaseException) -> str | None:
    """Describe an error by its last line in a family's file. None if it passed through none."""
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(_PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {error}" if places else None


@cache
def _load_installed(name: str) -> Family:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        if name.lower().endswith((".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx", ".gz")):
            raise UsageError(
                f"{name[:200]} needs a description to be a family: make one with "
                "`trainsmith family new NAME --questions FILE --description TEXT`"
            )
        raise UsageError(
            f"no task family named {name[:100]!r}; installed: {', '.join(installed_families())}. "
            "For one of your own, give its .py or .toml file"
        )
    try:
        family = installed[name].load()
    except Exception as error:
        raise UsageError(f"the entry point for {name!r} does not load: {error!r}") from error
    if not isinstance(family, Family):
        raise UsageError(f"the entry point for {name!r} is not a trainsmith.Family")
    return family


@cache
def _load_copy(name: str) -> Family:
    copy = find_copy(name)
    return data_family(copy) if copy.path.lower().endswith(".toml") else _python_family(copy, name)


def _python_family(copy: FamilyCopy, name: str) -> Family:
    module = ModuleType(_PREFIX + name.replace("@", "_"))
    module.__file__ = copy.path
    # Dataclasses look their module up by name.
    sys.modules[module.__name__] = module
    try:
        exec(compile(copy.source, copy.path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise UsageError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(blame(error) or f"{copy.path}: {error!r}") from None
    family = getattr(module, "family", None)
    if not isinstance(family, Family):
        raise UsageError(f"{copy.path} must set `family = trainsmith.Family(name, make_task)`")
    return family
