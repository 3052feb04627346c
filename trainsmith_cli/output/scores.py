"""A trained model's score in words: its interval, its figures by label and its wrong replies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainsmith.episode.breakdown import interval
from trainsmith.utils.words import count, cut, number
from trainsmith_cli.output.text import table

_MOST_LABELS, _MOST_WRONG, _LONGEST_CELL = 20, 10, 60

Rows = Sequence[Mapping[str, Any]]


def with_interval(score: float, items: int) -> str:
    """A score on that many items, with its 95% interval."""
    low, high = interval(score, items)
    return f"{number(score)} (95% interval {number(low)} to {number(high)})"


def breakdown_parts(constant: float | None, labels: Rows, wrong: Rows) -> Iterator[str]:
    """Paragraphs on the commonest answer, the labels and the wrong replies of a `Breakdown`."""
    if constant is not None:
        yield f"Always giving the commonest answer would score {number(constant)}."
    if labels:
        rows = ([_cell(x["label"]), x["rows"], number(x["score"])] for x in labels[:_MOST_LABELS])
        some = f", {_MOST_LABELS} of {len(labels)}" if len(labels) > _MOST_LABELS else ""
        yield f"By label, the weakest first{some}:\n{table(('label', 'rows', 'score'), rows)}"
    if wrong:
        names = ("question", "answer", "reply")
        rows = ([_cell(each[name]) for name in names] for each in wrong[:_MOST_WRONG])
        some = f"; here are {_MOST_WRONG}, and --json has all" if len(wrong) > _MOST_WRONG else ""
        yield f"It got {count(len(wrong), 'question')} wrong{some}:\n{table(names, rows)}"


def _cell(text: str) -> str:
    return cut(" ".join(text.split()), _LONGEST_CELL)
