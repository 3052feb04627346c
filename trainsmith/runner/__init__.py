"""The runner: the HTTP service on a pod that trains jobs and samples from their models."""

from typing import Literal

from trainsmith.records import Frozen, Training

TOKEN_VARIABLE = "TRAINSMITH_RUNNER_TOKEN"
LEASE_HEADER = "X-Trainsmith-Lease"
JOB_ID = "[0-9a-f]{32}"
MAX_BODY_BYTES = 64 * 2**20
MAX_WAIT_SECONDS = 30


class JobStatus(Frozen):
    """A job's own fault is `done`, with the fault in `training`. `broken` is the host's fault."""

    state: Literal["running", "done", "broken"]
    training: Training = Training()
    error: str | None = None
