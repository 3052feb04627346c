"""Runs a command, and sees that none of its descendants outlives it or the runner.

prime-rl's processes start sessions of their own and rename themselves, and one that is left over
would keep its GPU's memory from the next job.
"""

import ctypes
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
# Time for inference to remove its shared memory.
GRACE_SECONDS = 2


def main(command: list[str]) -> int:
    """Run the command, end whatever it leaves behind, and return its exit status."""
    prctl = ctypes.CDLL(None).prctl
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    prctl(_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    # Orphans then become this process's children, and not those of process 1.
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        return subprocess.Popen(command).wait()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants()


def _end_descendants() -> None:
    number = signal.SIGTERM
    while left := psutil.Process().children(recursive=True):
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        psutil.wait_procs(left, GRACE_SECONDS)
        number = signal.SIGKILL


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
