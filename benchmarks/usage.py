"""What a program takes in time and memory, and a file that keeps such a measurement."""

import json
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import psutil

from tests.support.command import memory_of

# Reading the memory of large processes takes time from them.
SAMPLE_SECONDS = 4


class Usage(NamedTuple):
    """`cpu_seconds` is the whole machine's. `bytes` is the peak PSS of all of its processes."""

    seconds: float
    cpu_seconds: float
    bytes: int


def measured(
    command: Sequence[str], variables: Mapping[str, str], folder: Path | None = None
) -> tuple[str, Usage]:
    """A program's standard output, and what it used."""
    began, busy, peak = time.monotonic(), _busy_seconds(), 0
    with TemporaryFile("w+") as output:
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=output)
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        output.seek(0)
        if process.returncode:
            error = subprocess.CalledProcessError(process.returncode, command)
            error.add_note(output.read())
            raise error
        return output.read(), Usage(time.monotonic() - began, _busy_seconds() - busy, peak)


def kept(
    file: Path, measure: Callable[..., tuple[Any, Usage]], *arguments: object
) -> tuple[Any, Usage]:
    """A measurement, which is taken only if `file` lacks it, so that a benchmark can go on."""
    if not file.exists():
        file.write_text(json.dumps(measure(*arguments)))
    found, usage = json.loads(file.read_text())
    return found, Usage(*usage)


def _busy_seconds() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.nice + spent.system
