"""The folder that `teach` and `train --out` hand back: a model, its job, its scores and a card."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trainsmith.config import EvalConfig
from trainsmith.results.export.adapter import move_into
from trainsmith.results.export.model import write_model
from trainsmith.results.export.model_card import SCORES_FILE, CardRow, model_card
from trainsmith.sandbox.folders import ENVIRONMENT, INSTRUCTIONS, write_job
from trainsmith.tasks import Task
from trainsmith.tasks.data.task import DataTask
from trainsmith.types import JobFiles


@dataclass(frozen=True)
class TrainedModel:
    """All that goes into a trained model's folder.

    `sampling` is how it was scored, and `origin` a sentence on where its job came from. The folder
    may be shared, so `scores` must hold none of the user's rows. `earlier_jobs` are those of the
    rounds whose model the job went on from, by name. `exported` weights are those of another such
    folder.
    """

    base_model: str
    weights: Path
    job: JobFiles
    task: Task
    sampling: EvalConfig
    origin: str
    rows: list[CardRow]
    scores: dict[str, Any]
    earlier_jobs: dict[str, JobFiles] = field(default_factory=dict)
    exported: bool = False


def write_folder(model: TrainedModel, target: Path) -> None:
    """Write the model, its job, its scores and its card. No half-written file appears."""
    task, sampling = model.task, model.sampling
    with TemporaryDirectory(dir=target.parent, prefix=".model-") as scratch:
        write_model(
            draft := Path(scratch),
            model.base_model,
            model.weights,
            system=task.system if isinstance(task, DataTask) else None,
            temperature=sampling.temperature,
            max_new_tokens=sampling.max_turn_tokens,
            exported=model.exported,
        )
        jobs = {"job": model.job} | {f"job-{name}": job for name, job in model.earlier_jobs.items()}
        for folder, job in jobs.items():
            write_job({name: job[name] for name in job if name != INSTRUCTIONS}, draft / folder)
        tools = [tool.schema() for tool in task.tools]
        scores = {"format_version": 1, **model.scores, "tools": tools}
        (draft / SCORES_FILE).write_text(json.dumps(scores, indent=2))
        origin = model.origin
        if earlier := ", ".join(f"`{folder}/`" for folder in jobs if folder != "job"):
            origin += f" Before it, the model was trained by {earlier}."
        about = model.base_model, origin, model.rows, sampling, _how_to_ask(task)
        card = model_card(
            target.name, *about, has_code=any(ENVIRONMENT in job for job in jobs.values())
        )
        (draft / "README.md").write_text(card, encoding="utf-8", errors="replace")
        # The scores say that the folder is whole.
        move_into(draft, target, last=SCORES_FILE)


def _how_to_ask(task: Task) -> str:
    if task.tools:
        return f"Send the tools that `{SCORES_FILE}` lists with it, as `tools`."
    if isinstance(task, DataTask) and task.splits.train[0].tools:
        return (
            "Send the tools that it may call with it, as `tools`. Write them as in the training "
            "file, with JSON Schema's names for their types."
        )
    return (
        "Word it as in training: a question that was made of several columns has a line for each, "
        "as `column: value`."
    )
