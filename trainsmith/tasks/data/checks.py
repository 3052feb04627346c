"""Checks that a data task's score can be trusted. `checker` has those for generated tasks."""

from collections import Counter
from statistics import fmean

from trainsmith.tasks import Item
from trainsmith.tasks.data.splits import folded
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.scorers.prose import plain
from trainsmith.tasks.scorers.words import label_key
from trainsmith.utils.words import count

# A check's name, whether it passed, its words and its figures.
Finding = tuple[str, bool, str, dict[str, float]]

# Labels are seldom even, so only a task that a constant nearly solves is refused.
MAX_GUESS = 0.95


def solvable(task: DataTask) -> Finding:
    """Check that each row's own reply scores 1, and that the test file has the same labels."""
    splits = task.splits
    rows = [*splits.train, *splits.dev, *splits.hidden, *splits.test]
    wrong = [item for item in rows if task.score(item, item.right_reply) != 1]
    detail = f"the right answers of all {len(rows):,} rows score 1 as {task.scorer.match}"
    if wrong:
        detail = (
            f"the right answers of {count(len(wrong), 'row')} score 0 as {task.scorer.match}, such "
            f"as {wrong[0].answer[:60]!r} to {wrong[0].question[:60]!r}. Fix them, or set `match`"
        )
    foreign = [] if wrong else with_foreign_labels(task)
    if foreign:
        detail += (
            f", but {len(foreign):,} of the {len(splits.test):,} test rows have a label that the "
            f"training file lacks, such as {foreign[0].answer[:60]!r}"
        )
    passed = not wrong and 2 * len(foreign) <= len(splits.test)
    return "solvable", passed, detail, {"solver": 1 - len(wrong) / len(rows)}


def with_foreign_labels(task: DataTask) -> list[Item]:
    """The test rows whose label is not in the training file."""
    if task.scorer.match != "label":
        return []
    known = {label_key(plain(label)) for label in task.scorer.labels}
    return [
        item
        for item in task.splits.test
        if known.isdisjoint(label_key(plain(answer)) for answer in item.answers)
    ]


def not_guessable(task: DataTask, most: float) -> Finding:
    """Check that the commonest answer, and the question repeated, each score under `most`."""
    rows, constant = task.splits.dev + task.splits.hidden, commonest(task)
    figures = {
        "constant": fmean(task.score(item, constant) for item in rows),
        "no_tool": fmean(task.score(item, item.question) for item in rows),
    }
    passed = max(figures.values()) < most
    detail = (
        f"the commonest answer scores {figures['constant']:.3f}, and repeating the question "
        f"{figures['no_tool']:.3f}" + ("" if passed else f"; each must be under {most:g}")
    )
    return "not guessable", passed, detail, figures


def apart(task: DataTask) -> Finding:
    """Check that no held-back question stands in what the agent is told."""
    name, splits = "hidden items apart", task.splits
    spec = folded(f"{task.description} {task.system or ''}")
    for item in (*splits.dev, *splits.hidden, *splits.test):
        # A short question can be part of any text by chance.
        if len(asked := folded(item.question)) > 20 and asked in spec:
            return name, False, f"the agent is shown {item.question[:100]!r}", {}
    size = len(splits.hidden)
    detail = (
        f"none is in the agent's task spec. On {size:,} hidden rows, a score's standard error is "
        f"up to {0.5 / size**0.5:.2f}"
    )
    return name, True, detail, {"items": size}


def commonest(task: DataTask) -> str:
    """The answer that most training rows have."""
    return Counter(item.answer for item in task.splits.train).most_common(1)[0][0]
