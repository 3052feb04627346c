"""Starts our programs from a process that has done their imports, which take 15 s for a stack.

Once `install` is called, `Popen` asks that process, the template, for a fork of itself. The fork is
a real child of the caller, with the arguments, environment, descriptors and session that it was
given. Any other command is started as usual, and so is one whose environment would have changed
the imports. `template.py` is the other side.

What a warm start cannot show is a missing import, or what a process has loaded. Tests of that, and
of the sandbox's walls, start cold: see `COLD` in tests/conftest.py.
"""

import ctypes
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from trainsmith.utils import processes
from trainsmith.utils.fork_server import FEW_HEAPS, can_fork
from trainsmith.utils.keys import without_keys

COLD_VARIABLE = "TRAINSMITH_TESTS_COLD"
PROGRAM = str(Path(sys.executable).with_name("trainsmith"))
RUNNER, ZYGOTE = "trainsmith.runner", "trainsmith.sandbox.zygote"
FORK_SERVER = "trainsmith.utils.fork_server"
# These start others, and so each gets a template of its own.
PARENTS = {"trainsmith_cli", "trainsmith_cli.mcp.driver", "tests.support.mcp_client", RUNNER}
_MODULES = {*PARENTS, FORK_SERVER, ZYGOTE, "workers.models"}
_XDIST_WORKER = ["-u", "-c", "import sys;exec(eval(sys.stdin.readline()))"]
_READ_AT_START = ("PYTHON", "HF_", "LANG", "LC_", "LD_", "XDG_", "HOME", "OMP_", COLD_VARIABLE)
# The template is the zygote too, and so has those of its variables that libraries read at import.
_AS_THE_ZYGOTE = {
    "PYTHONHASHSEED": "0",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
}
_SET_SUBREAPER, _GET_SUBREAPER = 36, 37
_ROOM = "." * 32_000

_start_cold = subprocess.Popen._execute_child
_template = None


def install():
    """Have `Popen` use a template, which starts with the first command that it suits."""
    if _template is None and can_fork():
        use(Template(_settings(os.environ)))


def use(template):
    global _template
    _template, subprocess.Popen._execute_child = template, _execute_child


@contextmanager
def cold():
    """Programs that start within it do their own imports, and so do their children."""
    before = os.environ.get(COLD_VARIABLE)
    os.environ[COLD_VARIABLE] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[COLD_VARIABLE]


class Template:
    """A handle on a template, which is a child of this process."""

    def __init__(self, settings, control=None):
        self._settings, self._control, self._lock = settings, control, threading.Lock()

    def suits(self, module, environment):
        return module == ZYGOTE or _settings(environment) == self._settings

    def fork(self, request, descriptors):
        """The id of the new process, or None if the template is gone."""
        channel, far_end = socket.socketpair()
        with self._lock, channel, far_end, _adopting(), suppress(OSError, ValueError):
            self._control = self._control or self._start()
            socket.send_fds(self._control, [b"."], [far_end.fileno(), *descriptors])
            far_end.close()
            channel.sendall(json.dumps(request).encode() + b"\n")
            return int(channel.recv(64))

    def _start(self):
        control, remote = socket.socketpair()
        command = [sys.executable, "-P", Path(__file__).with_name("template.py")]
        # A fork writes its own arguments and environment over the room.
        command += [str(remote.fileno()), json.dumps(self._settings), _ROOM]
        variables = {
            name: value
            for name, value in without_keys(os.environ).items()
            if not name.startswith(_READ_AT_START)
        }
        variables |= self._settings | FEW_HEAPS | _AS_THE_ZYGOTE | {"ROOM": _ROOM}
        with remote:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env=variables, pass_fds=[remote.fileno()]
            )
        return control


def _settings(environment):
    found = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
    return {"PYTHONHASHSEED": "0"} | found


@contextmanager
def _adopting():
    """The template forks twice and the process between ends, which leaves the fork to this one."""
    prctl, before = ctypes.CDLL(None).prctl, ctypes.c_int()
    prctl(_GET_SUBREAPER, ctypes.byref(before), 0, 0, 0)
    prctl(_SET_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_SET_SUBREAPER, before.value, 0, 0, 0)


def _program(words):
    """What to run and its `sys.argv`, if the command is one of ours."""
    match words:
        case [first, *_] if first == PROGRAM:
            return {"module": "trainsmith_cli", "argv": words, "words": [sys.executable, *words]}
        case [sys.executable, *rest] if rest == _XDIST_WORKER:
            return {"code": rest[-1], "argv": ["-c"], "words": words, "path": ""}
        case [sys.executable, "-P", "-m", module, *rest] if module in _MODULES:
            # The self-test imports little, and is about the walls.
            if rest[-1:] != ["self-test"]:
                return {"module": module, "argv": [module, *rest], "words": words}
        case [sys.executable, "-m", module, *rest] if module in PARENTS:
            return {"module": module, "argv": [module, *rest], "words": words, "path": ""}


def _execute_child(popen, *arguments):
    given = inspect.signature(_start_cold).bind(popen, *arguments).arguments
    if pid := _start_warm(given):
        popen.pid, popen._child_created = pid, True
        ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        popen._close_pipe_fds(*(given[end] for end in ends))
    else:
        _start_cold(popen, *arguments)


def _start_warm(given):
    unusual = ("shell", "executable", "preexec_fn", "uid", "gid", "gids")
    if COLD_VARIABLE in os.environ or any(given[name] for name in unusual):
        return None
    if not isinstance(given["args"], list | tuple):
        return None
    words = list(map(os.fsdecode, given["args"]))
    tied = words[4:5] == [processes._TIE_TO_PARENT]
    program = _program(words[6:] if tied else words)
    environment = os.environ if given["env"] is None else given["env"]
    if not (program and _template and _template.suits(program.get("module"), environment)):
        return None
    ends = enumerate(given[end] for end in ("p2cread", "c2pwrite", "errwrite"))
    descriptors = {number: number if end == -1 else end for number, end in ends}
    descriptors |= {number: number for number in given["pass_fds"]}
    request = program | {
        "environment": {name: os.fsdecode(value) for name, value in environment.items()},
        "folder": str(Path(given["cwd"] or ".").absolute()),
        "numbers": list(descriptors),
        "parent": os.getpid(),
        "tied": tied,
        "group": None if given["start_new_session"] else os.getpgid(0),
    }
    return _template.fork(request, descriptors.values())
