"""Methods in the forms that older releases of verifiers had."""

import pytest

from tests.support.jobs import job
from trainsmith import check_job

METHOD_LINE = 12
SAID = '[{"role": "user", "content": "Go."}]'
KEEP_ARGUMENTS = "def update_tool_args(self, name, args, messages, state): return args"


def with_methods(*methods, base="ToolEnv"):
    """Each method takes one line, from `METHOD_LINE` on."""
    source = "\n    ".join((f"class Own(vf.{base}):", *methods))
    used = "rubric = vf.Rubric" if base == "Rubric" else "return vf.ToolEnv"
    changes = {"def load_environment": f"{source}\ndef load_environment"}
    changes[used] = f"{used.partition('vf.')[0]}Own"
    if base == "SingleTurnEnv":
        changes |= {" tools=[add],": "", ", max_turns=4": ""}
    return job(changes)


RESPONSE = "`async def env_response(self, messages, state, **kwargs)`"
COMPLETED = "`async def is_completed(self, state, **kwargs)`"
ROLLOUT = "`async def rollout(self, input, client, model, sampling_args=None)`"
OUTDATED = {
    f"def env_response(self, messages, state, **kw): return {SAID}": RESPONSE,
    f"def env_response(self, messages, **kw): return {SAID}[0]": RESPONSE,
    f"async def env_response(self, messages, state): return {SAID}, state": RESPONSE,
    f"async def env_response(self, messages, s): return tuple([{SAID}, s])": RESPONSE,
    f"async def env_response(self, messages, state): return {SAID}[0]": RESPONSE,
    "async def env_response(self, m, state): "
    "m, state = await super().env_response(m, state); return m, state": RESPONSE,
    "def setup_state(self, state, **kw): return state": "`async def setup_state(self, state)`",
    "async def is_completed(self, messages, state, **kw): return True": COMPLETED,
    "async def is_completed(self, messages, **kw): return len(messages) > 3": COMPLETED,
    'def is_completed(self, state): return state["turn"] > 3': COMPLETED,
    "async def rollout(self, client, model, prompt, answer, **kw): return [], {}": ROLLOUT,
    "async def rollout(self, *a): return [], await super().rollout(*a)": ROLLOUT,
    "def call_tool(self, name, args, id): return {}": "`async def call_tool(self, tool_name,",
    "@vf.stop\n    async def done(self, messages, state): pass": "`async def done(self, state)`",
}


@pytest.mark.parametrize("method", OUTDATED)
def test_an_outdated_method_is_refused_at_its_line_with_the_current_form(sandbox, method):
    (problem,) = check_job(with_methods(method), sandbox=sandbox).problems
    assert str(problem).startswith(f"environment.py:{METHOD_LINE}: outdated_signature: ")
    assert "an outdated signature" in problem.message
    assert OUTDATED[method] in problem.message


@pytest.mark.parametrize(
    "method",
    [
        "def update_tool_args(self, tool_args, messages, state, **kw): return tool_args",
        f"async {KEEP_ARGUMENTS}",
    ],
)
def test_update_tool_args_is_blamed_and_not_the_tool(sandbox, method):
    (problem,) = check_job(with_methods(method, base="StatefulToolEnv"), sandbox=sandbox).problems
    assert problem.line == METHOD_LINE
    assert "`def update_tool_args(self, tool_name, tool_args, messages, state," in problem.message


def test_all_outdated_methods_are_named_at_once(sandbox):
    files = with_methods(
        "async def env_response(self, messages, state): return [], state",
        "async def is_completed(self, messages, state): return True",
        "def setup_state(self, state): return state",
    )
    problems = check_job(files, sandbox=sandbox).problems
    assert [(p.cause, p.line - METHOD_LINE) for p in problems] == [
        ("outdated_signature", at) for at in range(3)
    ]


@pytest.mark.parametrize(
    "method",
    [
        "async def score_group(self, states, score_sem): pass",
        "async def score_rollout(self, prompt, completion, answer, state): pass",
        "async def score_rollouts(self, prompts, completions, answers, states): pass",
    ],
)
def test_a_rubric_that_scores_only_in_an_outdated_method_is_refused(sandbox, method):
    files = with_methods(method, base="Rubric")
    files["environment.py"] = files["environment.py"].replace("funcs=[reward]", "")
    (problem,) = check_job(files, sandbox=sandbox).problems
    assert (problem.cause, problem.line) == ("outdated_signature", METHOD_LINE)
    assert "`async def score_group(self, states)`" in problem.message


def test_an_outdated_method_that_is_never_called_gets_only_a_note(sandbox):
    files = with_methods("def env_response(self, messages): pass", base="SingleTurnEnv")
    verdict = check_job(files, sandbox=sandbox)
    assert verdict.valid
    assert [(n.cause, n.line) for n in verdict.notes] == [("outdated_signature", METHOD_LINE)]


def test_methods_that_work_get_no_note(sandbox):
    files = with_methods(
        "async def setup_state(self, s, **kw): return await super().setup_state(s, **kw)",
        "async def is_completed(self, state): return await super().is_completed(state)",
        "async def rollout(self, row, c, m, args): return await super().rollout(row, c, m, args)",
        "async def call_tool(self, *a, **kw): return await super().call_tool(*a, **kw)",
        "async def env_response(self, m, state):",
        "    def helper(): return m, state",
        "    return await super().env_response(*helper())",
        "@vf.stop\n    def done(self, state): return False",
        KEEP_ARGUMENTS,
        base="StatefulToolEnv",
    )
    assert check_job(files, sandbox=sandbox).lines() == []


def test_a_plain_method_that_returns_a_coroutine_is_valid(sandbox):
    files = with_methods("def call_tool(self, *given): return super().call_tool(*given)")
    assert check_job(files, sandbox=sandbox).valid


def test_a_bug_in_a_current_method_is_not_called_outdated(sandbox):
    files = with_methods('async def setup_state(self, state): state["nope"]')
    (problem,) = check_job(files, sandbox=sandbox).problems
    assert (problem.cause, problem.line) == ("exception", METHOD_LINE)
