"""The process that has done the imports, and the start and the end of each fork of it."""

import atexit
import ctypes
import fcntl
import io
import json
import os
import runpy
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from setproctitle import setproctitle

sys.path.insert(0, root := str(Path(__file__).parents[3]))
from tests.support import warm
from trainsmith.utils.processes import die_with, starting_up

sys.path.remove(root)

IMPORTS = (
    *("trainsmith.sandbox.guest.serving", "verifiers.envs.tool_env", "verifiers.envs.env_group"),
    *("workers.supervisor", "workers.workflow_setup", "trainsmith.policy.tinker.policy"),
    *("trainsmith_cli.main", "trainsmith.store.s3", "trainsmith_cli.mcp.server"),
    *("transformers.models.llama.modeling_llama", "transformers.models.qwen3.modeling_qwen3"),
)
TITLE = "the tests' template"
SETTINGS = {}
_run_module = runpy.run_module


def serve(control, once=False):
    """Fork for each request, until the parent goes. With `once`, become the first one instead."""
    setproctitle(TITLE)
    # It shares a terminal with the tests, so that a fork can join its parent's group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 16)[1]:
        if once or (between := os.fork()) == 0:
            if once or os.fork() == 0:
                control.close()
                try:
                    leave(run(become(*descriptors)))
                except BaseException:
                    traceback.print_exc()
            os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(between, 0)
    os._exit(0)


def become(channel, *descriptors):
    """Take on all that the request names, as `exec` would have, and return the request."""
    with os.fdopen(channel, "rb", closefd=False) as lines:
        request = json.loads(lines.readline())
    give_up = time.monotonic() + 60
    while os.getppid() != request["parent"]:
        if time.monotonic() > give_up:
            os._exit(1)
        time.sleep(0.001)
    ctypes.CDLL(None).prctl(1, signal.SIGKILL if request["tied"] else 0, 0, 0, 0)
    if request["group"] is None:
        os.setsid()
    else:
        os.setpgid(0, request["group"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    tempfile.tempdir = None
    show(request["words"], [f"{name}={value}" for name, value in os.environ.items()])
    sys.argv, sys.orig_argv = request["argv"], request["words"]
    if "path" in request:
        sys.path.insert(0, request["path"])
    channel, *descriptors = (
        moved(each, above=max(request["numbers"])) for each in (channel, *descriptors)
    )
    for descriptor, number in zip(descriptors, request["numbers"], strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    open_streams(unbuffered="-u" in sys.orig_argv[:2] or bool(os.environ.get("PYTHONUNBUFFERED")))
    os.write(channel, b"%d" % os.getpid())
    os.close(channel)
    return request


def moved(descriptor, above):
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD, above + 1)
    os.close(descriptor)
    return copy


def show(words, variables):
    """Write the command line and the environment where `ps` and psutil read them."""
    # So that a later title knows how much to clear.
    setproctitle(" ".join(words))
    bounds = list(map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:49]))
    for (start, end), texts in ((bounds[:2], words), (bounds[2:], variables)):
        data = b"\0".join(map(os.fsencode, texts))[: end - start - 1].ljust(end - start, b"\0")
        ctypes.memmove(start, data, len(data))


def open_streams(unbuffered):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, direct = getattr(sys, name), unbuffered and number > 0
        mode = "wb" if number else "rb"
        new = io.TextIOWrapper(
            os.fdopen(number, mode, 0 if direct else -1, closefd=False),
            old.encoding,
            old.errors,
            line_buffering=number == 2 or os.isatty(number),
            write_through=direct,
        )
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def run(request):
    """The program's exit status."""
    try:
        if "code" in request:
            keep_a_template()
            exec(request["code"], {"__name__": "__main__"})
        else:
            run_module(request["module"], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback.print_exc()
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def run_module(module, **options):
    """Takes the place of runpy's, with which the product's own fork server starts a runner."""
    if module in warm.PARENTS:
        # A runner needs only its zygote, and tests count its children.
        keep_a_template(once=module == warm.RUNNER)
    if not hasattr(sys.modules.get(module), "__path__"):
        sys.modules.pop(module, None)
    return _run_module(module, **options)


def keep_a_template(once=False):
    """Fork one now, while this process has a single thread."""
    (control, remote), parent = socket.socketpair(), os.getpid()
    if os.fork() == 0:
        die_with(parent)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for number in range(3):
            os.dup2(nowhere, number)
        control.close()
        os.closerange(3, remote.fileno())
        os.closerange(remote.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        with suppress(ValueError):
            sys.path.remove("")
        serve(remote, once)
    remote.close()
    warm.use(warm.Template(SETTINGS, control))


def leave(status):
    """What the interpreter does at its end, short of taking its modules apart."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    SETTINGS |= json.loads(sys.argv[2])
    with starting_up():
        from temporalio.worker._worker import load_default_build_id

        # For the tests' own workers. It reads every module that is loaded, and is then remembered.
        load_default_build_id()
        from trainsmith_cli.commands import command_tree
        from workers.queues import SHARED_IMPORTS

        for name in (*SHARED_IMPORTS, *IMPORTS):
            import_module(name)
        command_tree()
    runpy.run_module = run_module
    serve(socket.socket(fileno=int(sys.argv[1])))
