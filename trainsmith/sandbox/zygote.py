"""The sandbox's parent: the process that every sandbox is forked from.

It starts with an empty environment and imports verifiers once, which would otherwise cost each job
several seconds. It never loads the store, a family, a key or a job.
"""

import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from trainsmith.sandbox.confine import Confinement, LayerMissing, confine
from trainsmith.sandbox.guest.causes import KILLED_FROM_OUTSIDE
from trainsmith.utils.processes import starting_up

Guest = Callable[[socket.socket, Confinement], None]

_DYING_SECONDS = 0.5


def main(control_descriptor: int, purpose: str) -> None:
    """Fork and reap sandboxes as the host asks, until the host closes the socket."""
    with starting_up():
        guest = _prepare(purpose)
    control = socket.socket(fileno=control_descriptor)
    control.sendall(b"ready")
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, 64, 2)
        if not request:
            return
        reply = _fork(guest, *descriptors) if descriptors else _reap(*map(int, request.split()))
        control.sendall(str(reply).encode())


def _prepare(purpose: str) -> Guest:
    if purpose == "self-test":
        from trainsmith.sandbox.guest import self_test

        return self_test.serve
    from trainsmith.sandbox.guest import serving

    serving.warm_up()
    return serving.serve


def _fork(guest: Guest, channel: int, output: int) -> int:
    pid = os.fork()
    if pid == 0:
        _become_guest(guest, channel, output)
    os.close(channel)
    os.close(output)
    return pid


def _become_guest(guest: Guest, channel_descriptor: int, output: int) -> NoReturn:
    leave = os._exit
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        # The channel takes descriptor 3. All else is closed, the control socket above all.
        os.dup2(channel_descriptor, 3)
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        channel = socket.socket(fileno=3)
        with channel.makefile("rb") as lines:
            rules = Confinement(**json.loads(lines.readline()))
        try:
            confine(rules)
        except LayerMissing as missing:
            channel.sendall(json.dumps({"missing": missing.args}).encode() + b"\n")
        else:
            channel.sendall(b"{}\n")
            guest(channel, rules)
    except BaseException:
        traceback.print_exc()
    leave(1)


def _reap(pid: int, cpu_seconds: int = 0) -> int:
    """Kill the child and all of its group, and return how it ended.

    Given its limit of `cpu_seconds`, it seems to be dying, and first has a moment to do so alone.
    """
    ended, give_up = 0, time.monotonic() + _DYING_SECONDS
    while cpu_seconds and not ended and time.monotonic() < give_up:
        time.sleep(0.002)
        ended, status, usage = os.wait4(pid, os.WNOHANG)
    for kill in (os.killpg,) if ended else (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(status if ended else os.waitpid(pid, 0)[1])
    if ended and code == -signal.SIGKILL and usage.ru_utime + usage.ru_stime < cpu_seconds / 2:
        return KILLED_FROM_OUTSIDE
    return code


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
