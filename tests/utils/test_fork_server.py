import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.support.command import command_words, survivors
from trainsmith.utils import fork_server
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.processes import is_alive, stop_child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

HEAVY = """
import os, time
IMPORTED_BY, SAW = os.getpid(), dict(os.environ)
while os.path.exists(os.path.join(os.path.dirname(__file__), "slow")):
    time.sleep(0.01)
"""
CHILD = """
import json, os, socket, subprocess, sys
import heavy
print("hello")
status = subprocess.run(["false"]).returncode
facts = dict(by=heavy.IMPORTED_BY, saw=heavy.SAW, has=dict(os.environ), status=status)
line = socket.socket(fileno=int(sys.argv[-1]))
line.sendall(json.dumps(facts | {"arguments": sys.argv[1:-1]}).encode() + b"\\n")
line.recv(1)
raise SystemExit("it broke")
"""
OWNER = """
import pathlib, socket, sys
from trainsmith.utils import fork_server
fork_server.can_fork = lambda: True
ours, theirs = socket.socketpair()
log = pathlib.Path(sys.argv[1])
with fork_server.ForkServer(["heavy"], log) as parent:
    print(parent.start("child", [], theirs.fileno(), log, {}).pid, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text(HEAVY)
    (tmp_path / "child.py").write_text(CHILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TINKER_API_KEY", "tml-planted")
    monkeypatch.setattr(fork_server, "_GPU_DEVICES", [str(tmp_path / "gpu")])
    with ExitStack() as stack:
        server = ForkServer(["heavy"], tmp_path / "server.log")
        stack.push(server)

        def start(*arguments, **variables):
            ours, theirs = socket.socketpair()
            variables["PYTHONPATH"] = os.environ["PYTHONPATH"]
            with theirs:
                child = server.start(
                    "child", arguments, theirs.fileno(), tmp_path / "child.log", variables
                )
            stack.callback(stop_child, child)
            return child, stack.enter_context(ours)

        yield start


def facts(line):
    with line.makefile() as lines:
        return json.loads(lines.readline())


def test_children_share_the_imports_and_no_keys(start):
    first, line = start("a b", "ü", RUNPOD_API_KEY="only the first's")
    one, other = facts(line), facts(start()[1])
    assert one["by"] == other["by"] == psutil.Process(first.pid).ppid()
    assert (one["arguments"], one["has"]["RUNPOD_API_KEY"]) == (["a b", "ü"], "only the first's")
    assert not [name for name in (*other["has"], *other["saw"]) if name.endswith("_API_KEY")]
    assert one["status"] == 1, "a child can wait for children of its own"
    assert "child" in command_words(psutil.Process(first.pid))


def test_a_child_that_leaves_is_told_from_one_that_is_killed(start, tmp_path):
    (leaving, line), (killed, other) = start(), start()
    facts(line), facts(other)
    assert leaving.poll() is None
    line.close()
    killed.kill()
    assert (leaving.wait(30), killed.wait(30)) == (0, -signal.SIGKILL)
    assert not is_alive(leaving.pid)
    assert not is_alive(killed.pid)
    assert {"hello", "it broke"} <= set((tmp_path / "child.log").read_text().splitlines())


def test_a_child_that_is_stopped_before_it_is_forked_never_runs(start, tmp_path):
    (tmp_path / "slow").touch()
    child, line = start()
    stop_child(child)
    with pytest.raises(ChildProcessError):
        _ = child.pid
    (tmp_path / "slow").unlink()
    assert line.recv(1) == b""
    assert facts(start()[1])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_fork_server_that_dies_or_hangs_is_replaced(start, monkeypatch, number):
    monkeypatch.setattr(fork_server, "_ANSWER_SECONDS", 1)
    child, line = start()
    os.kill(old := facts(line)["by"], number)
    if number == signal.SIGSTOP:
        assert start()[0].wait(30) == -signal.SIGKILL
    assert child.wait(30) == -signal.SIGKILL
    assert facts(start()[1])["by"] != old


def test_a_failed_import_is_in_the_log(start, tmp_path):
    (tmp_path / "heavy.py").write_text("raise ImportError('torch is broken')")
    start()[0].wait(30)
    assert "torch is broken" in (tmp_path / "server.log").read_text()


def test_nothing_outlives_a_killed_owner(start, tmp_path):
    command = [sys.executable, "-c", OWNER, str(tmp_path / "log")]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        # So that it cannot merely notice that its socket has closed.
        child.suspend()
        family = [child, child.parent()]
        owner.kill()
        assert survivors(family, 30) == []


def test_with_a_gpu_each_child_starts_afresh(start, tmp_path):
    (tmp_path / "gpu").touch()
    child, line = start("a")
    found = facts(line)
    assert (found["by"], found["arguments"]) == (child.pid, ["a"])
