"""seccomp: only listed system calls work. No new process, no socket, no signal to another.

The filter is assembled here because libseccomp is a system library that pip cannot install.
"""

import ctypes
import errno
import os
import platform
import signal
import socket
import struct

from trainsmith.sandbox import libc
from trainsmith.sandbox.syscalls import NUMBERS

# Each machine's column in NUMBERS, and the kernel's tag for its calling convention.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _KILL, _FAIL = 0x7FFF0000, 0x80000000, 0x00050000
_REFUSE = _FAIL | errno.EPERM
_FILTER_MODE = 2

_CLONE_THREAD = 0x10000
_FIONREAD, _FIONBIO, _FIONCLEX, _FIOCLEX = 0x541B, 0x5421, 0x5450, 0x5451
_DESCRIPTOR_FCNTLS = [0, 1, 2, 3, 4, 1030]  # duplicate; get and set flags

Program = list[bytes]


def restrict() -> None:
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"no filter is written for {platform.machine()}")
    column, architecture = _MACHINES[platform.machine()]
    program = [
        _op(_LOAD, _ARCHITECTURE_AT),
        _op(_JUMP_IF_EQUAL, architecture, if_true=1),
        _op(_RETURN, _KILL),
        _op(_LOAD, _NUMBER_AT),
    ]
    conditional = _conditional_calls()
    for name, numbers in NUMBERS.items():
        if (number := numbers[column]) is not None:
            body = conditional.get(name, [_op(_RETURN, _ALLOW)])
            program += [_op(_JUMP_IF_EQUAL, number, if_false=len(body)), *body]
    program.append(_op(_RETURN, _REFUSE))
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(libc.SET_SECCOMP, _FILTER_MODE, header)


def _conditional_calls() -> dict[str, Program]:
    # Early Landlock does not see a read-only open that truncates.
    mode = os.O_ACCMODE | os.O_TRUNC
    return {
        "open": _when(1, [os.O_TRUNC], _REFUSE, _ALLOW, mask=mode),
        "openat": _when(2, [os.O_TRUNC], _REFUSE, _ALLOW, mask=mode),
        "clone": _when(0, [_CLONE_THREAD], mask=_CLONE_THREAD),
        # Its flags are behind a pointer, out of a filter's sight. ENOSYS makes libc use clone.
        "clone3": [_op(_RETURN, _FAIL | errno.ENOSYS)],
        # libc tries a Unix socket for user look-ups, so that is refused and not fatal.
        "socket": _when(0, [socket.AF_UNIX], _REFUSE, _KILL),
        # asyncio needs a pair. A datagram pair could send to other sockets' addresses.
        "socketpair": _when(1, [socket.SOCK_STREAM], mask=0xF),
        "ioctl": _when(1, [_FIONREAD, _FIONBIO, _FIONCLEX, _FIOCLEX]),
        "fcntl": _when(1, _DESCRIPTOR_FCNTLS),
        # A job that could bring SIGKILL on itself could pass its failure off as the host's.
        "kill": _refuse_if(1, signal.SIGKILL) + _when(0, [os.getpid()]),
        "tgkill": _refuse_if(2, signal.SIGKILL) + _when(0, [os.getpid()]),
        "prlimit64": _refuse_unless_null(2) + _when(0, [0]),
        "prctl": _when(0, [libc.SET_NAME]),
    }


def _when(
    argument: int,
    values: list[int],
    then: int = _ALLOW,
    otherwise: int = _REFUSE,
    mask: int = 0xFFFFFFFF,
) -> Program:
    """`then` if the argument's low word, masked, is one of `values`."""
    tests = [_op(_JUMP_IF_EQUAL, value, len(values) - at) for at, value in enumerate(values)]
    load = [_op(_LOAD, _ARGUMENTS_AT + 8 * argument), _op(_AND, mask)]
    return [*load, *tests, _op(_RETURN, otherwise), _op(_RETURN, then)]


def _refuse_if(argument: int, value: int) -> Program:
    load = _op(_LOAD, _ARGUMENTS_AT + 8 * argument)
    return [load, _op(_JUMP_IF_EQUAL, value, if_false=1), _op(_RETURN, _REFUSE)]


def _refuse_unless_null(argument: int) -> Program:
    test = [_op(_JUMP_IF_EQUAL, 0, if_true=1), _op(_RETURN, _REFUSE)]
    low, high = (_op(_LOAD, _ARGUMENTS_AT + 8 * argument + offset) for offset in (0, 4))
    return [low, *test, high, *test]


def _op(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, operand)
