"""An input that passes each stated limit tenfold, and the words that must refuse it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import cast

import httpx

from tests.support.example_jobs import example_job
from tests.support.loopback import serving
from trainsmith.config import MAX_EPISODES_PER_STEP, RunConfig
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.jobs.probe import check_job
from trainsmith.models.tool_calls import MAX_RESULT_LENGTH
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app
from trainsmith.runner.supervisor import MAX_BODY_BYTES
from trainsmith.sandbox.folders import write_job
from trainsmith.sandbox.host import Sandbox
from trainsmith.sandbox.session import MAX_MESSAGE_BYTES
from trainsmith.settings import MAX_CONFIG_BYTES
from trainsmith.tasks.copies import MAX_SOURCE_BYTES
from trainsmith.tasks.data.reading.rows import MAX_CELL_LENGTH, MAX_FILE_BYTES, MAX_ROWS

MOST_SECONDS, CAP_BYTES, TIMES = 5, 2 * 10**9, 10
_DEFAULTS = RunConfig()
_TOOL, _ROWS = "return (a + b) % 100", "[make_row() for _ in range(128)]"


@dataclass(frozen=True)
class Case:
    """`attempt` returns what the user or the agent is told, which must hold `words`."""

    limit: str
    words: str
    attempt: Callable[[], str]


def commands(folder: Path, command: Callable[..., str]) -> Iterator[Case]:
    def file(name: str, text: str = "", size: int = 0) -> str:
        with (folder / name).open("w") as written:
            written.write(text)
            written.truncate(size or None)
        return str(folder / name)

    def job(name: str, files: dict[str, str], changes: dict[str, str] | None = None) -> str:
        write_job(example_job("calc_chain", changes) | files, folder / name)
        return str(folder / name)

    def case(limit: str, words: str, *arguments: str) -> Case:
        return Case(limit, words, partial(command, *arguments))

    def questions(limit: str, words: str, path: str) -> Case:
        new = ("family", "new", str(folder / Path(path).stem), "--description=Answer.")
        return case(limit, words, *new, f"--questions={path}")

    agent, header = _DEFAULTS.agent, "question,answer\n"
    big, many = "#" * TIMES * agent.max_file_bytes, range(TIMES * agent.max_files)
    config = file("run.toml", "#" * TIMES * MAX_CONFIG_BYTES)
    yield case("config file", "too large for a config", "run", config)
    episodes = f"--set=tasks.per_step={TIMES * MAX_EPISODES_PER_STEP // 8}"
    yield case("episodes in a step", f"is over {MAX_EPISODES_PER_STEP}", "run", episodes)
    yield case("job file", "agent.max_file_bytes", "check", job("big", {"data.txt": big}))
    files = {f"{number}.txt": "" for number in many}
    yield case("files in a job", "agent.max_files", "check", job("many", files))
    steps = {"max_steps = 6": f"max_steps = {TIMES * _DEFAULTS.job.max_steps}"}
    yield case("training steps", "over the limit", "render", job("long", {}, steps))
    source = file("family.py", size=TIMES * MAX_SOURCE_BYTES)
    yield case("family file", "over the limit", "family", "check", source)
    yield questions("question file", "over the limit", file("a.csv", size=TIMES * MAX_FILE_BYTES))
    rows = "".join(f"{number},1\n" for number in range(TIMES * MAX_ROWS))
    yield questions("questions", f"over {MAX_ROWS:,}", file("b.csv", header + rows))
    cell = f"{header}{'x' * TIMES * MAX_CELL_LENGTH},1"
    yield questions("one question", f"over {MAX_CELL_LENGTH:,}", file("c.csv", cell))


def jobs(sandbox: Sandbox) -> Iterator[Case]:
    """As a worker meets them, with its sandbox warm."""

    def case(limit: str, cause: str, old: str, new: str) -> Case:
        files = example_job("calc_chain", {old: new})
        return Case(limit, cause, lambda: "\n".join(check_job(files, sandbox=sandbox).lines()))

    box, limits = _DEFAULTS.sandbox, _DEFAULTS.job
    rows = TIMES * limits.max_dataset_rows
    yield case("dataset rows", f"has {rows} rows", _ROWS, f"[make_row()] * {rows}")
    # Defined again, since the rows are made with the first.
    wordy = f"def add(a: int, b: int):\n    'Add.'\n    return 'x' * {TIMES * MAX_RESULT_LENGTH}\n"
    yield case("tool output", "tool_output_limit", "def reward(", f"{wordy}def reward(")
    yield case("printed output", "output_limit", _TOOL, f"print('x' * {TIMES * box.output_bytes})")
    yield case("job memory", "memory_limit", _TOOL, f"bytearray({TIMES * box.memory_mb * 2**20})")
    parts = TIMES * MAX_MESSAGE_BYTES // 10**6
    channel = "__import__('os').set_blocking(3, True) or __import__('os')"
    flood = f"[({channel}).write(3, b'x' * 10**6) for _ in range({parts})]"
    yield case("one turn's messages", "message_limit", _TOOL, flood)
    yield case("turns", "max_turns", "max_turns=6", f"max_turns={TIMES * limits.max_turns}")


def others(runner_url: str) -> Iterator[Case]:
    def write() -> str:
        try:
            size = TIMES * _DEFAULTS.agent.max_file_bytes
            return Workspace({}, _DEFAULTS.agent).write_file("a", "x" * size)
        except ValueError as error:
            return str(error)

    def post() -> str:
        parts = TIMES * MAX_BODY_BYTES // 2**20
        headers = {"Authorization": "Bearer token", "Content-Length": str(parts * 2**20)}
        body = repeat(bytes(2**20), parts)
        return httpx.post(
            f"{runner_url}/generate", content=body, headers=headers, trust_env=False
        ).text

    yield Case("a file that the agent writes", "the limit is", write)
    yield Case("a request to a runner", "Maximum request body size", post)


def runner_without_jobs() -> AbstractContextManager[str]:
    return serving(make_app(cast(Jobs, None), "token"))
