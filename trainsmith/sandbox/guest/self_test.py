"""Tries, from inside, one thing that each layer must refuse."""

import json
import os
import socket
from collections.abc import Callable
from pathlib import Path

from trainsmith.sandbox.confine import Confinement


def serve(channel: socket.socket, rules: Confinement) -> None:
    """Tell the host which layers hold."""
    canary = Path(json.loads(channel.makefile("rb").readline())["canary"])
    held = {
        "landlock": _refused(canary.read_bytes),
        "seccomp": _refused(lambda: socket.socket(socket.AF_UNIX)),
        "uid": os.geteuid() != 0,
    }
    channel.sendall(json.dumps(held).encode() + b"\n")


def _refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except PermissionError:
        return True
    return False
