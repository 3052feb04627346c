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

# The system calls that the filter names, with their numbers on x86-64 and on arm64.
NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "alarm": (37, None),
    "brk": (12, 214),
    "chdir": (80, 49),
    "clock_getres": (229, 114),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close": (3, 57),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "epoll_create1": (291, 20),
    "epoll_ctl": (233, 21),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "epoll_wait": (232, None),
    "eventfd2": (290, 19),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fcntl": (72, 25),
    "fstat": (5, 80),
    "futex": (202, 98),
    "getcpu": (309, 168),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "getegid": (108, 177),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getitimer": (36, 102),
    "getpid": (39, 172),
    "getppid": (110, 173),
    "getrandom": (318, 278),
    "getrlimit": (97, 163),
    "getrusage": (98, 165),
    "getsockname": (51, 204),
    "getsockopt": (55, 209),
    "gettid": (186, 178),
    "gettimeofday": (96, 169),
    "getuid": (102, 174),
    "ioctl": (16, 29),
    "kill": (62, 129),
    "lseek": (8, 62),
    "lstat": (6, None),
    "madvise": (28, 233),
    "membarrier": (324, 283),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "nanosleep": (35, 101),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "pause": (34, None),
    "pipe": (22, None),
    "pipe2": (293, 59),
    "poll": (7, None),
    "ppoll": (271, 73),
    "prctl": (157, 167),
    "pread64": (17, 67),
    "prlimit64": (302, 261),
    "pselect6": (270, 72),
    "read": (0, 63),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "readv": (19, 65),
    "recvfrom": (45, 207),
    "restart_syscall": (219, 128),
    "rseq": (334, 293),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sched_getaffinity": (204, 123),
    "sched_yield": (24, 124),
    "select": (23, None),
    "sendto": (44, 206),
    "set_robust_list": (273, 99),
    "setitimer": (38, 103),
    "sigaltstack": (131, 132),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "stat": (4, None),
    "statx": (332, 291),
    "sysinfo": (99, 179),
    "tgkill": (234, 131),
    "time": (201, None),
    "times": (100, 153),
    "uname": (63, 160),
    "write": (1, 64),
    "writev": (20, 66),
}


def restrict() -> None:
    """Install the filter on this process."""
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
