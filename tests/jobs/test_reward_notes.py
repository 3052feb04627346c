"""What the probe says of a reward that may never be earned, and of a job with one turn."""

import json

import pytest

from recipes.nano.jobs import REWARDS, Choices, write_job
from tests.support.jobs import CONSTRUCTOR_LINE, REWARD_BODY, REWARD_LINE, TOOL_BODY, job
from trainsmith import check_job, load_family

TEXT = '(completion[-1]["content"] or "")'
CALLS = '(completion[0].get("tool_calls") or [])'
ONE_TURN = {"max_turns=4": "max_turns=1"}
NO_TOOLS = {"vf.ToolEnv": "vf.SingleTurnEnv", " tools=[add],": "", ", max_turns=4": ""}
PARSED = NO_TOOLS | {
    "(completion, answer)": "(completion, answer, parser)",
    REWARD_BODY: "return float(parser.parse_answer(completion) == answer)",
    "    rubric = ": '    parser = vf.XMLParser(fields=["answer"]); rubric = ',
    "rubric=rubric": 'rubric=rubric, parser=parser, system_prompt="Use <answer></answer>."',
}
SCORED = """\
import verifiers as vf
from task import scorer

def load_environment():
    return vf.SingleTurnEnv(dataset=scorer.dataset(), rubric=vf.Rubric(funcs=[scorer.reward]))
"""


def rewarding(expression):
    return {REWARD_BODY: f"return float({expression})"}


def notes_on(changes, sandbox, task=None):
    verdict = check_job(job(changes), task=task, sandbox=sandbox)
    assert verdict.problems == []
    return verdict.notes


SOUND = {
    "one turn, and a reward for the call": ONE_TURN
    | rewarding(f'[call.name for call in {CALLS}] == ["add"]'),
    "one turn, and a reward for the second tool alone": ONE_TURN
    | rewarding(f'[call.name for call in {CALLS}] == ["add"]')
    | {"def reward": "def now() -> int: return 0\ndef reward", "[add]": "[now, add]"},
    "a parser that is passed": PARSED | {"[reward])": "[reward], parser=parser)"},
    "a parser that the reward does without": PARSED
    | rewarding(f'f"<answer>{{answer}}</answer>" in {TEXT}'),
    "a tag of its own": NO_TOOLS
    | rewarding(f'{TEXT} == f"<sum>{{answer}}</sum>"')
    | {"plus 2.": "plus 2. Use <sum>."},
    "an answer given to a tool": rewarding(f"any(answer in c.arguments for c in {CALLS})")
    | {"str(n + 2)": "str(n + 200)"},
    "an answer that counts only after a call": rewarding(f"{TEXT} == answer and bool({CALLS})"),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_job_gets_no_note(sandbox, kind):
    assert notes_on(SOUND[kind], sandbox) == []


@pytest.mark.parametrize("reward", REWARDS)
def test_the_nano_agents_jobs_get_no_note(sandbox, reward):
    files = write_job("ledger", 0, Choices(reward=reward))
    assert check_job(files, sandbox=sandbox).lines() == []


@pytest.mark.parametrize(
    "answer",
    [
        '<tool_call>{"name": "book", "arguments": {"city": "Oslo"}}</tool_call>',
        '[{"book": {"stay": [{"city": ["Oslo", "OSL"]}], "nights": ["", 1]}}]',
    ],
)
def test_a_data_tasks_scorer_of_calls_gets_no_note(sandbox, tmp_path, answer):
    tools = [{"name": "book", "parameters": {"type": "object", "properties": {}}}]
    rows = [{"question": f"Trip {n}.", "answer": answer, "tools": tools} for n in range(60)]
    (tmp_path / "trips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = 'description = "Book."\nquestions = "trips.jsonl"\nmatch = "call"'
    (tmp_path / "trips.toml").write_text(settings)
    task = load_family(str(tmp_path / "trips.toml")).task(0, "small")
    files = job() | {"environment.py": SCORED}
    assert check_job(files, task=task, sandbox=sandbox).lines() == []


def test_one_turn_gets_a_note_if_the_reward_ignores_calls_or_the_eval_runs_them(sandbox):
    (note,) = notes_on(ONE_TURN, sandbox)
    assert (note.cause, note.line) == ("few_turns", CONSTRUCTOR_LINE)
    notes = notes_on(ONE_TURN, sandbox, load_family("calc_chain").task(0, "small"))
    assert [note.cause for note in notes] == ["few_turns", "other_tools"]


def test_answers_reach_the_reward_of_a_job_with_one_turn(sandbox):
    files = job(ONE_TURN | rewarding(f'"<answer>" in {TEXT} and 1 / 0'))
    (problem,) = check_job(files, sandbox=sandbox).problems
    assert (problem.cause, problem.line) == ("reward_error", REWARD_LINE)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"[reward])": "[reward, parser.get_format_reward_func()])"},
        {'vf.XMLParser(fields=["answer"])': "vf.Parser(extract_fn=str.strip)"},
    ],
)
def test_a_parser_that_the_rubric_lacks_is_named(sandbox, changes):
    (note,) = notes_on(PARSED | changes, sandbox)
    assert (note.cause, note.line) == ("parser_not_passed", REWARD_LINE)


def test_a_format_that_the_prompt_asks_for_and_the_reward_ignores_gets_a_note(sandbox):
    (note,) = notes_on(PARSED | {"parser=parser, ": ""}, sandbox)
    assert note.cause == "answer_format"


TIES = {
    "no scripted rollout earned a reward, though some gave the row's answer, bare": NO_TOOLS
    | rewarding("completion == answer"),
    "all scripted rollouts of a row got the same reward": NO_TOOLS | rewarding("answer"),
    "fine if the reward needs the right calls": {TOOL_BODY: "return a * 1000 + b"}
    | rewarding('any(m["content"] == "7002" for m in completion)'),
    "could not take the answer from the rows": rewarding("0") | {'"answer":': '"sum":'},
}


@pytest.mark.parametrize("words", TIES)
def test_a_note_on_tied_rewards_says_only_what_was_seen(sandbox, words):
    (note,) = notes_on(TIES[words], sandbox)
    assert (note.cause, note.line) == ("tied_rewards", CONSTRUCTOR_LINE)
    assert words in note.message
