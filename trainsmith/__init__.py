"""Train an agent that trains models.

Names load on first use: the sandbox's parent process imports a corner of this package, and must
not load the store, a family or torch along with it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainsmith.config import RewardConfig, RunConfig
    from trainsmith.errors import JobFault, TrainsmithError, UsageError
    from trainsmith.jobs.files import read_job
    from trainsmith.jobs.probe import check_job
    from trainsmith.results.export.adapter import export_adapter
    from trainsmith.results.report import write_report
    from trainsmith.reward import episode_reward
    from trainsmith.runs.records import EpisodeResult
    from trainsmith.runs.run import Run, open_run
    from trainsmith.settings import load_config
    from trainsmith.tasks import CallTool, Family, Item, Level, Task
    from trainsmith.tasks.checker import check_family
    from trainsmith.tasks.loading import load_family
    from trainsmith.tasks.tools import ToolSpec
    from trainsmith.types import Problem, Verdict

__all__ = [
    "CallTool",
    "EpisodeResult",
    "Family",
    "Item",
    "JobFault",
    "Level",
    "Problem",
    "RewardConfig",
    "Run",
    "RunConfig",
    "Task",
    "ToolSpec",
    "TrainsmithError",
    "UsageError",
    "Verdict",
    "check_family",
    "check_job",
    "episode_reward",
    "export_adapter",
    "load_config",
    "load_family",
    "open_run",
    "read_job",
    "write_report",
]

_MODULES = {
    "config": ("RewardConfig", "RunConfig"),
    "errors": ("JobFault", "TrainsmithError", "UsageError"),
    "jobs.files": ("read_job",),
    "jobs.probe": ("check_job",),
    "results.export.adapter": ("export_adapter",),
    "results.report": ("write_report",),
    "reward": ("episode_reward",),
    "runs.records": ("EpisodeResult",),
    "runs.run": ("Run", "open_run"),
    "settings": ("load_config",),
    "tasks": ("CallTool", "Family", "Item", "Level", "Task"),
    "tasks.checker": ("check_family",),
    "tasks.loading": ("load_family",),
    "tasks.tools": ("ToolSpec",),
    "types": ("Problem", "Verdict"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
