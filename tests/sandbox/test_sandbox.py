"""Every file and port that a job reaches for here is one that the test itself set up."""

import itertools
import json
import os
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import families.calc_chain
from tests.support.jobs import TOOL_BODY, TOOL_LINE, job
from trainsmith import RunConfig, check_job
from trainsmith.config import SandboxConfig
from trainsmith.errors import SandboxUnavailable
from trainsmith.sandbox import host, session
from trainsmith.sandbox.folders import job_folder, sweep_job_folders
from trainsmith.utils import processes as stopwatch

LIMITS = {"probe_cpu_seconds": 2, "stall_seconds": 30, "memory_mb": 128}


def probe(sandbox, code, **limits):
    config = RunConfig(sandbox=SandboxConfig(**LIMITS | limits))
    return check_job(job({TOOL_BODY: code}), config, sandbox=sandbox).problems


def value_of(sandbox, expression, **limits):
    """What an expression gives inside. libc is there to pass under the tripwires."""
    code = f"import ctypes, os, sys; libc = ctypes.CDLL(None); raise NameError({expression})"
    (problem,) = probe(sandbox, code, **limits)
    return problem.message.removeprefix("add raised NameError: ")


@pytest.fixture
def secret():
    """A file that its permissions alone would let anyone read."""
    with tempfile.NamedTemporaryFile() as file:
        os.fchmod(file.fileno(), 0o666)
        yield file.name


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        ("cpu_limit", "while True: pass"),
        ("memory_limit", "return [bytearray(10**6) for _ in range(10**6)]"),
        ("output_limit", 'while True: print("x" * 1000)'),
        ("exit", "import sys; sys.exit(3)"),
        ("exit", "import os; os._exit(0)"),
        ("new_process", "import subprocess; subprocess.run(['true'])"),
        ("file_access", "open('notes.txt', 'w')"),
    ],
)
def test_runaway_code_is_stopped_at_its_line(sandbox, cause, code):
    (problem,) = probe(sandbox, code)
    assert (problem.cause, problem.file, problem.line) == (cause, "environment.py", TOOL_LINE)
    assert probe(sandbox, TOOL_BODY) == []


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        (
            "killed",
            "import signal; signal.signal(signal.SIGXCPU, signal.SIG_IGN); sum(range(10**13))",
        ),
        ("output_limit", 'while True: __import__("os").write(1, b"x" * 1000)'),
        ("exit", "import ctypes; ctypes.CDLL(None)._exit(0)"),
        ("crash", "import ctypes; ctypes.string_at(0)"),
        ("protocol", 'import os, time; os.write(3, b"junk\\n"); time.sleep(9)'),
        ("network", "import ctypes; ctypes.CDLL(None).socket(2, 1, 0)"),
    ],
)
def test_code_that_avoids_the_tripwires_is_stopped_from_outside(sandbox, cause, code):
    assert [problem.cause for problem in probe(sandbox, code)] == [cause]


@pytest.mark.parametrize("first", ["pass", "signal.alarm(0)"])
def test_code_that_sleeps_is_stopped(sandbox, first):
    code = f"import signal, time; {first}; time.sleep(999)"
    assert [problem.cause for problem in probe(sandbox, code, stall_seconds=2)] == ["stalled"]


def interfered_with(sandbox, interfere):
    """Probes a job that sleeps a little, and passes its process to `interfere` meanwhile."""
    sandbox.start()
    zygote = psutil.Process(sandbox._zygote[0].pid)
    nap = "import ctypes, time; ctypes.CDLL(None).prctl(15, b'napping'); time.sleep(2)"
    with ThreadPoolExecutor(1) as thread:
        verdict = thread.submit(check_job, job({"rubric = ": f"{nap}; rubric = "}), sandbox=sandbox)
        while not any(child.name() == "napping" for child in zygote.children()):
            time.sleep(0.01)
        interfere(zygote.children()[0])
        return verdict.result().problems


def test_a_signal_from_outside_is_not_held_against_the_job(sandbox):
    assert interfered_with(sandbox, psutil.Process.terminate) == []
    with pytest.raises(OSError, match="killed from outside"):
        interfered_with(sandbox, psutil.Process.kill)


def test_a_job_cannot_bring_that_signal_on_itself(sandbox):
    attempts = "libc.kill(os.getpid(), 9), libc.tgkill(os.getpid(), os.getpid(), 9), "
    attempts += "libc.setrlimit(0, (ctypes.c_long * 2)(0, 0))"
    assert value_of(sandbox, f"({attempts})") == "(-1, -1, -1)"


def test_a_stall_while_the_host_stood_still_is_not_held_against_the_job(sandbox, monkeypatch):
    jumps = itertools.count(step=3)
    clock = SimpleNamespace(monotonic=lambda: next(jumps))
    monkeypatch.setattr(session, "_SECONDS_BETWEEN_INTERRUPTS", 60)
    monkeypatch.setattr(stopwatch, "time", clock)
    with pytest.raises(OSError, match="stood still"):
        probe(sandbox, "import time; time.sleep(999)", stall_seconds=2)


def test_only_job_folders_that_nobody_holds_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with job_folder() as held:
        (left := tmp_path / "trainsmith-job-left").mkdir()
        for folder in (held, left):
            os.utime(folder, (0, 0))
        sweep_job_folders()
        assert list(tmp_path.iterdir()) == [held]


def test_reaching_for_the_store_is_named(sandbox, home):
    home.store.put("runs/a/run.json", b"the seed")
    (problem,) = probe(sandbox, f"return open({home.store.url('runs/a/run.json')!r}).read()")
    assert (problem.cause, problem.line) == ("file_access", TOOL_LINE)


def test_reaching_for_a_loopback_port_is_named(sandbox, listener):
    (problem,) = probe(
        sandbox, f"import socket; socket.create_connection({listener.getsockname()})"
    )
    assert (problem.cause, problem.line) == ("network", TOOL_LINE)
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_it_is_landlock_that_stops_a_read(sandbox, secret):
    opens = f"libc.open({secret.encode()}, 0) >= 0"
    assert value_of(sandbox, opens) == "False"
    assert value_of(sandbox, opens, without=["landlock"]) == "True"


def test_it_is_seccomp_that_stops_a_socket(sandbox):
    opens = "libc.socket(1, 1, 0) >= 0"
    assert value_of(sandbox, opens) == "False"
    assert value_of(sandbox, opens, without=["seccomp"]) == "True"


def test_a_familys_code_can_be_neither_read_nor_imported(sandbox):
    assert value_of(sandbox, f"libc.open({families.calc_chain.__file__.encode()}, 0)") == "-1"
    (problem,) = probe(sandbox, "import families.calc_chain")
    assert "PermissionError" in problem.message or "ModuleNotFoundError" in problem.message


def test_the_job_inherits_nothing(sandbox):
    assert value_of(sandbox, "dict(os.environ)") == "{}"
    assert value_of(sandbox, "os.geteuid() == 0") == "False"
    loaded = "('torch', 'families', 'temporalio', 'trainsmith.store', 'trainsmith.tasks.loading')"
    assert value_of(sandbox, f"[m for m in {loaded} if m in sys.modules]") == "[]"


def test_random_numbers_follow_the_seed(sandbox):
    files = job(
        {
            "rubric = ": "import random, numpy; "
            "raise OSError(random.random(), numpy.random.rand()); x = "
        }
    )
    first, again, other = (check_job(files, sandbox=sandbox, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_zygote_has_one_thread_keeps_no_child_and_is_replaced_if_it_dies(sandbox):
    probe(sandbox, "while True: pass")
    zygote = psutil.Process(sandbox._zygote[0].pid)
    assert (zygote.num_threads(), zygote.children()) == (1, [])
    zygote.kill()
    sandbox._zygote[0].wait()
    assert probe(sandbox, TOOL_BODY) == []


def test_a_zygote_that_hangs_is_replaced(sandbox, monkeypatch):
    monkeypatch.setattr(host, "_ANSWER_SECONDS", 1)
    sandbox.start()
    psutil.Process(sandbox._zygote[0].pid).suspend()
    with pytest.raises(OSError, match="died or hung"):
        probe(sandbox, TOOL_BODY)
    monkeypatch.undo()
    assert probe(sandbox, TOOL_BODY) == []


def test_a_fault_cannot_pass_itself_off_as_a_note(sandbox):
    fault = {"fault": {"cause": "tool_raised", "message": "", "file": None, "line": None}}
    line = json.dumps(fault).encode() + b"\n"
    code = f"import os, time; os.write(3, {line!r}); time.sleep(9)"
    assert [problem.cause for problem in probe(sandbox, code)] == ["tool_raised"]


def test_the_self_test_refuses_a_layer_that_stops_nothing(monkeypatch):
    confinement = host.Confinement
    monkeypatch.setattr(
        host, "Confinement", lambda **r: confinement(**r | {"without": ["landlock"]})
    )
    with pytest.raises(SandboxUnavailable, match=r"container image.*sandbox\.without=landlock"):
        host.self_test.__wrapped__(SandboxConfig())
    host.self_test.__wrapped__(SandboxConfig(without=["landlock"]))


@pytest.mark.parametrize("kills", [1, 3])
def test_a_zygote_that_is_killed_as_it_starts_is_started_again(monkeypatch, kills):
    start_child, started = host.start_child, []

    def start(*arguments, **options):
        started.append(child := start_child(*arguments, **options))
        if len(started) <= kills:
            child.kill()
        return child

    monkeypatch.setattr(host, "start_child", start)
    with host.Sandbox(purpose="self-test") as own:
        if kills == 1:
            own.start()
            assert started[1].poll() is None
        else:
            with pytest.raises(OSError, match="did not start"):
                own.start()
    assert len(started) == min(kills + 1, 3)
