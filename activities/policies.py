"""Keeps each run's policy loaded between activities."""

import threading

from trainsmith.policy import Policy, open_policy
from trainsmith.runs import Run

_KEPT = 2


class Policies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: dict[str, Policy] = {}

    def of(self, run: Run) -> Policy:
        with self._lock:
            policy = self._loaded.pop(run.uid, None) or open_policy(run)
            self._loaded[run.uid] = policy
            for oldest in list(self._loaded)[:-_KEPT]:
                del self._loaded[oldest]
            return policy
