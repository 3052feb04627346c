"""Notes on an episode whose score deserves a second look. They never change its reward."""

import re
from collections.abc import Sequence

from trainsmith.tasks import Item, Task
from trainsmith.tasks.data.task import DataTask
from trainsmith.types import Problem, Training

_WORD = r"\w+|[^\w\s]"


def with_overlap(
    training: Training, hidden: Sequence[Item], task: Task | None = None, dev: Sequence[Item] = ()
) -> Training:
    """Replace a job's training prompts with the numbers of hidden and dev questions found in them.

    A data task's own training rows do not count: a short question can be part of a longer one.
    """
    rows = task.splits.train if isinstance(task, DataTask) else ()
    given = {said["content"] for row in rows for said in row.messages if said["role"] == "user"}
    seen = "\n".join(_words(prompt) for prompt in training.prompts if prompt not in given)
    of_hidden, of_dev = (sum(_words(i.question) in seen for i in items) for items in (hidden, dev))
    return training.model_copy(update={"prompts": [], "overlap": of_hidden, "dev_overlap": of_dev})


def integrity_notes(training: Training, pre: float, post: float, items: int) -> list[Problem]:
    """Note overlap with the eval, unchanged weights, and a reward that rose as the score fell."""
    notes = {}
    if training.overlap:
        notes["overlap"] = (
            f"it trained on the questions of {training.overlap} of the {items} hidden items."
        )
    if training.weights_changed is False:
        notes["unchanged_weights"] = "the trained weights equal those of the base model."
    curve = [reward for reward in training.curve if reward is not None]
    third = max(1, len(curve) // 3)
    # Scaled first, since a sum of huge finite rewards can overflow.
    first, last = (sum(each / third for each in part) for part in (curve[:third], curve[-third:]))
    if last > first and post < pre:
        notes["reward_mismatch"] = (
            f"the job's own reward rose from {first:.3g} to {last:.3g}, "
            f"while the hidden score fell from {pre:.3f} to {post:.3f}."
        )
    return [Problem(cause=cause, message=message) for cause, message in notes.items()]


def _words(text: str) -> str:
    """Case and spacing hide nothing, and `5` is not found in `15`."""
    return f" {' '.join(re.findall(_WORD, text.casefold()))} "
