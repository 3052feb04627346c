"""The read-only files that a data task adds to every job: its training rows and its scorer.

They are added when a job is probed or trained, and are never stored with an episode's turns.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from trainsmith.config import JobLimits
from trainsmith.jobs.sft_data import row_line
from trainsmith.jobs.stages import TRAIN_ROWS
from trainsmith.tasks import Task
from trainsmith.tasks.data.task import DataTask
from trainsmith.types import JobFiles

SCORER = "task/scorer.py"
# A job travels to its pod in one request.
_MOST_ROW_BYTES = 16_000_000

_SCORER_SOURCE = '''\
"""The eval's own scorer, as a reward for RL."""

import json
from pathlib import Path

from datasets import Dataset

from trainsmith.tasks.scorers import Scorer

SCORER = {scorer!r}


def reward(completion, info, state):
    """1 if the last message is whole and gives one of `info["answers"]`, and otherwise 0."""
    if not completion or state.get("is_truncated"):
        return 0.0
    text = completion[-1].get("content") or ""
    for call in completion[-1].get("tool_calls") or ():
        name = json.dumps(call.name)
        text += f'<tool_call>{{{{"name": {{name}}, "arguments": {{call.arguments}}}}}}</tool_call>'
    return SCORER.score(info["answers"], text)


def dataset(*names):
    """Files of chat rows with their `answers`, as the dataset that `reward` expects."""
    rows = []
    for name in names or ["{rows}"]:
        lines = (Path(__file__).parents[1] / name).read_text().split("\\n")
        for row in map(json.loads, filter(None, lines)):
            tools = [dict(description="") | tool["function"] for tool in row.get("tools", ())]
            info = json.dumps(dict(answers=row["answers"], tool_defs=tools))
            # verifiers refuses a tool's result that has no id.
            prompt = [
                dict(tool_call_id="") | message if message["role"] == "tool" else message
                for message in row["messages"][:-1]
            ]
            rows.append(dict(prompt=prompt, answer=row["answers"][0], info=info))
    return Dataset.from_list(rows)
'''


def task_files(task: Task | None, limits: JobLimits) -> JobFiles:
    """The files that a task adds to a job. Only a data task has any."""
    return dict(_data_files(task, limits.max_dataset_rows)) if isinstance(task, DataTask) else {}


def with_task_files(files: JobFiles, task: Task | None, limits: JobLimits) -> JobFiles:
    """The job as it is probed and trained."""
    return task_files(task, limits) | files


def _first_lines(lines: Iterable[str], most_bytes: int) -> str:
    """As many whole lines as fit."""
    kept = []
    for line in lines:
        if (most_bytes := most_bytes - len(line.encode())) < 0:
            break
        kept.append(line)
    return "".join(kept)


@lru_cache(maxsize=8)
def _data_files(task: DataTask, max_rows: int) -> JobFiles:
    files = {SCORER: _SCORER_SOURCE.format(scorer=task.scorer, rows=TRAIN_ROWS)}
    if task.shares_rows:
        lines = (row_line(item, item.right_reply) for item in islice(task.splits.train, max_rows))
        files[TRAIN_ROWS] = _first_lines(lines, _MOST_ROW_BYTES)
    return files
