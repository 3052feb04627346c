"""What is wrong with a job's dataset, in words for the agent."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from datasets import Dataset

from trainsmith.sandbox.guest.batch import Json


def dataset_complaint(dataset: Any, max_rows: int) -> str | None:
    """What is wrong with a dataset as it is passed to verifiers, if anything."""
    if dataset is None or callable(dataset):
        return None
    if not isinstance(dataset, Dataset):
        return f"the dataset is a {type(dataset).__name__}; use datasets.Dataset.from_list(rows)."
    if len(dataset) == 0:
        return "the dataset has no rows."
    if len(dataset) > max_rows:
        return size_complaint(len(dataset), max_rows)
    if not {"question", "prompt"} & set(dataset.column_names):
        return "rows need a question or a prompt column."
    return None


def size_complaint(rows: int, max_rows: int) -> str:
    """The message for a dataset with no rows, or with too many."""
    return f"the dataset has {rows} rows; it needs 1 to {max_rows}."


def rows_complaint(rows: Sequence[Json]) -> str | None:
    """What is wrong with the first faulty row, if there is one."""
    filled = {key for row in rows for key, value in _entries(row.get("info")) if value is not None}
    for number, row in enumerate(rows):
        if complaint := _row_complaint(row, filled):
            return f"row {number} {complaint}"
    return None


def _row_complaint(row: Json, filled: set[str]) -> str | None:
    prompt, info = row["prompt"], row.get("info")
    if not prompt or (isinstance(prompt, list) and not prompt[-1].get("content")):
        return "has an empty question."
    if isinstance(row.get("task"), str) and not _is_json_object(row["task"]):
        return "has a plain-string task column, which verifiers refuses; rename it."
    if isinstance(info, str) and not _is_json_object(info):
        return "has an info string that is not a JSON object."
    # A key that is None in every row was put there on purpose.
    if any(value is None and key in filled for key, value in _entries(info)):
        return (
            "has None in its info, as a Dataset pads dicts whose keys differ; "
            "store json.dumps(info), which verifiers decodes."
        )
    return None


def _entries(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The entries of every dict within `value`, by their paths."""
    if isinstance(value, list):
        for item in value:
            yield from _entries(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}/{key}", item
            yield from _entries(item, f"{path}/{key}")


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
