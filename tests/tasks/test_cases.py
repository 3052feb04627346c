"""Small model-written files in the shapes of public ones, from their TOML file to a score."""

import json
import shutil
from pathlib import Path
from typing import get_args

import pytest

from trainsmith import UsageError, check_family, load_family
from trainsmith.models.tool_calls import MalformedCall, ToolCall, parse_reply
from trainsmith.tasks.scorers import Match, Scorer, default_score

CASES = Path(__file__).parent / "cases"
SCORERS = {
    **dict.fromkeys(("worked", "worked_csv", "floats", "instruction_input"), "number"),
    **dict.fromkeys(("chat", "doubles"), "number"),
    **dict.fromkeys(("spam", "choices", "wrapped"), "label"),
    "calls": "call",
    "aliases": "text",
}


def load(name, folder=CASES):
    """The task, and its rows by their questions."""
    task = load_family(str(folder / f"{name}.toml")).task(0, "small")
    splits = task.splits
    return task, {item.question: item for item in splits.train + splits.dev + splits.hidden}


def scores(name, question, *replies):
    task, rows = load(name)
    return [task.score(rows[question], reply) for reply in replies]


def lines(name):
    return [json.loads(line) for line in (CASES / name).read_text(encoding="utf-8").splitlines()]


def test_no_case_is_left_out():
    assert {path.stem for path in CASES.glob("*.toml")} == {*SCORERS, "one_bad_row"}


@pytest.mark.parametrize("name", SCORERS)
def test_loads_whole_and_passes_the_family_check(name):
    task, rows = load(name)
    assert (task.scorer.match, len(rows)) == (SCORERS[name], 60 if name == "spam" else 24)
    checks = check_family(str(CASES / f"{name}.toml"), ["small"], variants=1)
    assert [(check.name, check.passed) for check in checks] == [
        ("solvable", True),
        ("not guessable", True),
        ("hidden items apart", True),
    ]


@pytest.mark.parametrize("name", ["worked", "worked_csv"])
def test_a_worked_solution_is_scored_by_its_number_and_trained_on_whole(name):
    question = "A crate holds 3 jars. How many jars are in 4 crates?"
    assert scores(name, question, "12", "3 * 4 = 12", "13") == [1, 1, 0]
    assert load(name)[1][question].right_reply == "Four crates hold 4*3=<<4*3=12>>12 jars.\n#### 12"


def test_a_whole_number_matches_its_float():
    assert scores("floats", "What is half of 12?", "6", "6.0", "60", "0") == [1, 1, 0, 0]


def test_a_label_that_ends_another_is_told_from_it():
    task, rows = load("spam")
    for reply, right in (("not spam", 20), ("spam", 40)):
        assert sum(task.score(item, reply) for item in rows.values()) == right


def test_an_instruction_comes_with_its_input():
    assert scores("instruction_input", "Add 1 to the number given.\n\n7", "8", "7") == [1, 0]


def test_options_are_in_the_question_and_the_answer_names_one():
    question = "Which is twice 1?\nA) 3\nB) 2\nC) 5\nD) 7"
    assert scores("choices", question, "B", "B) 2", "A", "1") == [1, 1, 0, 0]


def test_a_chat_keeps_its_system_prompt():
    task, rows = load("chat")
    assert task.system == "Reply with the number."
    assert [message["role"] for message in rows["Double 1."].messages] == ["system", "user"]
    assert rows["Double 1."].answer == "2"


def test_a_list_under_one_key_is_the_rows():
    question = "Which is twice 1?\n(A) 3\n(B) 2\n(C) 5\n(D) 7"
    assert scores("wrapped", question, "(B)", "B", "(A)") == [1, 1, 0]


def test_parquet_has_the_right_answers():
    task, rows = load("doubles")
    for question, item in rows.items():
        assert task.score(item, str(2 * int("".join(filter(str.isdigit, question))))) == 1


def test_a_call_is_right_by_its_name_and_arguments():
    question = "Set a timer for 2 minutes."
    calls = [("set_timer", {"minutes": 2}), ("set_timer", {"minutes": 3}), ("wait", {"minutes": 2})]
    assert scores("calls", question, *(str(ToolCall(*call)) for call in calls)) == [1, 0, 0]
    [tool] = load("calls")[1][question].tools
    assert (tool["name"], tool["parameters"]["type"]) == ("set_timer", "object")


def test_any_listed_answer_counts():
    assert scores("aliases", "Give a dozen times 2.", "24", "2 dozen", "12") == [1, 1, 0]


def test_all_bad_rows_are_named_and_can_be_skipped(tmp_path):
    with pytest.raises(
        UsageError, match=r"(?s)3 bad rows.*line 6.*line 10.*line 26.*skip_bad_rows"
    ):
        load("one_bad_row")
    shutil.copy(CASES / "one_bad_row.csv", tmp_path)
    family = (CASES / "one_bad_row.toml").read_text()
    (tmp_path / "skips.toml").write_text(f"{family}\nskip_bad_rows = true")
    # Nothing tells which of its two answers question 3 should have.
    assert set(load("skips", tmp_path)[1]) == {
        f"Double {n}." for n in range(1, 25) if n not in (3, 5, 9)
    }


@pytest.mark.parametrize("case", lines("scoring.jsonl"), ids=lambda case: case["why"])
def test_a_model_labelled_reply_gets_its_verdict(case):
    labels, answers = tuple(case.get("labels", ())), [case["expected"]]
    assert Scorer(case["kind"], labels).score(answers, case["reply"]) == case["right"]
    if not case["right"]:
        for match in ("exact", "ending", "text"):
            assert Scorer(match, labels).score(answers, case["reply"]) == 0
        assert default_score(case["expected"], case["reply"]) == 0


def test_calls_in_the_wrong_form_are_neither_run_nor_credited():
    misnamed, fenced = (case["reply"] for case in lines("tool_replies.jsonl"))
    assert [type(attempt) for attempt in parse_reply(misnamed).attempts] == [MalformedCall]
    assert default_score("9", fenced) == 0
    assert not any(Scorer(match).score(["9"], fenced) for match in get_args(Match))
