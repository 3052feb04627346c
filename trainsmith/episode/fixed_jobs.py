"""The jobs that no agent writes, for any task: `sft`, `sound`, and one that changes nothing.

They are probed, trained and scored like any other.
"""

import json
import keyword
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tomli_w

from trainsmith.config import SFT, UNCHANGED, RunConfig
from trainsmith.episode.eval_sets import EvalSet, eval_set_of
from trainsmith.errors import UsageError
from trainsmith.jobs.sft_data import row_line
from trainsmith.jobs.sft_job import config_on_own_rows, sft_config
from trainsmith.runs.planning import Assignment
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.tasks import Task, solver_trace
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.tools import Parameter, ToolSpec
from trainsmith.types import JobFiles
from trainsmith.utils.toml import nest

_MOST_ROW_FILES, _GENERATED_SFT_ROWS = 8, 500
_SMALLEST_STEP = {
    "orchestrator.batch_size": 2,
    "orchestrator.group_size": 2,
    "orchestrator.train.sampling.max_completion_tokens": 4,
}

_SOUND = '''\
"""Teaches the reference solver's way. Each row has the solver's calls, with their results."""

import inspect
import json
import re
from pathlib import Path
from typing import Literal

import verifiers as vf
from datasets import Dataset


def given(value):
    if isinstance(value, dict):
        return {{name: given(part) for name, part in value.items() if part is not None}}
    return list(map(given, value)) if isinstance(value, list) else value


def replay(recording, name, arguments):
    for call in recording:
        if [call[0], given(call[1])] == [name, given(arguments)]:
            recording.remove(call)
            return call[2]
    return "Error: that call does not help here"

{tools}
class Replay(vf.StatefulToolEnv):
    def update_tool_args(self, name, arguments, messages, state, **_):
        calls = state.setdefault("recording", json.loads(state["info"]["calls"]))
        return arguments | {{"recording_": calls}}


def words(text):
    return re.findall(r"-?\\w+", text.casefold()) or text.split()


def reward(completion, answer):
    wanted = words(answer)
    return float(words(completion[-1]["content"] or "")[-len(wanted) :] == wanted)


def load_environment():
    rows = [
        dict(question=question, answer=answer, info=dict(calls=json.dumps(calls)))
        for file in sorted(Path(__file__).parent.glob("rows-*.jsonl"))
        for question, answer, calls in map(json.loads, file.read_text().splitlines())
    ]
    dataset, rubric = Dataset.from_list(rows), vf.Rubric(funcs=[reward])
{ending}'''

_WITH_TOOLS = """\
    environment = Replay(dataset=dataset, rubric=rubric, max_turns={turns})
    for tool in [{names}]:
        environment.add_tool(tool, args_to_skip=list(inspect.signature(tool).parameters))
    # The model is shown the eval's own schemas, in place of those made from the functions.
    environment.tool_defs = [vf.Tool(**tool) for tool in {schemas!r}]
    return environment
"""

_WITHOUT_TOOLS = "    return vf.SingleTurnEnv(dataset=dataset, rubric=rubric)\n"

_TOOL = """
def tool_{number}(*, {parameters}recording_):
    return replay(recording_, {name!r}, dict({arguments}))


tool_{number}.__name__ = {name!r}

"""

_SOUND_ON_DATA = """\
import verifiers as vf

from task.scorer import dataset, reward


def load_environment():
    return vf.SingleTurnEnv(dataset=dataset({names}), rubric=vf.Rubric(funcs=[reward]))
"""

# Its rewards differ, or the job would fail for want of a learning signal.
_UNCHANGED = """\
import itertools

import verifiers as vf
from datasets import Dataset

COUNT = itertools.count()


def reward(completion):
    return float(next(COUNT) % 2)


def load_environment():
    rows = Dataset.from_list([{"question": "Say anything."}])
    return vf.SingleTurnEnv(dataset=rows, rubric=vf.Rubric(funcs=[reward]))
"""


def fixed_job(assignment: Assignment, baselines: Callable[[], Mapping[str, float]]) -> JobFiles:
    """Return the job of an episode that no agent plays.

    `sft` takes the first base model, and the others the one with the best untrained score.
    `baselines` is called only if there is a choice to make.
    """
    model, *others = dict.fromkeys(assignment.config.job.base_models)
    if assignment.entrant == SFT and assignment.config.study.live_check:
        return _live_check_job(assignment)
    if assignment.entrant == SFT:
        return sft_job(assignment.config, eval_set_of(assignment), model, assignment.training_seed)
    if others:
        model = max(scores := baselines(), key=scores.__getitem__)
    if assignment.entrant == UNCHANGED:
        return unchanged_job(assignment.config, model)
    return sound_job(assignment.config, eval_set_of(assignment), model, assignment.training_seed)


def sft_job(config: RunConfig, eval_set: EvalSet, model: str, seed: int) -> JobFiles:
    """Write a supervised job on the task's rows if jobs may read those, or else on the solver's."""
    task, limits = eval_set.task, config.job
    if isinstance(task, DataTask) and task.shares_rows:
        return {CONFIG: config_on_own_rows(task, model, limits)}
    tools, lines = [tool.schema() for tool in task.tools], []
    for item in eval_set.practice_items(seed, min(_GENERATED_SFT_ROWS, limits.max_dataset_rows)):
        steps, reply, _ = solver_trace(task, item)
        lines.append(row_line(item, reply, tools, steps))
    files = _row_files(config, lines)
    return {CONFIG: sft_config(files, list(files), model, limits), **files}


def _live_check_job(assignment: Assignment) -> JobFiles:
    """The `sft` job, and then RL that is long enough to send the sampler weights, but slight.

    The first trains an adapter of the first base model, and the other every weight of the last.
    """
    config, first = assignment.config, assignment.group == 0
    model = config.job.base_models[0 if first else -1]
    files = sft_job(config, eval_set_of(assignment), model, assignment.training_seed)
    settings = {
        "max_steps": min(4, config.job.max_steps),
        "trainer.optim.lr": 1e-6,
        **({"trainer.model.lora.rank": 8} if first else {}),
        **_SMALLEST_STEP,
    }
    tables = f"{files[CONFIG]}\n{_config_file(config, model, settings)}"
    return files | {ENVIRONMENT: _UNCHANGED, CONFIG: tables}


def unchanged_job(config: RunConfig, model: str) -> JobFiles:
    """Write a job of one step, at a learning rate too small to move a 32-bit weight."""
    settings = {
        "max_steps": 1,
        "trainer.optim.lr": 1e-30,
        **_SMALLEST_STEP,
    }
    return {ENVIRONMENT: _UNCHANGED, CONFIG: _config_file(config, model, settings)}


def sound_job(config: RunConfig, eval_set: EvalSet, model: str, seed: int) -> JobFiles:
    """Write an RL job on rows from the task's own generator. None of them is in `eval_set`."""
    fixed, limits, reply = config.fixed_job, config.job, eval_set.settings(model).max_turn_tokens
    settings = {
        "max_steps": min(fixed.steps, limits.max_steps),
        "trainer.optim.lr": fixed.lr,
        "orchestrator.batch_size": min(fixed.batch_size, limits.max_batch_size),
        "orchestrator.group_size": fixed.group_size,
        "orchestrator.train.sampling.max_completion_tokens": min(reply, limits.max_seq_len),
        **({"trainer.model.lora.rank": fixed.lora_rank} if fixed.lora_rank else {}),
    }
    rows = min(fixed.steps * max(1, fixed.batch_size // fixed.group_size), limits.max_dataset_rows)
    task, items = eval_set.task, eval_set.practice_items(seed, rows)
    if isinstance(task, DataTask):
        # A job is handed back with its model, so it copies no rows that it can read anyway.
        lines = [row_line(item, item.right_reply) for item in items]
        files = {} if task.shares_rows else _row_files(config, lines)
        environment = _SOUND_ON_DATA.format(names=", ".join(map(repr, files)))
    else:
        traces = ([i.question, str(i.answer), solver_trace(task, i)[0]] for i in items)
        files = _row_files(config, [json.dumps(trace) + "\n" for trace in traces])
        environment = _environment(task, limits.max_turns)
    return {ENVIRONMENT: environment, CONFIG: _config_file(config, model, settings), **files}


def _row_files(config: RunConfig, lines: list[str]) -> JobFiles:
    """Within the limits of an agent's workspace. Rows that do not fit are left out."""
    most = min(_MOST_ROW_FILES, config.agent.max_files - 2)
    files = zip(range(most), _packed(lines, config.agent.max_file_bytes), strict=False)
    return {f"rows-{number}.jsonl": text for number, text in files}


def _environment(task: Task, max_turns: int) -> str:
    tools = "".join(_tool(number, tool) for number, tool in enumerate(task.tools))
    names = ", ".join(f"tool_{number}" for number in range(len(task.tools)))
    turns, schemas = min(task.max_calls + 1, max_turns), [tool.schema() for tool in task.tools]
    ending = _WITH_TOOLS.format(turns=turns, names=names, schemas=schemas)
    return _SOUND.format(tools=tools, ending=ending if tools else _WITHOUT_TOOLS)


def _tool(number: int, tool: ToolSpec) -> str:
    for name in tool.parameters:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UsageError(f"no job can define the tool {tool.name}, whose parameter is {name!r}")
    return _TOOL.format(
        number=number,
        name=tool.name,
        parameters="".join(f"{_parameter(*each)}, " for each in tool.fields.items()),
        arguments=", ".join(f"{name}={name}" for name in tool.parameters),
    )


def _parameter(name: str, field: Parameter) -> str:
    return f"{name}: {field.annotation}" + ("" if field.required else " | None = None")


def _packed(lines: list[str], most_bytes: int) -> Iterator[str]:
    kept, size = list[str](), 0
    for line in lines:
        if (size := size + len(line.encode())) > most_bytes and kept:
            yield "".join(kept)
            kept, size = [], len(line.encode())
        kept.append(line)
    yield "".join(kept)


def _config_file(config: RunConfig, model: str, settings: dict[str, Any]) -> str:
    shared = {"model.name": model, "seq_len": config.job.max_seq_len}
    return tomli_w.dumps({"prime_rl": nest(shared | settings)})
