"""The probe: is a job valid? It says nothing of whether the job is any good.

It reads the config, loads the environment, and runs scripted rollouts in which the replies behave
as a small model's really do.
"""

import json
import math
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from trainsmith.config import JobLimits, RunConfig
from trainsmith.errors import JobFault
from trainsmith.jobs.config import has_table, no_sft, parse_job_config
from trainsmith.jobs.environment import (
    JobEnvironment,
    ModelReply,
    Outline,
    ToolOutline,
    open_environment,
)
from trainsmith.jobs.sft_data import read_rows
from trainsmith.jobs.stages import RlConfig, SftConfig
from trainsmith.jobs.task_files import with_task_files
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.sandbox.host import Sandbox
from trainsmith.tasks import Task
from trainsmith.types import JobFiles, Problem, Verdict

MAX_PROBLEMS = 6
ROWS_TRIED = 3
_EXPECTED_OF_GARBLED_CALLS = {"tool_signature", "tool_raised"}
# Findings that are often a bug and sometimes not.
_NOTES = {"tool_raised"}

Calls = list[tuple[str, str]]

_LONGEST_ARGUMENTS = 10_000
_SAMPLES: dict[str, Any] = {"string": "a", "integer": 1, "number": 1.5, "boolean": True}
# A reward often looks for its format first, and only a reply in that format reaches the rest.
_ANSWER_FORMS = (
    "{}",
    "Answer: {}",
    "The answer is {}.",
    "<think>So.</think>\n<answer>{}</answer>",
    "\\boxed{{{}}}\n#### {}",
)


def check_job(
    files: JobFiles,
    config: RunConfig | None = None,
    task: Task | None = None,
    *,
    sandbox: Sandbox | None = None,
    seed: int = 0,
) -> Verdict:
    """Probe a job's files, and return their problems.

    Pass a warm `sandbox` to save the seconds that starting one takes.
    """
    config = config or RunConfig()
    files, text = with_task_files(files, task, config.job), files.get(CONFIG, "")
    needs_environment = has_table(text, RlConfig) or not has_table(text, SftConfig)
    problems = [
        Problem(cause="missing_file", message="the job needs this file.", file=name)
        for name in (CONFIG, ENVIRONMENT)
        if name not in files and (name == CONFIG or needs_environment)
    ]
    if problems:
        return Verdict(problems=problems)
    job, config_problems = parse_job_config(text, config.job)
    notes: list[Problem] = []
    fatal = None
    rows = config.job.max_dataset_rows
    try:
        if job and job.sft:
            if not config.compute.trains_sft:
                raise no_sft()
            read_rows(files, job.sft.files, rows)
        if needs_environment:
            with (
                nullcontext(sandbox) if sandbox else Sandbox() as box,
                open_environment(
                    box, files, config.sandbox, seed=seed, max_rows=rows, probing=True
                ) as environment,
            ):
                notes = list(_notes(environment.outline, task))
                problems += [finding.problem() for finding in environment.findings]
                problems += _turn_problems(environment.outline, config.job)
                problems = problems or _run_scripts(environment, config.job)
        elif job and ENVIRONMENT in files:
            message = "there is no [prime_rl] table, so this is never run."
            notes.append(Problem(cause="unused_environment", message=message, file=ENVIRONMENT))
    except JobFault as fault:
        problems.append(fatal := Problem.of(fault))
    # One line can fail in many rollouts, each time in slightly different words.
    distinct = {(p.cause, p.file, p.line): p for p in reversed(problems)}
    problems = sorted(distinct.values(), key=lambda p: (p.file or "", p.line or 0))
    notes += [problem for problem in problems if problem.cause in _NOTES]
    problems = [problem for problem in problems if problem.cause not in _NOTES]
    # The job's own process names a fault's cause, and could give it that of a note.
    problems = problems or ([fatal] if fatal else [])
    return Verdict(
        problems=[*config_problems[:MAX_PROBLEMS], *problems[:MAX_PROBLEMS]],
        notes=notes[:MAX_PROBLEMS],
        base_model=job.base_model if job else None,
    )


def _run_scripts(environment: JobEnvironment, limits: JobLimits) -> list[Problem]:
    outline = environment.outline
    rows = sorted({(outline.rows - 1) * at // (ROWS_TRIED - 1) for at in range(ROWS_TRIED)})
    scripted = [s for answer in environment.answers(rows) for s in scripts(outline.tools, answer)]
    turns: Counter[int] = Counter()
    requests = environment.start(rows, len(scripted) // len(rows))
    while requests:
        numbers = [request.rollout for request in requests]
        replies = [scripted[number].reply(number, turns[number]) for number in numbers]
        turns.update(numbers)
        if max(turns.values()) > limits.max_turns:
            message = f"a rollout went on past {limits.max_turns} turns; pass max_turns."
            return [_at(outline, "max_turns", message)]
        requests = environment.answer(replies)
    garbled = {number for number, script in enumerate(scripted) if not script.well_formed}
    problems = [
        finding.problem()
        for finding in environment.findings
        if not (finding.cause in _EXPECTED_OF_GARBLED_CALLS and finding.rollout in garbled)
    ]
    if any(problem.cause not in _NOTES for problem in problems):
        return problems
    if not all(math.isfinite(result.reward) for result in environment.results):
        return [_at(outline, "bad_reward", "the weighted reward is not a finite number.")]
    if all(result.error for result in environment.results):
        # prime-rl would wait for ever, since errors never fill a batch.
        error = environment.results[0].error
        return [_at(outline, "rollout_error", f"every rollout ended in an error: {error}")]
    if not turns:
        return [_at(outline, "rollout_error", "no rollout ever calls the model.")]
    return problems


def _turn_problems(outline: Outline, limits: JobLimits) -> Iterator[Problem]:
    turns = outline.max_turns
    # With verifiers' default of -1, the scripted rollouts show whether something else ends them.
    if turns in (None, -1):
        return
    if not isinstance(turns, int) or not 1 <= turns <= limits.max_turns:
        yield _at(outline, "max_turns", f"it is {turns!r:.20}; use 1 to {limits.max_turns}.")
    elif turns == 1 and outline.tools:
        yield _at(outline, "max_turns", "calls on the last turn never run, so 1 runs no tool.")


def _notes(outline: Outline, task: Task | None) -> Iterator[Problem]:
    if outline.answer_type in {"int", "float", "bool"}:
        message = f"the answer column holds {outline.answer_type}s, which never equal a reply."
        yield _at(outline, "answer_type", message)
    if task is None:
        return
    if isinstance(outline.max_turns, int) and 1 < outline.max_turns <= task.max_calls:
        message = (
            f"calls on the last turn never run; {task.max_calls} calls and an answer "
            f"take {task.max_calls + 1} turns."
        )
        yield _at(outline, "few_turns", message)
    offered = {tool.name for tool in outline.tools}
    if missing := [tool.name for tool in task.tools if tool.name not in offered]:
        yield _at(outline, "other_tools", f"the eval also uses {', '.join(missing)}.")


def _at(outline: Outline, cause: str, message: str) -> Problem:
    file, line = outline.place
    return Problem(cause=cause, message=message, file=file, line=line)


@dataclass(frozen=True)
class Script:
    """A scripted model. It makes `calls` one turn at a time, and then says `ending`.

    With no ending it calls for ever.
    """

    calls: list[Calls]
    ending: str | None
    well_formed: bool = True
    cut_off: bool = False

    def reply(self, rollout: int, turn: int) -> ModelReply:
        """What it says at that turn."""
        if self.calls and (turn < len(self.calls) or self.ending is None):
            return ModelReply(rollout, calls=self.calls[turn % len(self.calls)])
        return ModelReply(rollout, content=self.ending or "", cut_off=self.cut_off)


def scripts(tools: Sequence[ToolOutline], answer: str) -> list[Script]:
    """The scripts to try on one row. Their number is fixed, so that they can form one group."""
    sound = [(tool.name, _arguments(tool.parameters)) for tool in tools]
    garbled = [
        (tool.name, arguments)
        for tool in tools
        for arguments in ('{"a": ', "[]", "{}", _mistyped(tool.parameters))
    ]
    in_one_turn = [sound] if sound else []
    endings = [
        form.format(text, text) for form in _ANSWER_FORMS for text in (answer, _near(answer))
    ]
    return [
        Script([[call] for call in sound], answer),
        *(Script(in_one_turn, ending) for ending in endings[1:]),
        Script(in_one_turn, "I do not know."),
        Script([], answer),
        Script([], ""),
        Script(in_one_turn, None),
        Script([], '<tool_call>{"name": \u00e9\u4e2d\n' * 5, cut_off=True),
        Script([[("no_such_tool", "{}")]], "-1.5e3", well_formed=False),
        Script([garbled] if garbled else [], "?", well_formed=False),
    ]


def _near(answer: str) -> str:
    """A wrong answer of the right shape: its last digit or letter is moved on by one."""
    for at in reversed(range(len(answer))):
        for ring in (string.digits, string.ascii_lowercase, string.ascii_uppercase):
            if answer[at] in ring:
                following = ring[(ring.index(answer[at]) + 1) % len(ring)]
                return f"{answer[:at]}{following}{answer[at + 1 :]}"
    return f"{answer}1"


def _arguments(schema: dict[str, Any]) -> str:
    """A schema that refers to itself could multiply a long constant past our memory."""
    text = ""
    for part in json.JSONEncoder().iterencode(_sample(schema)):
        if len(text := text + part) > _LONGEST_ARGUMENTS:
            return "{}"
    return text


def _sample(schema: Any, root: Any = None, depth: int = 0) -> Any:
    """A value that fits a JSON schema. The schema comes from the job, so it may be anything."""
    if not isinstance(schema, dict) or depth > 4:
        return None
    root = root or schema
    match schema, root:
        case {"$ref": str(reference)}, {"$defs": dict(definitions)}:
            return _sample(definitions.get(reference.rpartition("/")[2]), root, depth + 1)
        case ({"const": value}, _) | ({"enum": [value, *_]}, _):
            return value
        case {"anyOf": [first, *_]}, _:
            return _sample(first, root, depth + 1)
        case {"type": "array"}, _:
            return [_sample(schema.get("items"), root, depth + 1)]
        case {"properties": dict(properties)}, _:
            parts = list(properties.items())[: 32 if depth == 0 else 8]
            return {name: _sample(part, root, depth + 1) for name, part in parts}
    return _SAMPLES.get(str(schema.get("type")), "a")


def _mistyped(schema: dict[str, Any]) -> str:
    sample = _sample(schema)
    fields = sample.items() if isinstance(sample, dict) else ()
    return json.dumps({name: 7 if isinstance(value, str) else "x" for name, value in fields})
