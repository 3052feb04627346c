"""The fork server's own process, and the start-up of each child."""

import json
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

from setproctitle import setproctitle

from trainsmith.utils.processes import die_with, starting_up


def wait_to_be_forked(control: socket.socket) -> list[int]:
    """Fork a child for each request.

    Returns only in a child, with the descriptors that were sent for it.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = os.getpid()
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            die_with(server)
            control.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def run_child(channel: int, log: int, passed: int) -> None:
    """Read the owner's request from `channel`, and run the module that it names.

    `channel` stays open for as long as this process lives, and in no other.
    """
    os.setsid()
    for descriptor in (channel, passed):
        os.set_inheritable(descriptor, False)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    try:
        os.write(channel, b"%d\n" % os.getpid())
        with os.fdopen(channel, "rb", closefd=False) as lines:
            module, arguments, environment = json.loads(lines.readline())
    except (OSError, ValueError):
        # Its owner has given up on it.
        os._exit(1)
    # Otherwise `ps` would show every child as the server. It needs the first environment.
    setproctitle(f"python -m {module}")
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = [module, *arguments, str(passed)]
    sys.orig_argv = [sys.executable, "-m", *sys.argv]
    try:
        runpy.run_module(module, run_name="__main__")
    finally:
        with suppress(OSError):
            os.write(channel, b"leaving\n")


if __name__ == "__main__":
    with starting_up():
        for name in sys.argv[1].split(","):
            import_module(name)
    run_child(*wait_to_be_forked(socket.socket(fileno=int(sys.argv[2]))))
