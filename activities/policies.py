"""Keeps each run's policy loaded between activities."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from trainsmith.agent.turns import TokenVoice, Voice
from trainsmith.policy import Policy, open_policy
from trainsmith.runs import Run

T = TypeVar("T")

# A local policy holds a model. A hosted one holds only sessions, and its live training client.
_KEPT_LOCAL, _KEPT_HOSTED = 2, 32


class Policies:
    def __init__(self) -> None:
        self._local, self._hosted = _Recent[Policy](_KEPT_LOCAL), _Recent[Policy](_KEPT_HOSTED)
        self._endpoints = _Recent[Voice](_KEPT_HOSTED)

    def of(self, run: Run) -> Policy:
        recent = self._local if run.config.agent.policy == "local" else self._hosted
        return recent.get(run, open_policy)

    def voice_of(self, run: Run) -> Voice:
        if run.config.agent.policy == "openai":
            return self._endpoints.get(run, _open_endpoint)
        return TokenVoice(self.of(run))


def _open_endpoint(run: Run) -> Voice:
    from trainsmith.agent.endpoint_voice import EndpointVoice
    from trainsmith.policy.endpoint import EndpointPolicy

    return EndpointVoice(EndpointPolicy(run.config, run.waits))


class _Recent(Generic[T]):
    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._lock = threading.Lock()
        self._loaded: dict[object, T] = {}

    def get(self, run: Run, load: Callable[[Run], T]) -> T:
        # With the settings that a resume may change and a policy reads.
        key = run.uid, run.config.retry.patience_seconds, run.config.endpoint
        with self._lock:
            value = self._loaded[key] = self._loaded.pop(key, None) or load(run)
            for oldest in list(self._loaded)[: -self._kept]:
                del self._loaded[oldest]
            return value
