"""Finds a family by its name or file, and makes its tasks."""

import inspect
from functools import cache
from importlib.metadata import distribution, entry_points

from trainsmith.errors import UsageError
from trainsmith.tasks import ENTRY_POINT_GROUP, Family, Level, Task
from trainsmith.tasks.data_task import DataTask, SameTask


def installed_families() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def is_bundled_family(name: str) -> bool:
    """Whether trainsmith itself installs it."""
    return name in distribution("trainsmith").entry_points.select(group=ENTRY_POINT_GROUP).names


def is_family_file(name: str) -> bool:
    return name.lower().endswith((".py", ".toml"))


def load_family(name: str) -> Family:
    """An installed family, one in a file of the user's, or a run's stored copy of such a file."""
    if is_family_file(name) or "@" in name:
        from trainsmith.tasks.copies import load_copy, pin

        return load_copy(pin(name))
    return _load_installed(name)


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


def make_task(family: str, variant: int, level: Level) -> Task:
    """With a message for the mistakes whose traceback would not pass through the family's code."""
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
