import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import SUBMIT, call
from trainsmith.config import AgentConfig
from trainsmith.episode.agent.tools import TOOLS, apply_reply
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.jobs.files import template_files
from trainsmith.models.tool_calls import parse_reply

START = {"a.py": "x = 1\nx = 1\ny = 2\n"}


def apply(text, cut_off=False, **limits):
    workspace = Workspace(START, AgentConfig(**limits))
    answers, submitted = apply_reply(parse_reply(text), cut_off, workspace, {"tiny": 0.256})
    return [answer["content"] for answer in answers], submitted, workspace.files


def test_the_six_tools_in_one_turn():
    answers, submitted, files = apply(
        call("write_file", path="./data/b.txt", content="hi")
        + call("edit_file", path="a.py", old="y = 2", new="y = 3")
        + call("read_file", path="data/b.txt")
        + call("list_files")
        + call("get_baseline_scores")
        + SUBMIT
    )
    assert answers == ["Wrote data/b.txt.", "Edited a.py.", "hi", "a.py\ndata/b.txt", "tiny: 0.26"]
    assert submitted
    assert files == {"a.py": "x = 1\nx = 1\ny = 3\n", "data/b.txt": "hi"}
    assert len(TOOLS) == 6


BAD_CALLS = {
    "inside the workspace": call("write_file", path="../b.py", content=""),
    "stay inside": call("read_file", path="/a.py"),
    "only letters": call("write_file", path="a\x00b", content=""),
    "1 to 120": call("write_file", path="x" * 121, content=""),
    "the files are a.py": call("read_file", path="b.py"),
    "a file and a folder": call("write_file", path="a.py/b", content=""),
    "more than once": call("edit_file", path="a.py", old="x = 1", new=""),
    "does not appear": call("edit_file", path="a.py", old="z", new=""),
    "old is empty": call("edit_file", path="a.py", old="", new="z"),
    "the limit is 1,000,000": call("write_file", path="b", content="é" * 600_000),
    "surrogate": call("write_file", path="b", content="\ud800"),
    "missing argument 'content'": call("write_file", path="b"),
    "must be str": call("write_file", path="b", content=7),
    "unexpected argument 'now'": call("submit_job", now=True),
    "the tools are read_file": call("__init__"),
    "not valid JSON": '<tool_call>{"name": </tool_call>',
    'needs a "name"': "<tool_call>[]</tool_call>",
    "No tool was called": "I am done.",
}


@pytest.mark.parametrize("help_given", BAD_CALLS)
def test_a_bad_call_gets_help_and_changes_nothing(help_given):
    (answer,), submitted, files = apply(BAD_CALLS[help_given])
    assert help_given in answer
    assert (submitted, files) == (False, START)


def test_the_number_of_files_is_limited():
    answers, _, files = apply(
        "".join(call("write_file", path=p, content="") for p in "bcdb"), max_files=3
    )
    assert ["at most 3" in answer for answer in answers] == [False, False, True, False]
    assert set(files) == {"a.py", "b", "c"}


def test_a_submission_must_come_last():
    answers, submitted, _ = apply(SUBMIT + call("list_files"))
    assert "must be the last call" in answers[0]
    assert not submitted


def test_a_call_that_was_cut_off_says_so():
    assert "cut off" in apply(call("list_files")[:-20], cut_off=True)[0][0]


@given(st.text(max_size=200) | st.sampled_from(["</tool_call>", '  {"a": 1}\n', "<think>"]))
def test_any_content_is_written_exactly(content):
    assert apply(call("write_file", path="b", content=content))[2]["b"] == content


@given(
    st.lists(st.sampled_from(["<tool_call>", "</tool_call>", *'{}[]":,', '"name"', "1e999", "a"]))
)
def test_any_reply_gets_an_answer(pieces):
    assert apply("".join(pieces))[0]


def test_the_instructions_give_away_only_the_split_and_the_attempts():
    text = template_files()["INSTRUCTIONS.md"]
    assert all(told in text for told in ("75%", "25%", "fewer attempts"))
    assert not any(hidden in text for hidden in ("0.35", "35%", "60%", "0.9 ", "speed", "-0.1"))
