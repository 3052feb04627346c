"""Why a sandbox was stopped, as (cause, message), worded once for the guest and the host."""

from trainsmith.sandbox.confine import Confinement

NETWORK = ("network", "the sandbox has no network, not even loopback.")
PROCESS = ("new_process", "the sandbox cannot start other processes.")
READ_ONLY = (
    "file_access",
    "the sandbox can only read the job's files; keep data in memory, as Dataset.from_list does.",
)
PROTOCOL = ("protocol", "the code interfered with the sandbox's channel.")
# In place of an exit code: SIGKILL that came neither from us nor from the CPU limit.
KILLED_FROM_OUTSIDE = -1000


def cpu_limit(rules: Confinement) -> tuple[str, str]:
    """The job used up its CPU time."""
    return "cpu_limit", f"the code used over {rules.cpu_seconds} s of CPU time."


def stalled(rules: Confinement) -> tuple[str, str]:
    """The job took too long over one request."""
    return "stalled", f"the code gave no answer for {rules.stall_seconds:g} s."


def memory_limit(rules: Confinement) -> tuple[str, str]:
    """The job used up its memory."""
    return "memory_limit", f"the code asked for over {rules.memory_mb} MB of memory."


def output_limit(rules: Confinement) -> tuple[str, str]:
    """The job printed too much."""
    return "output_limit", f"the code printed over {rules.output_bytes:,} bytes."


def exited(code: object) -> tuple[str, str]:
    """The job ended its own process."""
    return "exit", f"the code ended its own process (status {code})."
