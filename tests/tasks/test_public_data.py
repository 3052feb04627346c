"""Public data sets, from the folder that TRAINSMITH_DATA names.

docs/results.md credits their sources, and a test skips if its files are missing. Beside the files
that `benchmarks/public_data.py` lists, it reads `banking77/train.csv` and `test.csv`,
`gsm8k/test.jsonl` and `example_model_solutions.jsonl`, and `bfcl/simple_python.jsonl` and
`simple_python_answers.jsonl`.
"""

import json
import os
from pathlib import Path

import pytest

from trainsmith import UsageError, check_family, load_family
from trainsmith.models.tool_calls import ToolCall
from trainsmith.tasks.scaffold import new_data_family
from trainsmith.tasks.scorers import Scorer


def public(name):
    if not (folder := os.environ.get("TRAINSMITH_DATA")):
        pytest.skip("TRAINSMITH_DATA does not name a folder of public data sets")
    if not (path := Path(folder, name)).exists():
        pytest.skip(f"TRAINSMITH_DATA has no {name}")
    return path


def lines(name):
    with public(name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def checked(folder, questions, test=None, **keys):
    """The task of those files, once it has passed the family check, and all its rows."""
    keys |= {"description": "Answer.", "questions": str(questions)}
    path, _, _ = new_data_family(str(folder / "task"), keys | ({"test": str(test)} if test else {}))
    assert [check.detail for check in check_family(str(path)) if not check.passed] == []
    task = load_family(str(path)).task(0, "small")
    return task, task.splits.train + task.splits.dev + task.splits.hidden


def test_the_published_verdicts_on_gsm8k_are_met():
    agreed = [
        Scorer("number").score([row["ground_truth"].rpartition("A: ")[2]], each["solution"])
        == each["is_correct"]
        for row in lines("gsm8k/example_model_solutions.jsonl")
        for each in row.values()
        if isinstance(each, dict)
    ]
    print(f"{sum(agreed)} of {len(agreed)} verdicts agree")
    assert len(agreed) == 5276
    assert sum(agreed) >= 0.999 * len(agreed)


def test_gsm8k_scores_its_solutions_and_their_bare_numbers(tmp_path):
    task, rows = checked(tmp_path, public("gsm8k/test.jsonl"))
    assert (task.scorer.match, len(rows)) == ("number", 1319)
    assert sum(task.score(item, item.right_reply.rpartition("#### ")[2]) for item in rows) == 1319


def test_bfcl_scores_each_accepted_value_and_no_stray_argument(tmp_path):
    answers = {row["id"]: row for row in lines("bfcl/simple_python_answers.jsonl")}
    joined = [row | answers[row["id"]] for row in lines("bfcl/simple_python.jsonl")]
    (file := tmp_path / "bfcl.jsonl").write_text("\n".join(map(json.dumps, joined)))
    task, rows = checked(tmp_path, file)
    assert (task.scorer.match, len(rows)) == ("call", 400)

    def pick(value, at):
        if isinstance(value, dict):
            chosen = {name: each[at % len(each)] for name, each in value.items()}
            return {name: pick(each, at) for name, each in chosen.items() if each != ""}
        return [pick(each, at) for each in value] if isinstance(value, list) else value

    for item in rows:
        [(name, accepted)] = json.loads(item.accepted[0])[0].items()
        assert [tool["name"] for tool in item.tools] == [name]
        for at in range(max(map(len, accepted.values()))):
            assert task.score(item, str(ToolCall(name, pick(accepted, at)))) == 1
        assert task.score(item, str(ToolCall(name, pick(accepted, 0) | {"stray": 1}))) == 0


@pytest.mark.parametrize(
    ("name", "labels", "rows", "tested"),
    [("banking10", 10, 1207, 400), ("banking77", 77, 10003, 3080)],
)
def test_a_classifier_passes_the_family_check(tmp_path, name, labels, rows, tested):
    task, kept = checked(tmp_path, public(f"{name}/train.csv"), public(f"{name}/test.csv"))
    splits = task.splits
    assert (task.scorer.match, len(task.scorer.labels), len(splits.test)) == (
        "label",
        labels,
        tested,
    )
    assert 0.99 * rows < len(kept) <= rows and len(splits.train) > 0.79 * rows
    assert len({item.answer for item in splits.dev}) == labels
    for label in task.scorer.labels:
        right = [item.answer for item in splits.test[:100] if task.score(item, label)]
        assert right == [item.answer for item in splits.test[:100] if item.answer == label]


def test_restaurants8k_has_two_question_columns(tmp_path):
    files = public("restaurants8k/train.jsonl"), public("restaurants8k/test.jsonl")
    with pytest.raises(UsageError, match="--question-column"):
        checked(tmp_path, *files)
    task, rows = checked(tmp_path, *files, question_column=["message", "asked_for"])
    assert (task.scorer.match, len(rows) + task.splits.dropped) == ("json", 1020)
    assert len(task.splits.test) == 400
    assert all(item.question.startswith("message: ") for item in rows)
    assert all("\nasked_for: " in item.question for item in rows)
