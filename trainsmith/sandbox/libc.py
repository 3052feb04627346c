"""The few Linux calls that Python does not wrap. Each raises OSError on failure."""

import ctypes
import errno
import os
import sys

SET_PDEATHSIG, SET_KEEPCAPS, SET_NAME, SET_SECCOMP, SET_NO_NEW_PRIVS = 1, 8, 15, 22, 38

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Call a function of the C library."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "this is not Linux")
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(number: int, *arguments: object) -> int:
    """Make a system call by its number."""
    return call("syscall", number, *arguments)


def prctl(option: int, first: int, second: object = 0) -> None:
    """Set an option of this process."""
    call("prctl", option, first, second, 0, 0)
