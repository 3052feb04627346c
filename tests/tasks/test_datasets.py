import csv
import gzip
import io
import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from trainsmith import Item, UsageError
from trainsmith.models.tool_calls import ToolCall
from trainsmith.tasks.data.reading import is_hub_id, read_dataset, rows
from trainsmith.tasks.data.reading.columns import Columns

PAIRS = [
    ("What is 2, doubled?", "4"),
    ('Say "café"; twice.', "café café"),
    ("Two lines:\nwhich is last?", "this"),
    ("Half of 7?", "3.5"),
    ("An agent's code?", "007"),
]
HEADER = ("question", "answer")
RECORDS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]


def as_csv(pairs=PAIRS, header=HEADER, **dialect):
    writer = csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect)
    writer.writerows([header, *pairs])
    return text.getvalue()


def as_jsonl(records=RECORDS):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_parquet(records=RECORDS):
    parquet.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def as_xlsx(*sheets, formats=()):
    book = openpyxl.Workbook()
    for at, lines in enumerate(sheets):
        sheet = book.create_sheet() if at else book.active
        for line in lines:
            sheet.append(line)
    for place, form in formats:
        book.active[place].number_format = form
    book.save(file := io.BytesIO())
    return file.getvalue()


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def pairs_in(dataset):
    return [(item.question, item.answer) for item in dataset.items]


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, name="rows", **options):
        file = saved(tmp_path, name, as_jsonl(content) if isinstance(content, list) else content)
        return read_dataset(file, columns=Columns(*columns), **options)

    return read


CLEAN = as_csv()
SAME = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": as_csv(delimiter=";"),
    "bars.csv": as_csv(delimiter="|"),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv(delimiter=";").replace("\n", "\r\n"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "tabs.txt": as_csv(delimiter="\t").encode("utf-16"),
    "title.csv": 'Quiz, "week 3,\n\nExported today,\n' + CLEAN,
    "blank.csv": "\n" + CLEAN.replace("4\n", "4\n\n,\n  \n") + ",\n\n",
    "header case.csv": as_csv(header=(" QUESTION ", "Answer:")),
    "other names.csv": as_csv(header=("text", "category")),
    "quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "other order.csv": as_csv([("x", a, q, "") for q, a in PAIRS], ("id", *HEADER[::-1], "")),
    "pandas.csv": as_csv([(at, *pair) for at, pair in enumerate(PAIRS)], ("", "text", "label")),
    "one note.csv": as_csv([(*PAIRS[0], "so, easy"), *PAIRS[1:]], (*HEADER, "note")),
    "joined.csv": CLEAN + "\ufeff" + CLEAN,
    "no last newline.csv": CLEAN.rstrip(),
    "decomposed.csv": CLEAN.replace("é", "e\u0301"),
    "pasted.csv": CLEAN.replace(" ", "\u00a0"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "clean.jsonl": as_jsonl(),
    "windows.jsonl": "\ufeff" + as_jsonl().replace("answer", "ANSWER").replace("\n", "\r\n\r\n"),
    "mixed keys.jsonl": as_jsonl().replace("answer", "Answer", 2),
    "numbers.jsonl": as_jsonl().replace('"3.5"', "3.5").replace('"4"', "4"),
    "packed.jsonl.gz": gzip.compress(as_jsonl().encode()),
    "lines.json": as_jsonl(),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "data": RECORDS}),
    "clean.parquet": as_parquet(),
    "clean.xlsx": as_xlsx([HEADER, *PAIRS]),
    "typed.xlsx": as_xlsx(
        [HEADER, (PAIRS[0][0], 4), *PAIRS[1:3], (PAIRS[3][0], 3.5), (PAIRS[4][0], 7)],
        formats=[("B6", "000")],
    ),
    "cover.xlsx": as_xlsx([["Read me"]], [["Quiz"], [], HEADER, *PAIRS[:2], [], *PAIRS[2:]]),
    "workbook.csv": as_xlsx([HEADER, *PAIRS]),
}
REFUSED = {
    "empty.csv": ("\n", "it is empty"),
    "only a header.csv": ("question,answer\n", "it has no rows"),
    "no header.csv": (CLEAN.partition("\n")[2], "no header names the columns.*What is 2"),
    "two answers.csv": (as_csv(header=(*HEADER, "Answer")), "two columns are named"),
    "bare comma.csv": (CLEAN + "One, two?,3\n", "line 8 has more cells than the header"),
    "spare column.csv": (
        as_csv([(*pair, "") for pair in PAIRS], (*HEADER, "note")) + "Half of 1,200?,600,\n",
        "line 8 has more cells than other rows",
    ),
    "column left off.csv": (
        as_csv(header=(*HEADER, "note")) + "One, two?,3\n",
        "line 8 has more cells than other rows",
    ),
    "no answer.csv": (CLEAN + "Total: 5 rows\n", "line 8 has no answer"),
    "open quote.csv": (CLEAN + 'A?,"1\nB?,2\n', "line 8 opens a double quote"),
    "quote for inches.csv": (CLEAN + '"A?,1\nB?,2\nSay "C"?,3\n', "line 8"),
    "stray quotes.csv": (CLEAN + '"A?,1\nB?,2\nIs it 12",3\n', "line 8 opens a double quote"),
    "weight.csv": ("question;answer\nA?;1.234,5 kg\n", "line 2: .*decimal_comma"),
    "conflict.csv": (CLEAN + "Half of 7?,4\n", "line 8 gives another answer to .* line 6"),
    "comma.csv": (as_csv(delimiter=";").replace("3.5", "3,5"), "line 6: .*decimal_comma"),
    "reordered.csv": (CLEAN + "answer,question\n1,A?\n", "line 8 repeats the header"),
    "latin.csv": (CLEAN.encode("cp1252"), "not UTF-8 text; save it as UTF-8"),
    "long.csv": (CLEAN + "x" * 9000 + ",1\n", "line 8 has over 8,000 characters"),
    "wide.csv": (as_csv(header=(*HEADER, *range(2000))), "over 1,000 columns"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-9], "not a whole gzip file"),
    "cut.xlsx": (b"PK\x03\x04rest", "spreadsheet or an archive.*save it as CSV"),
    "cut.parquet": (as_parquet()[:-9], "not a readable Parquet file"),
    "formula.xlsx": (as_xlsx([HEADER, ("A?", "=1+1")]), "row 2 has a formula with no stored"),
    "title.jsonl": ("My quiz\n" + as_jsonl(), "line 1 is not valid JSON"),
    "keys.jsonl": ('{"q": "A?", "a": 1}', "columns are 'q', 'a'.*question_column"),
    "null.jsonl": ('{"question": "A?", "answer": null}', "line 1 has no answer"),
    "nan.jsonl": ('{"question": "A?", "answer": NaN}', "line 1 has no answer"),
    "half a pair.jsonl": ('{"question": "\\ud800", "answer": 1}', "line 1 .* not valid Unicode"),
    "deep.jsonl": ("[" * 100_000, "nested too deeply"),
    "cut.json": (json.dumps(RECORDS, indent=2)[:-9], r"line \d+ is not valid JSON"),
    "two lists.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "several lists of rows"),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_items_of_a_clean_file(read, name):
    assert read(SAME[name], name=name).items == [Item(*pair) for pair in PAIRS]


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_its_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(UsageError, match=f"(?s){name}.*{cause}"):
        read(content, name=name)


def test_options_settle_what_a_file_leaves_open(read):
    text = as_csv(header=("Frage", "Antwort"), delimiter=";").replace("3.5", "3,5")
    assert pairs_in(read(text, ("frage",), "antwort", True)) == PAIRS
    assert ("Half of 7?", "3,5") in pairs_in(read(text, ("frage",), "antwort", False))


def test_what_was_understood_is_reported(read):
    dataset = read("id,Text,Label,source\n1,Hi,greeting,web\n2,Hi,greeting,app\n", ("text",))
    assert dataset.columns == Columns(("Text",), "Label")
    assert (dataset.unused, dataset.repeats, len(dataset.items)) == (["id", "source"], 1, 1)


@pytest.mark.parametrize(
    ("header", "flag"),
    [
        ("text,label,sentiment", "--answer-column"),
        ("title,text,label", "--question-column"),
        ("premise,hypothesis,label", "--question-column"),
    ],
)
def test_columns_that_are_ambiguous_are_asked_for(read, header, flag):
    with pytest.raises(UsageError, match=f"cannot tell.*{flag}"):
        read(f"{header}\na,b,c\n")


def test_several_columns_make_a_question_in_the_order_given(read):
    dataset = read(
        "premise,hypothesis,label\nIt rains.,It is wet.,yes\n", ("hypothesis", "premise")
    )
    assert pairs_in(dataset) == [("hypothesis: It is wet.\npremise: It rains.", "yes")]


def message(role, content):
    return {"role": role, "content": content}


TURNS = [message("system", "Add."), message("user", "1 + 1?"), message("assistant", "2")]
ADD = {"name": "add", "description": "Add.", "parameters": {"type": "object", "properties": {}}}
CALL = str(ToolCall("add", {"a": 1}))
OPENAI_CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
PICK = Item("Pick.\nA) tea\nB) milk", "B")
SHAPES = {
    "Alpaca": (
        {"instruction": "Double it.", "input": "4", "output": "8"},
        Item("Double it.\n\n4", "8"),
    ),
    "Alpaca with no input": ({"instruction": "Hi.", "input": "", "output": "a"}, Item("Hi.", "a")),
    "a chat of several turns": (
        {"messages": [*TURNS, message("user", "And 1?"), message("assistant", "3")]},
        Item("And 1?", "3", context=tuple(TURNS)),
    ),
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        Item("Hi", "Hello"),
    ),
    "a prompt and a completion": (
        {"prompt": TURNS[:2], "completion": TURNS[2:]},
        Item("1 + 1?", "2", context=(TURNS[0],)),
    ),
    "a system column": (
        {"system": "Add.", "question": "1 + 1?", "answer": 2},
        Item("1 + 1?", "2", context=(TURNS[0],)),
    ),
    "options by letter": ({"question": "Pick.", "choices": ["tea", "milk"], "answer": "(b)"}, PICK),
    "options by text": ({"question": "Pick.", "options": ["tea", "milk"], "answer": "milk"}, PICK),
    "options in columns": ({"question": "Pick.", "A": "tea", "B": "milk", "answer": "B"}, PICK),
    "options with labels": (
        {
            "question": "Pick.",
            "choices": {"text": ["tea", "milk"], "label": ["1", "2"]},
            "answerKey": "2",
        },
        PICK,
    ),
    "options in small letters": (
        {"question": "Pick.", "a": "tea", "b": "milk", "answer": "b"},
        PICK,
    ),
    "a JSON answer in a fence": (
        {"text": "Al", "output": '```json\n{"name": "Al"}\n```'},
        Item("Al", '{"name": "Al"}', reply='```json\n{"name": "Al"}\n```'),
    ),
    "a worked solution": (
        {"question": "Sum?", "answer": "600 + 600\n#### 1,200"},
        Item("Sum?", "1,200", reply="600 + 600\n#### 1,200"),
    ),
    "a JSON answer": (
        {"text": "Zoë, 7", "output": {"name": "Zoë", "age": 7}},
        Item("Zoë, 7", '{"name": "Zoë", "age": 7}'),
    ),
    "accepted answers": (
        {"question": "City?", "answers": ["New York", "NYC"]},
        Item("City?", "New York", accepted=("NYC",)),
    ),
    "a passage and its spans": (
        {
            "context": "Al ran.",
            "question": "Who?",
            "answers": {"text": ["Al"], "answer_start": [0]},
        },
        Item("context: Al ran.\nquestion: Who?", "Al"),
    ),
    "a call in a column": (
        {"query": "Go.", "tools": [ADD], "answers": [{"name": "add", "arguments": {"a": 1}}]},
        Item("Go.", CALL, tools=(ADD,)),
    ),
    "a call in a chat": (
        {
            "messages": [
                message("user", "Go."),
                {"role": "assistant", "tool_calls": [OPENAI_CALL]},
            ],
            "tools": [{"type": "function", "function": ADD}],
        },
        Item("Go.", CALL, tools=(ADD,)),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_is_read_and_its_columns_read_it_again(read, shape):
    record, item = SHAPES[shape]
    dataset = read([record])
    assert (dataset.items, dataset.unused) == ([item], [])
    assert read([record], dataset.columns.question, dataset.columns.answer) == dataset


@pytest.mark.parametrize("spell", [json.dumps, repr])
@pytest.mark.parametrize(
    "shape", ["a chat of several turns", "options by text", "a JSON answer", "accepted answers"]
)
def test_nested_cells_may_be_spelt_in_a_csv_file_or_typed_in_parquet(read, shape, spell):
    record, item = SHAPES[shape]
    cells = [cell if isinstance(cell, str) else spell(cell) for cell in record.values()]
    assert read(as_csv([cells], record)).items == read(as_parquet([record])).items == [item]


def test_a_cell_that_only_looks_like_python_stays_as_it_is(read):
    pairs = [("NumPy?", "['a' 'b']"), ("A set?", "{1, 2}"), ("Keys?", "{1: 'a'}")]
    assert pairs_in(read(as_csv(pairs, ("question", "answers")))) == pairs
    pairs = [("Print it.", "{'a': True}")]
    assert pairs_in(read(as_csv(pairs), (), None, None, "exact")) == pairs


def test_operands_are_not_taken_for_options(read):
    dataset = read("question,a,b,answer\nAdd 1 and 2.,1,2,3\n")
    assert (pairs_in(dataset), dataset.unused) == ([("Add 1 and 2.", "3")], ["a", "b"])


def test_the_scorer_tells_whether_a_list_is_one_answer(read):
    records = [{"text": "A film.", "labels": ["sad", "long"]}]
    with pytest.raises(UsageError, match=r"line 1: 'labels' holds a list.*--match json"):
        read(records)
    assert read(records, (), None, None, "json").items[0].answers == ('["sad", "long"]',)
    assert read(records, (), None, None, "label").items[0].answers == ("sad", "long")


NUMBERS = [("A?", "1"), ("B?", "2.5"), ("C?", "1,200")]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *((NUMBERS, ("D?", odd)) for odd in ("(12)", "12-", "1.234.567", "1 234", "3,5", "NaN")),
        (NUMBERS, ("Total", "1203.5")),
        ([("A?", '{"n": 1}'), ("B?", '{"n": 2}'), ("C?", "[3]")], ("D?", '{"n": 4')),
    ],
)
def test_an_odd_answer_among_numbers_or_json_is_a_bad_row_unless_it_is_meant(read, usual, odd):
    content = as_xlsx([HEADER, *usual, odd])
    with pytest.raises(UsageError, match=r"1 bad row:\n  row 5 .*--match text"):
        read(content)
    assert pairs_in(read(content, skip_bad_rows=True)) == usual
    assert pairs_in(read(content, (), None, None, "text")) == [*usual, odd]
    assert pairs_in(read(as_csv([*PAIRS, odd]))) == [*PAIRS, odd]


def test_a_decimal_comma_brings_its_thousands_marks_but_spares_typed_numbers(read):
    def answers(content):
        return [item.answer for item in read(content, (), None, True).items]

    typed = [("A?", "1.234"), ("B?", "1 234,5"), ("C?", "0,25")]
    assert answers(as_csv(typed, delimiter=";")) == ["1234", "1234.5", "0.25"]
    assert answers(as_xlsx([HEADER, ("A?", 1.234), *typed[1:]])) == ["1.234", "1234.5", "0.25"]


def test_bad_rows_past_the_first_twenty_are_named_by_number(read):
    with pytest.raises(UsageError, match=r"line 22 has no answer\n  also line 23, 24, 25\n"):
        read(as_csv([("A?", "1"), *((f"{n}?", "") for n in range(23))]))


def test_the_whole_file_tells_where_an_index_counts_from(read):
    def letters(*indices):
        options = {"choices": ["tea", "milk", "juice"]}
        records = [{"question": f"Pick {n}.", "answer": n} | options for n in indices]
        return "".join(item.answer for item in read(records).items)

    assert letters(0, 1, 2) == letters(1, 2, 3) == "ABC"
    with pytest.raises(UsageError, match="may be an index from 0 or an index from 1"):
        letters(1, 2)


@pytest.mark.parametrize("save", [as_csv, lambda pairs: as_xlsx([HEADER, *pairs])])
def test_all_bad_rows_are_named_at_once_or_skipped(read, save):
    content = save([("A?", "1"), ("B?", "#DIV/0!"), ("", "3"), ("#REF!", "4"), ("E?", "#1 fan")])
    faults = "3 has the spreadsheet error #DIV/0!.*4 has no question.*5 has the spreadsheet error"
    with pytest.raises(UsageError, match=f"(?s)3 bad rows.*{faults}.*--skip-bad-rows"):
        read(content)
    dataset = read(content, skip_bad_rows=True)
    assert (pairs_in(dataset), len(dataset.skipped)) == ([("A?", "1"), ("E?", "#1 fan")], 3)


def test_a_workbook_gives_its_cells_as_they_are_shown(read):
    cells = [0.1 + 0.2, 0.25, 2.5, True, datetime(2024, 2, 1)]
    lines = [HEADER, *((f"Cell {at}?", cell) for at, cell in enumerate(cells))]
    dataset = read(as_xlsx(lines, [["Notes"]], formats=[("B3", "0%"), ("B4", "0.00")]))
    assert [item.answer for item in dataset.items] == ["0.3", "25%", "2.50", "TRUE", "2024-02-01"]
    assert dataset.unused == ["sheet Sheet1"]


def test_a_file_past_a_limit_is_refused(read, tmp_path, monkeypatch):
    with (file := tmp_path / "a.csv").open("wb") as sparse:
        sparse.truncate(10 * rows.MAX_FILE_BYTES)
    with pytest.raises(UsageError, match="over the limit of 20,000,000 bytes"):
        read_dataset(str(file))
    with pytest.raises(UsageError, match="over the limit of 20,000,000 bytes"):
        read(gzip.compress(bytes(rows.MAX_FILE_BYTES + 1)))
    with pytest.raises(UsageError, match="over 2,000,000 lines"):
        read(CLEAN + "\n" * rows.MAX_LINES)
    monkeypatch.setattr(rows, "MAX_ROWS", 4)
    for name in ("clean.csv", "clean.jsonl", "array.json", "clean.parquet", "clean.xlsx"):
        with pytest.raises(UsageError, match=r"it has over .* rows"):
            read(SAME[name], name=name)


def test_a_misspelt_file_gets_a_hint(tmp_path):
    saved(tmp_path, "train.csv", CLEAN)
    with pytest.raises(UsageError, match=r"no such file\. Did you mean train\.csv"):
        read_dataset("trian.csv", tmp_path)


def test_a_path_is_not_taken_for_a_hub_id(tmp_path):
    (tmp_path / "data").mkdir()
    ids = ["owner/name", "owner/name:main:test", "hf:data/name", "owner/name-v1.1"]
    paths = ["train.csv", "data/train", "other/train.csv", "a/b/c", "/a/b", "./a"]
    assert [source for source in ids + paths if is_hub_id(source, tmp_path)] == ids


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub with one data set, whose labels are stored as numbers."""
    import datasets

    label = datasets.ClassLabel(names=["ham", "spam"])
    features = datasets.Features(text=datasets.Value("string"), label=label)
    splits = {
        name: datasets.Dataset.from_dict(
            {"text": [f"{name} 0", f"{name} 1"], "label": [0, 1]}, features
        )
        for name in ("train", "test")
    }

    def load_dataset(name, config, streaming):
        if (name, config) not in {("owner/mail", None), ("owner/mail", "main")}:
            raise FileNotFoundError(f"{name} is not on the hub")
        return {name: split.to_iterable_dataset() for name, split in splits.items()}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return splits


def test_a_hub_id_gives_a_split_with_the_names_of_its_labels(hub, tmp_path):
    for source, split in (("owner/mail", "train"), ("hf:owner/mail:main:test", "test")):
        expected = [(f"{split} 0", "ham"), (f"{split} 1", "spam")]
        assert pairs_in(read_dataset(source, tmp_path)) == expected
    hub["test"].to_parquet(tmp_path / "saved.parquet")
    assert pairs_in(read_dataset("saved.parquet", tmp_path)) == expected
    with pytest.raises(UsageError, match="no split 'dev', only train, test"):
        read_dataset("hf:owner/mail::dev", tmp_path)
    with pytest.raises(UsageError, match=r"no such file.*not on the hub"):
        read_dataset("owner/none", tmp_path)


cell = st.text('ab ,;|\t"\\', min_size=1).map(str.strip).filter(bool)


@given(st.dictionaries(cell, cell, min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, pairs, delimiter):
    text = as_csv(pairs.items(), delimiter=delimiter)
    file = saved(tmp_path_factory.getbasetemp(), "a.csv", text)
    assert pairs_in(read_dataset(file)) == list(pairs.items())


@given(st.text('q a,;"\n{}[]:1\r'), st.sampled_from(["", "question,answer\n", '{"question":']))
def test_any_text_gives_items_or_a_message(tmp_path_factory, text, start):
    try:
        dataset = read_dataset(saved(tmp_path_factory.getbasetemp(), "b.csv", start + text))
    except UsageError as error:
        assert "b.csv" in str(error)
    else:
        assert all(question and answer for question, answer in pairs_in(dataset))
