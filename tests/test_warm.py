"""A command that the tests start warm is a process like any other, and a cold one is cold."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import warm
from tests.support.command import PROGRAM, started, trainsmith
from trainsmith.utils.fork_server import can_fork

pytestmark = pytest.mark.skipif(
    not can_fork() or warm.COLD_VARIABLE in os.environ, reason="every start is cold here"
)


def has_torch(process):
    return "libtorch" in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("words", [["--help"], ["status", "nothing"], ["no-such-command"]])
def test_its_status_and_output_are_those_of_a_cold_start(tmp_path, words):
    first = trainsmith(tmp_path, *words)
    with warm.cold():
        second = trainsmith(tmp_path, *words)
    assert vars(first) == vars(second)


def test_it_is_a_child_with_its_own_arguments_and_environment(tmp_path):
    with psutil.Popen([PROGRAM, "mcp"], stdin=subprocess.PIPE, cwd=tmp_path) as process:
        assert (process.ppid(), process.cwd()) == (os.getpid(), str(tmp_path))
        assert (process.cmdline()[1:3], has_torch(process)) == ([PROGRAM, "mcp"], True)
        assert process.environ() == dict(os.environ)
        process.terminate()
        assert process.wait() != 0


def test_a_variable_that_python_reads_as_it_starts_makes_it_cold(tmp_path):
    with started(tmp_path, "--help", PYTHONHASHSEED="7") as command:
        command.process.send_signal(signal.SIGSTOP)
        assert not has_torch(command.process)
