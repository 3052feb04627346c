"""Puts the calling process inside every layer of the sandbox, for good."""

import mmap
import os
import resource
import signal
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainsmith.sandbox import landlock, libc, seccomp

# A container's user namespace may map only the first 65,536 ids.
_UID_RANGES = ((2_000_000_000, 4_194_304), (60_600, 500))
_CAPABILITY_VERSION = 0x20080522
_READ_AND_SEARCH = 1 << 2


@dataclass(frozen=True)
class Confinement:
    """What one sandbox may read and use. `without` names the layers that are switched off."""

    folder: str
    readable: list[str]
    listable: list[str]
    without: list[str]
    memory_mb: int
    cpu_seconds: int
    stall_seconds: float
    output_bytes: int


class LayerMissing(Exception):
    """A layer does not work on this host. The arguments are its name and the reason."""


def confine(rules: Confinement) -> None:
    """Limit this process's resources, user, files and system calls. Raises LayerMissing."""
    parent = os.getppid()
    os.chdir(rules.folder)
    os.environ.clear()
    _limit_resources(rules)
    # A shutdown sends these to every process, and the job would be blamed for its own end.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})

    def apply(layer: str, restrict: Callable[[], None]) -> None:
        if layer not in rules.without:
            try:
                restrict()
            except OSError as error:
                raise LayerMissing(layer, error.strerror) from error

    if os.geteuid() == 0:
        apply("uid", lambda: _leave_root(rules.listable))
    if sys.platform == "linux":
        # After the change of user, which clears the death signal.
        libc.prctl(libc.SET_PDEATHSIG, signal.SIGKILL)
        libc.prctl(libc.SET_NO_NEW_PRIVS, 1)
    if os.getppid() != parent:
        os._exit(1)
    apply("landlock", lambda: landlock.restrict([*rules.readable, rules.folder], rules.listable))
    apply("seccomp", seccomp.restrict)


def _limit_resources(rules: Confinement) -> None:
    # The soft limit's signal lets the guest name the line; the hard one kills it.
    resource.setrlimit(resource.RLIMIT_CPU, (rules.cpu_seconds, rules.cpu_seconds + 1))
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 0, resource.RLIMIT_NOFILE: 128}
    if sys.platform == "linux":
        inherited = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        limits[resource.RLIMIT_AS] = inherited + rules.memory_mb * 2**20
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))


def _leave_root(library_folders: list[str]) -> None:
    libc.prctl(libc.SET_KEEPCAPS, 1)
    os.setgroups([])
    uid = _switch_to_unused_group()
    os.setresuid(uid, uid, uid)
    # Python may live under /root, which no other user can enter. Then the process keeps the right
    # to pass file permissions when reading, and Landlock alone decides what it reads.
    reachable = all(os.access(folder, os.R_OK | os.X_OK) for folder in library_folders)
    kept = 0 if reachable else _READ_AND_SEARCH
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    libc.call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _switch_to_unused_group() -> int:
    wide, narrow = (first + os.getpid() % size for first, size in _UID_RANGES)
    try:
        os.setresgid(wide, wide, wide)
    except OSError:
        os.setresgid(narrow, narrow, narrow)
    return os.getgid()
