import csv
import io
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainsmith import Item, UsageError, check_family, load_family
from trainsmith.tasks import dev_examples, hidden_items, question_files
from trainsmith.tasks.question_files import Columns, read_questions
from trainsmith.tasks.scaffold import scaffold

PAIRS = [
    ("What is 2, doubled?", "4"),
    ('Say "café"; twice.', "café café"),
    ("Two lines:\nwhich is last?", "this"),
    ("Half of 7?", "3.5"),
    ("An agent's code?", "007"),
]


def as_csv(pairs=PAIRS, header=("question", "answer"), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(
        [header, *pairs]
    )
    return text.getvalue()


def as_jsonl(keys=("question", "answer")):
    return "".join(json.dumps(dict(zip(keys, pair, strict=True))) + "\n" for pair in PAIRS)


CLEAN = as_csv()
SAME = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": as_csv(delimiter=";"),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv(delimiter=";").replace("\n", "\r\n"),
    "tabs.txt": as_csv(delimiter="\t").encode("utf-16"),
    "title.csv": 'Quiz, "week 3,\n\nExported today,\n' + CLEAN,
    "blank.csv": "\n" + CLEAN.replace("4\n", "4\n\n,\n  \n") + ",\n\n",
    "header case.csv": as_csv(header=(" QUESTION ", "Answer:")),
    "quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "other order.csv": as_csv(
        [("x", a, q, "") for q, a in PAIRS], ("id", "answer", "question", "")
    ),
    "joined.csv": CLEAN + CLEAN,
    "no last newline.csv": CLEAN.rstrip(),
    "decomposed.csv": CLEAN.replace("é", "e\u0301"),
    "pasted.csv": CLEAN.replace(" ", "\u00a0"),
    "clean.jsonl": as_jsonl(),
    "windows.jsonl": "\ufeff" + as_jsonl(("Question", "ANSWER")).replace("\n", "\r\n\r\n"),
    "numbers.jsonl": as_jsonl().replace('"3.5"', "3.5").replace('"4"', "4"),
    "array.json": json.dumps([{"question": q, "answer": a} for q, a in PAIRS], indent=2),
}
REFUSED = {
    "empty.csv": ("\n", "it is empty"),
    "no header.csv": (CLEAN.partition("\n")[2], "no header names the columns.*What is 2"),
    "two answers.csv": (as_csv(header=("question", "answer", "Answer")), "two columns are named"),
    "bare comma.csv": (CLEAN + "One, two?,3\n", "line 8 has more cells than the header"),
    "no answer.csv": (CLEAN + "Total: 5 rows\n", "line 8 has no answer"),
    "open quote.csv": (CLEAN + 'A?,"1\nB?,2\n', "line 8 opens a double quote"),
    "quote for inches.csv": (CLEAN + '"A?,1\nB?,2\nSay "C"?,3\n', "line 8"),
    "stray quotes.csv": (CLEAN + '"A?,1\nB?,2\nIs it 12",3\n', "line 8 opens a double quote"),
    "weight.csv": ("question;answer\nA?;1.234,5 kg\n", "line 2: .* decimal_comma"),
    "conflict.csv": (CLEAN + "Half of 7?,4\n", "line 8 gives another answer to .* line 6"),
    "comma.csv": (as_csv(delimiter=";").replace("3.5", "3,5"), "line 6: .* decimal_comma"),
    "latin.csv": (CLEAN.encode("cp1252"), "not UTF-8 text; save it as UTF-8"),
    "workbook.csv": (b"PK\x03\x04rest", "spreadsheet or an archive; save it as CSV"),
    "long.csv": (CLEAN + "x" * 9000 + ",1\n", "line 8: the question is over 8,000"),
    "title.jsonl": ("My quiz\n" + as_jsonl(), "line 1 is not valid JSON"),
    "keys.jsonl": (as_jsonl(("q", "a")), "line 1 is not an object with.*question_column"),
    "list.jsonl": ('{"question": "A?", "answer": [1]}', "line 1: .* must be text or a number"),
    "null.jsonl": ('{"question": "A?", "answer": null}', "line 1 has no answer"),
    "half a pair.jsonl": ('{"question": "\\ud800", "answer": 1}', "line 1: .* not valid Unicode"),
    "deep.jsonl": ("[" * 100_000, "nested too deeply"),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", SAME)
def test_gives_the_items_of_a_clean_file(tmp_path, name):
    assert read_questions(saved(tmp_path, name, SAME[name])) == PAIRS


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_its_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        read_questions(saved(tmp_path, name, content))


def test_options_settle_what_a_file_leaves_open(tmp_path):
    text = as_csv(header=("Frage", "Antwort"), delimiter=";").replace("3.5", "3,5")
    file = saved(tmp_path, "a.csv", text)
    assert read_questions(file, Columns("frage", "antwort", True)) == PAIRS
    assert ("Half of 7?", "3,5") in read_questions(file, Columns("frage", "antwort", False))


def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch):
    with (file := tmp_path / "a.csv").open("wb") as sparse:
        sparse.truncate(10 * question_files.MAX_FILE_BYTES)
    with pytest.raises(UsageError, match="over the limit of 20,000,000 bytes"):
        read_questions(file)
    monkeypatch.setattr(question_files, "MAX_QUESTIONS", 4)
    with pytest.raises(UsageError, match="over 4 questions"):
        read_questions(saved(tmp_path, "a.csv", CLEAN))


cell = st.text('ab ,;|\t"\\', min_size=1).map(str.strip).filter(bool)


@given(st.dictionaries(cell, cell, min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, pairs, delimiter):
    file = saved(
        tmp_path_factory.getbasetemp(), "a.csv", as_csv(pairs.items(), delimiter=delimiter)
    )
    assert read_questions(file) == list(pairs.items())


@given(st.text('q a,;"\n{}[]:1\r'), st.sampled_from(["", "question,answer\n", '{"question":']))
def test_any_text_gives_items_or_a_message(tmp_path_factory, text, start):
    try:
        pairs = read_questions(saved(tmp_path_factory.getbasetemp(), "b.csv", start + text))
    except UsageError as error:
        assert "b.csv" in str(error)
    else:
        assert all(question and answer for question, answer in pairs)


def quiz(folder, pairs, name="quiz"):
    file = saved(folder, f"{name}.csv", as_csv(pairs))
    return str(scaffold(str(folder / name), str(file), "Square a number."))


SQUARES = [(f"What is {n} squared?", str(n * n)) for n in range(2, 104)]


def test_no_question_serves_two_purposes_and_the_order_of_rows_decides_nothing(tmp_path):
    def parts(name):
        task = load_family(name).task(0, "small")
        drawn = [hidden_items(task, 0, 1, 200, use) for use in ("hidden", "fresh", "practice")]
        return [[item.question for item in part] for part in (dev_examples(task, 0), *drawn)]

    found = parts(name := quiz(tmp_path, SQUARES))
    assert list(map(len, found)) == [2, 50, 25, 25]
    assert sorted(sum(found, [])) == sorted(question for question, _ in SQUARES)  # noqa: RUF017
    assert parts(quiz(tmp_path, random.Random(0).sample(SQUARES, len(SQUARES)), "other")) == found
    assert all(check.passed for check in check_family(name, variants=1))


def test_questions_that_differ_only_in_case_serve_the_same_purpose(tmp_path):
    task = load_family(quiz(tmp_path, SQUARES + [(q.lower(), a) for q, a in SQUARES])).task(
        0, "full"
    )
    parts = [{item.question.lower() for item in part} for part in task.stock.values()]
    assert sum(map(len, parts)) == len(SQUARES)


def test_a_yes_or_no_quiz_is_guessable_unless_that_is_allowed(tmp_path):
    name = quiz(tmp_path, [(f"Is {n} even?", "no" if n % 2 else "yes") for n in range(100)])
    for most, failed in ((0.15, ["not guessable"]), (0.7, [])):
        assert [c.name for c in check_family(name, ["small"], 1, most) if not c.passed] == failed


@pytest.mark.parametrize(
    ("answer", "reply", "ending", "exact"),
    [
        ("New York", ' "new  york". ', 1, 1),
        ("New York", "It is **New York**!", 1, 0),
        ("New York", "New York or Boston", 0, 0),
        ("5", "3.5", 0, 0),
        ("5", "-5", 0, 0),
        ("C", "C++", 0, 0),
        ("?", "?", 1, 1),
        ("1, 2, 3", "1,2,3", 1, 1),
        ("12000", "12,000.", 1, 1),
        ("10 kg", "10kg", 1, 1),
        ("\u5317\u4eac", "\u662f\u5317\u4eac\u3002", 1, 0),
        ("5", ".5", 0, 0),
        ("5", "\u22125", 0, 0),
        ("5kg", "3.5kg", 0, 0),
        ("a != b", "a = b", 0, 0),
        ("5", "", 0, 0),
    ],
)
def test_a_reply_is_scored(tmp_path, answer, reply, ending, exact):
    name, scores = quiz(tmp_path, SQUARES), []
    for line in ("", 'match = "exact"'):
        with open(name, "a") as file:  # noqa: PTH123
            file.write(line)
        scores.append(load_family(name).task(0, "small").score(Item("?", answer), reply))
    assert scores == [ending, exact]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('questions = "a.csv"', "description: a family of questions must set this"),
        ('description = "x"\nquestion = "a.csv"', "question: no such key. Did you mean questions"),
        ('description = "x"\nquestions = "none.csv"', "none.csv: there is no such file"),
        ('description = "x"\nquestions = "a.csv"', "has 5 different questions. It needs 20"),
        ("description = x", "not valid TOML"),
    ],
)
def test_a_bad_listing_is_refused(tmp_path, text, message):
    saved(tmp_path, "a.csv", CLEAN)
    with pytest.raises(UsageError, match=message):
        load_family(str(saved(tmp_path, "a.toml", text)))
