"""The probe: is a job valid? It says nothing of whether the job is any good."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext

from trainsmith.config import JobLimits, RunConfig
from trainsmith.errors import JobFault
from trainsmith.jobs.chat_rows import read_rows
from trainsmith.jobs.config import has_table, no_sft, parse_job_config
from trainsmith.jobs.environment import JobEnvironment, Outline, open_environment
from trainsmith.jobs.probe_scripts import scripts
from trainsmith.jobs.stages import RlConfig, SftConfig
from trainsmith.jobs.task_files import with_task_files
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.sandbox.host import Sandbox
from trainsmith.tasks import Task
from trainsmith.types import JobFiles, Problem, Verdict

MAX_PROBLEMS = 6
ROWS_PLAYED = 3
_EXPECTED_OF_GARBLED_CALLS = {"tool_signature", "tool_raised"}
# Findings that are often a bug and sometimes not.
_NOTES = {"tool_raised"}


def check_job(
    files: JobFiles,
    config: RunConfig | None = None,
    task: Task | None = None,
    *,
    sandbox: Sandbox | None = None,
    seed: int = 0,
) -> Verdict:
    """Pass a warm `sandbox` to save the seconds that starting one takes."""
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
                problems = problems or _play(environment, config.job)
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


def _play(environment: JobEnvironment, limits: JobLimits) -> list[Problem]:
    outline = environment.outline
    rows = sorted({(outline.rows - 1) * at // (ROWS_PLAYED - 1) for at in range(ROWS_PLAYED)})
    played = [s for answer in environment.answers(rows) for s in scripts(outline.tools, answer)]
    turns: Counter[int] = Counter()
    requests = environment.start(rows, len(played) // len(rows))
    while requests:
        numbers = [request.rollout for request in requests]
        replies = [played[number].reply(number, turns[number]) for number in numbers]
        turns.update(numbers)
        if max(turns.values()) > limits.max_turns:
            message = f"a rollout went on past {limits.max_turns} turns; pass max_turns."
            return [_at(outline, "max_turns", message)]
        requests = environment.answer(replies)
    garbled = {number for number, script in enumerate(played) if not script.well_formed}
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
