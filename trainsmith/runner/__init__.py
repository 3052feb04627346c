"""The runner: the HTTP service on a pod that trains jobs and samples from their models.

`server.py` has the routes, `jobs.py` the work behind them, and `client.py` the caller's side. This
module holds what the two sides share.
"""

import hmac
import os
from typing import Literal

from trainsmith.config import ComputeConfig
from trainsmith.errors import UsageError
from trainsmith.runner.supervisor import TOKEN_VARIABLE
from trainsmith.types import Frozen, Training

LEASE_HEADER = "X-Trainsmith-Lease"
JOB_ID = "[0-9a-f]{32}"
# After a job's id, it names the folder of its checkpoint.
CHECKPOINT_SUFFIX = ".checkpoint"
# Runpod's proxy cuts a request off at 100 s.
MAX_WAIT_SECONDS = 30


class JobStatus(Frozen):
    """How far a job has come on a runner.

    A job's own fault is `done`, with the fault in `training`. `broken` is the host's fault, and
    `refused` one that any other host would have too.
    """

    state: Literal["running", "done", "broken", "refused"]
    training: Training = Training()
    error: str | None = None


class PodOrder(Frozen):
    """A request that a self-hosted runner serve as a pod. `owner` tells one pool from another."""

    compute: ComputeConfig
    owner: str
    take_over: bool = False


def shared_token() -> str:
    """The secret that self-hosted runners share with the worker of the `pool` queue."""
    if len(token := os.environ.get(TOKEN_VARIABLE, "").strip()) < 16 or not token.isascii():
        raise UsageError(
            f"set {TOKEN_VARIABLE} to one secret of 16 or more ASCII characters, for each runner "
            "and for the worker of the pool queue"
        )
    return token


def pod_token(shared: str, name: str) -> str:
    """The token of one pod on a self-hosted runner.

    Unlike the shared one it goes into the store, and is good only while the runner is that pod.
    """
    return hmac.new(shared.encode(), name.encode(), "sha256").hexdigest()
