"""The runner: the HTTP service on a pod that trains jobs and samples from their models."""

from typing import Literal

from trainsmith.records import Frozen, Training
from trainsmith.runner.supervisor import MAX_BODY_BYTES as MAX_BODY_BYTES
from trainsmith.runner.supervisor import OWN_HEADER as OWN_HEADER
from trainsmith.runner.supervisor import TOKEN_VARIABLE as TOKEN_VARIABLE

LEASE_HEADER = "X-Trainsmith-Lease"
JOB_ID = "[0-9a-f]{32}"
# Runpod's proxy cuts a request off at 100 s.
MAX_WAIT_SECONDS = 30


class JobStatus(Frozen):
    """A job's own fault is `done`, with the fault in `training`. `broken` is the host's fault."""

    state: Literal["running", "done", "broken"]
    training: Training = Training()
    error: str | None = None
