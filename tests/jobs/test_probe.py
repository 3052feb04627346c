import re

import pytest

from tests.support.example_jobs import FAMILIES, example_job
from tests.support.jobs import CONSTRUCTOR_LINE, REWARD_BODY, REWARD_LINE, TOOL_BODY, TOOL_LINE, job
from trainsmith import check_job, load_family
from trainsmith.jobs.files import template_files

REWARD_DEFINITION, TOOL_DEFINITION = REWARD_LINE - 1, TOOL_LINE - 2
ANSWER = '"answer": str(n + 2)'
TEXT = 'completion[-1]["content"] or ""'
MULTI_TURN = """\
class Env(vf.MultiTurnEnv):
    async def env_response(self, messages, state, **kwargs):
        {BODY}

    @vf.stop
    async def third_turn(self, state):
        return len(state["trajectory"]) == 3

def load_environment():
    return Env(dataset=Dataset.from_list([{{"question": "?"}}]), rubric=vf.Rubric([reward]))

def unused():"""
GROUP = "def load_environment():\n    return vf.EnvGroup([member(), member()])\n\ndef member():"
STATEFUL = """\
class Env(vf.StatefulToolEnv):
    def update_tool_args(self, tool_name, tool_args, messages, state, **kwargs):
        return {ARGUMENTS}

def peek(key: str, facts: dict) -> str:
    return str(facts.get(key))

def load_environment():
    rows = [{{"question": "?", "answer": "1", "info": {{"a": 1}}}}]
    env = Env(dataset=Dataset.from_list(rows), rubric=vf.Rubric(funcs=[reward]), max_turns=4)
    env.add_tool(peek, args_to_skip=["facts"])
    return env

def unused():"""


def stateful(arguments):
    return {"def load_environment():": STATEFUL.format(ARGUMENTS=arguments)}


def multi_turn(body):
    return {"def load_environment():": MULTI_TURN.format(BODY=body)}


def in_reward(body):
    return {REWARD_BODY: body}


TRAPS = {
    "reward raises": (in_reward("return 1 / 0"), REWARD_LINE, "reward_error.*ZeroDivision"),
    "reward raises on garbled text only": (
        in_reward('return float(int(completion[-1]["content"] or 0) == int(answer))'),
        REWARD_LINE,
        "reward_error.*ValueError",
    ),
    "reward raises when the last turn is a call": (
        in_reward('return float(completion[-1]["content"].strip() == answer)'),
        REWARD_LINE,
        "content or tool_calls can be None",
    ),
    "reward is None for a wrong answer of the right shape": (
        in_reward(f"return {{answer: 1.0}}.get(t) if (t := {TEXT}).isdigit() else 0.0"),
        REWARD_DEFINITION,
        "bad_reward.*None",
    ),
    "reward raises only on an answer in its own format": (
        in_reward(f'return re.findall("x", answer) if "<answer>" in ({TEXT}) else 0.0'),
        REWARD_LINE,
        "reward_error.*NameError",
    ),
    "group reward is too short": (
        {"(completion, answer)": "(completions)", REWARD_BODY: "return [1.0]"},
        REWARD_DEFINITION,
        "bad_reward.*for each rollout",
    ),
    "env_response returns nothing": (multi_turn("pass"), 12, "bad_messages.*NoneType"),
    "a loader that writes a cache": (
        {"Dataset.from_list(rows)": "Dataset.from_generator(lambda: iter(rows))"},
        CONSTRUCTOR_LINE,
        "file_access.*from_list",
    ),
    "load_environment needs an argument": ({"environment()": "environment(n)"}, 11, "TypeError"),
    "info padded within a list": (
        {ANSWER: f'{ANSWER}, "info": {{"steps": [{{f"k{{n}}": 1}}]}}'},
        CONSTRUCTOR_LINE,
        "json.dumps",
    ),
    "reward is None": (in_reward("pass"), REWARD_DEFINITION, "bad_reward.*None"),
    "reward is NaN": (in_reward('return float("nan")'), REWARD_DEFINITION, "bad_reward.*nan"),
    "reward is infinite": (in_reward("return 1e999"), REWARD_DEFINITION, "bad_reward.*inf"),
    "weight is NaN": (
        {"[reward])": '[reward], weights=[float("nan")])'},
        CONSTRUCTOR_LINE,
        "bad_reward",
    ),
    "reward takes an unknown parameter": (
        {"(completion, answer)": "(completion, answer, target)"},
        REWARD_DEFINITION,
        "reward_error.*target",
    ),
    "group reward raises": (
        {
            "(completion, answer)": "(completions)",
            REWARD_BODY: "return [c.text for c in completions]",
        },
        REWARD_LINE,
        "reward_error",
    ),
    "no rubric": ({"rubric=rubric, ": ""}, CONSTRUCTOR_LINE, "no_rubric"),
    "messages taken for dicts": (
        in_reward(
            'return float(any(isinstance(m, dict) and m["content"] == answer for m in completion))'
        ),
        REWARD_LINE,
        "message_not_dict",
    ),
    "calls taken for nested": (
        in_reward('return len([c["function"] for c in completion[0].get("tool_calls") or []])'),
        REWARD_LINE,
        "Tool calls are flat",
    ),
    "update_tool_args raises": (stateful('{**tool_args, "facts": state["nope"]}'), 13, "KeyError"),
    "hidden argument never supplied": (stateful("tool_args"), 15, "tool_signature"),
    "tool uses an unknown name": ({TOOL_BODY: "return a + c"}, TOOL_LINE, "tool_error.*NameError"),
    "tool takes a dict": ({"b: int": "b: dict"}, TOOL_DEFINITION, "tool_schema"),
    "turns without end": ({"max_turns=4": "max_turns=-1"}, CONSTRUCTOR_LINE, "max_turns"),
    "too many turns": ({"max_turns=4": "max_turns=11"}, CONSTRUCTOR_LINE, "use 1 to 10"),
    "misspelt argument": ({"max_turns": "max_turn"}, CONSTRUCTOR_LINE, "Did you mean max_turns"),
    "dataset is a list": ({"Dataset.from_list(rows)": "rows"}, CONSTRUCTOR_LINE, "is a list"),
    "dataset is empty": ({"range(8)": "range(0)"}, CONSTRUCTOR_LINE, "no rows"),
    "dataset is too long": ({"range(8)": "range(20_001)"}, CONSTRUCTOR_LINE, "1 to 20000"),
    "no question": ({'"question"': '"query"'}, CONSTRUCTOR_LINE, "question or a prompt"),
    "task column": ({ANSWER: f'{ANSWER}, "task": "sums"'}, CONSTRUCTOR_LINE, "task"),
    "info padded with None": (
        {ANSWER: f'{ANSWER}, "info": {{f"k{{n}}": 1}}'},
        CONSTRUCTOR_LINE,
        "json.dumps",
    ),
    "syntax": ({TOOL_BODY: "return a +"}, TOOL_LINE, "SyntaxError"),
    "missing module": ({"import verifiers": "import nope, verifiers"}, 1, "ModuleNotFoundError"),
    "no load_environment": ({"load_environment": "load"}, 1, "must define load_environment"),
    "returns nothing": ({"return vf.ToolEnv": "vf.ToolEnv"}, CONSTRUCTOR_LINE, "returned NoneType"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_trap_is_reported_with_file_line_and_cause(sandbox, trap):
    changes, line, pattern = TRAPS[trap]
    problems = check_job(job(changes), sandbox=sandbox).problems
    assert [(p.file, p.line) for p in problems if re.search(pattern, str(p))] == [
        ("environment.py", line)
    ], problems


VALID = {
    "plain": {},
    "a useless reward": in_reward("return 0.0"),
    "an async reward": {"def reward": "async def reward"},
    "a group reward": {
        "(completion, answer)": "(completions)",
        REWARD_BODY: "return [len(c) for c in completions]",
    },
    "a tool that refuses its input": {TOOL_BODY: 'raise ValueError("no")'},
    "a test for dicts that changes nothing": in_reward(
        "m = completion[-1]; "
        'return float((m["content"] if isinstance(m, dict) else m.content) == answer)'
    ),
    "the same test in a random reward": in_reward(
        'return __import__("random").random() + 0 * isinstance(completion[-1], dict)'
    ),
    "a calculator": {"a: int, b: int": "text: str", TOOL_BODY: "return eval(text, {})"},
    "a stop condition in place of max_turns": multi_turn('return [vf.UserMessage(content="Go.")]'),
    "a group of environments": {"def load_environment():": GROUP},
    "None in the info of every row": {ANSWER: f'{ANSWER}, "info": {{"hint": None, "n": n}}'},
    "a look-up of a package's version": in_reward(
        'import importlib.metadata as m; return len(m.version("numpy"))'
    ),
    "state for each row": stateful('{**tool_args, "facts": state["info"]}'),
    "info as JSON": {ANSWER: f'{ANSWER}, "info": __import__("json").dumps({{f"k{{n}}": 1}})'},
    "no tools": {"vf.ToolEnv": "vf.SingleTurnEnv", " tools=[add],": "", ", max_turns=4": ""},
    "printing and libraries": {TOOL_BODY: "import numpy, fractions, decimal; print(a); return a"},
}


@pytest.mark.parametrize("kind", VALID)
def test_validity_is_judged_and_not_quality(sandbox, kind):
    assert check_job(job(VALID[kind]), sandbox=sandbox).problems == []


@pytest.mark.parametrize("family", FAMILIES)
def test_the_examples_pass_without_a_note(sandbox, family):
    verdict = check_job(
        example_job(family), task=load_family(family).task(0, "small"), sandbox=sandbox
    )
    assert (verdict.problems, verdict.notes, verdict.base_model) == ([], [], "nano-large")


def test_the_template_is_only_a_skeleton(sandbox):
    problems = check_job(template_files(), sandbox=sandbox).problems
    assert {problem.file for problem in problems} == {"config.toml", "environment.py"}


def test_surprises_that_are_legal_get_a_note(sandbox):
    task = load_family("calc_chain").task(0, "small")
    verdict = check_job(job({}), task=task, sandbox=sandbox)
    assert verdict.valid
    assert [note.cause for note in verdict.notes] == ["few_turns", "other_tools"]


def test_likely_bugs_that_may_be_meant_get_a_note(sandbox):
    files = job({TOOL_BODY: "return a.value", "str(n + 2)": "n + 2"})
    verdict = check_job(files, sandbox=sandbox)
    assert verdict.valid
    assert [note.cause for note in verdict.notes] == ["answer_type", "tool_raised"]


def test_a_group_of_environments_is_probed_like_one(sandbox):
    files = job({"def load_environment():": GROUP, TOOL_BODY: "return c"})
    (problem,) = check_job(files, sandbox=sandbox).problems
    assert (problem.cause, problem.line) == ("tool_error", TOOL_LINE)


def test_a_fault_in_another_file_of_the_job_names_that_file(sandbox):
    files = job({TOOL_BODY: "import helper"}) | {"helper.py": "x = 1\ny = z\n"}
    (problem,) = check_job(files, sandbox=sandbox).problems
    assert (problem.file, problem.line) == ("helper.py", 2)


def test_a_missing_file_is_named(sandbox):
    (problem,) = check_job({"config.toml": ""}, sandbox=sandbox).problems
    assert str(problem) == "environment.py: missing_file: the job needs this file."
