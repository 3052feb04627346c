"""Train an agent that trains models.

Names load on first use: the sandbox's parent process imports a corner of this package, and must
not load the store, a family or torch along with it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainsmith.config import RewardConfig, RunConfig
    from trainsmith.config_loading import load_config
    from trainsmith.errors import JobFault, TrainsmithError, UsageError
    from trainsmith.export.folder import export_adapter
    from trainsmith.job import read_job
    from trainsmith.probe import check_job
    from trainsmith.records import EpisodeResult, Problem, Verdict
    from trainsmith.report import write_report
    from trainsmith.reward import episode_reward
    from trainsmith.runs import Run, open_run
    from trainsmith.tasks import CallTool, Family, Item, Level, Task
    from trainsmith.tasks.checker import check_family
    from trainsmith.tasks.loading import load_family
    from trainsmith.tasks.tools import ToolSpec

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
    "config_loading": ("load_config",),
    "errors": ("JobFault", "TrainsmithError", "UsageError"),
    "export.folder": ("export_adapter",),
    "job": ("read_job",),
    "tasks.checker": ("check_family",),
    "probe": ("check_job",),
    "records": ("EpisodeResult", "Problem", "Verdict"),
    "report": ("write_report",),
    "reward": ("episode_reward",),
    "runs": ("Run", "open_run"),
    "tasks": ("CallTool", "Family", "Item", "Level", "Task"),
    "tasks.loading": ("load_family",),
    "tasks.tools": ("ToolSpec",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
