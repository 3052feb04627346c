import random
from collections import Counter

import pytest

from trainsmith import Item, UsageError, check_family, load_family
from trainsmith.tasks import dev_examples, hidden_items
from trainsmith.tasks.copies import FamilyCopy
from trainsmith.tasks.data.spec import DataSpec, load_data
from trainsmith.tasks.data.splits import split_rows
from trainsmith.tasks.loading import data_family
from trainsmith.tasks.scaffold import new_data_family

SQUARES = [(f"What is {n} squared?", str(n * n)) for n in range(1000)]
ITEMS = [Item(*pair) for pair in SQUARES]


def parts(splits):
    return splits.train, splits.dev, splits.hidden


def family(folder, pairs, test=(), name="quiz", **keys):
    for key, rows in (("questions", pairs), ("test", test)):
        if rows:
            file = folder / f"{name}-{key}.tsv"
            file.write_text("question\tanswer\n" + "".join(f"{q}\t{a}\n" for q, a in rows))
            keys[key] = str(file)
    return str(new_data_family(str(folder / name), {"description": "Answer."} | keys)[0])


def task_of(*arguments, **keys):
    return load_family(family(*arguments, **keys)).task(0, "small")


def failed(name, **options):
    return [check.name for check in check_family(name, **options) if not check.passed]


@pytest.mark.parametrize(
    ("rows", "sizes"),
    [
        (20, [12, 4, 4]),
        (200, [140, 20, 40]),
        (1000, [800, 100, 100]),
        (20_000, [18_800, 200, 1000]),
    ],
)
def test_most_rows_are_trained_on_and_each_is_in_one_split(rows, sizes):
    items = [Item(f"Say {n}.", str(n)) for n in range(rows)]
    found = parts(split_rows(items))
    assert list(map(len, found)) == sizes
    assert len({item.question for part in found for item in part}) == rows


@pytest.mark.parametrize("by_label", [False, True])
def test_the_order_of_rows_decides_nothing(by_label):
    shuffled = random.Random(0).sample(ITEMS, len(ITEMS))
    assert split_rows(shuffled, by_label=by_label) == split_rows(ITEMS, by_label=by_label)


def test_each_split_has_its_share_of_each_label_and_a_rare_one_is_trained_on(tmp_path):
    labels = ["red"] * 700 + ["green"] * 200 + ["blue"] * 100 + ["pink"]
    splits = task_of(tmp_path, [(f"Swatch {n}", label) for n, label in enumerate(labels)]).splits
    train, dev, hidden = (Counter(item.answer for item in part) for part in parts(splits))
    assert dev == hidden == {"red": 70, "green": 20, "blue": 10}
    assert train["pink"] == 1


def test_questions_that_differ_in_case_spacing_or_closing_mark_stay_together():
    others = [Item(item.question.upper().replace(" ", "  ")[:-1], item.answer) for item in ITEMS]
    for part in parts(split_rows(ITEMS + others)):
        assert set(Counter(item.answer for item in part).values()) == {2}


def test_rows_that_repeat_a_test_question_are_dropped_and_counted(tmp_path):
    test = [(question.lower(), answer) for question, answer in SQUARES[900:]] + [("One more?", "1")]
    splits = task_of(tmp_path, SQUARES, test).splits
    assert splits.dropped == 100
    kept = [(item.question, item.answer) for part in parts(splits) for item in part]
    assert sorted(kept) == sorted(SQUARES[:900])


def test_a_test_file_is_kept_whole_and_has_no_say_in_the_splits_or_the_scorer(tmp_path):
    pairs = [(f"Is {n} even?", "no" if n % 2 else "yes") for n in range(100)]
    test = [("Is pi even?", "neither"), ("Is 102 even?", "yes"), ("Is 102 even?", "yes")]
    alone, tested = task_of(tmp_path, pairs), task_of(tmp_path, pairs, test, "tested")
    assert (parts(tested.splits), tested.scorer) == (parts(alone.splits), alone.scorer)
    assert sorted((item.question, item.answer) for item in tested.splits.test) == sorted(test)


def test_each_purpose_draws_from_its_own_split(tmp_path):
    task = task_of(tmp_path, SQUARES[:100], SQUARES[100:130])
    for purpose, split in (("hidden", task.splits.hidden), ("fresh", task.splits.test)):
        assert hidden_items(task, 0, 1, 1000, purpose) == split
    shown = dev_examples(task, 0) + hidden_items(task, 0, 1, 1000, "practice")
    assert sorted(shown, key=repr) == sorted(task.splits.train, key=repr)


def test_rows_that_jobs_cannot_read_are_mostly_held_back(tmp_path):
    task = task_of(tmp_path, SQUARES[:400], share_rows=False)
    assert not task.shares_rows
    assert list(map(len, parts(task.splits))) == [100, 100, 200]


def test_too_few_questions_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"has 19 different questions\. It needs 20"):
        family(tmp_path, SQUARES[:19])
    with pytest.raises(UsageError, match=r"has 0 different questions that .* does not repeat"):
        family(tmp_path, SQUARES, SQUARES)
    assert not list(tmp_path.glob("*.toml"))


def test_a_system_prompt_opens_every_row(tmp_path):
    task = task_of(tmp_path, SQUARES[:50], SQUARES[50:60], system="Be brief.")
    rows = [item for part in (*parts(task.splits), task.splits.test) for item in part]
    assert task.system == "Be brief."
    assert {item.messages[0]["content"] for item in rows} == {"Be brief."}


def test_a_stored_copy_gives_the_same_task(tmp_path):
    path, _, data = new_data_family(
        str(tmp_path / "calls"),
        {
            "description": "Call.",
            "questions": __file__.replace("test_splits.py", "cases/calls.jsonl"),
        },
    )
    copy = FamilyCopy(
        path="a.toml", source=path.read_text(), splits=data.splits, scorer=data.scorer
    )
    task = data_family(FamilyCopy.model_validate_json(copy.model_dump_json())).task(0, "small")
    assert (task.splits, task.scorer) == (data.splits, data.scorer)


def test_a_copy_of_format_1_opens_even_if_its_file_would_now_be_too_small():
    pairs = SQUARES[:10] + [(question.lower(), answer) for question, answer in SQUARES[:10]]
    copy = FamilyCopy(path="a.toml", source='description = "x"\nquestions = "a"', questions=pairs)
    assert sum(map(len, parts(data_family(copy).task(0, "small").splits))) == 20


def test_the_check_fails_a_task_whose_right_answers_would_not_score(tmp_path):
    assert failed(family(tmp_path, SQUARES[:50], name="sound")) == []
    worded = [*SQUARES[:50], ("What is love?", "unknown")]
    assert failed(family(tmp_path, worded, name="worded", match="number")) == ["solvable"]
    assert failed(family(tmp_path, SQUARES[:50], worded[50:], "tested")) == ["solvable"]


def test_the_check_passes_a_classifier_unless_one_label_is_nearly_all(tmp_path):
    even = family(tmp_path, [(f"Is {n} even?", "no" if n % 2 else "yes") for n in range(100)])
    assert (failed(even), failed(even, max_guess=0.15)) == ([], ["not guessable"])
    rare = [(f"Is {n} a multiple of 100?", "no" if n % 100 else "yes") for n in range(500)]
    assert failed(family(tmp_path, rare, name="rare")) == ["not guessable"]


@pytest.mark.parametrize(("labels", "failures"), [("012", ["solvable"]), ("abz", [])])
def test_the_check_fails_a_test_file_whose_labels_are_mostly_new(tmp_path, labels, failures):
    rows = [(f"Mail {n}.", "abc"[n % 3]) for n in range(90)]
    name = family(tmp_path, rows, [(f"Post {n}.", labels[n % 3]) for n in range(9)])
    assert failed(name) == failures
    assert "of the 9 test rows have a label that" in check_family(name)[0].detail


def test_the_bad_rows_of_both_files_are_named_at_once(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)questions.tsv.*line 2 has no.*test.tsv.*line 3 has"):
        family(tmp_path, [("A?", ""), *SQUARES], [("B?", "1"), ("C?", "#N/A")])


def test_a_test_file_with_other_columns_is_told_which_it_needs(tmp_path):
    (other := tmp_path / "other.csv").write_text("text,label\nA?,1\n")
    spec = DataSpec(description="Answer.", questions="quiz-questions.tsv", test=other.name)
    family(tmp_path, SQUARES)
    with pytest.raises(UsageError, match=r"other\.csv: a test file needs .* 'question', 'answer'"):
        load_data(spec, tmp_path)


def test_the_check_fails_a_description_that_shows_a_held_back_question(tmp_path):
    test = [("What is a thousand squared?", "1000000")]
    name = family(tmp_path, SQUARES, test, description="Such as: what is a thousand  squared?")
    assert failed(name) == ["hidden items apart"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('questions = "a.csv"', "description: a family of questions must set this"),
        ('description = "x"\nquestion = "a.csv"', "question: no such key. Did you mean questions"),
        ('description = "x"\nquestions = "none.csv"', "none.csv: there is no such file"),
        ('description = "x"\nquestions = "a.csv"\nmatch = "best"', "match: .*'label'"),
        ('description = "x"\nquestions = "a.csv"\nshare_rows = "no"', "share_rows: .*boolean"),
        ("description = x", "not valid TOML"),
    ],
)
def test_a_bad_listing_is_refused(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_family(str(tmp_path / "a.toml"))


def test_a_new_family_finds_its_files_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"{q},{a}\n" for q, a in SQUARES))
    path, _, data = new_data_family("deep/er/quiz", {"description": "x", "questions": "a.csv"})
    monkeypatch.chdir(path.parent)
    assert load_family("quiz.toml").task(0, "small").splits == data.splits
