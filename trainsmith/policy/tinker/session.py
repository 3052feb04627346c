"""A lasting session with Tinker, and calls through it that wait patiently and fail by name."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import tinker

from trainsmith.errors import ProviderFailed, RequestRefused, TrainsmithError
from trainsmith.policy.patience import Patience
from trainsmith.policy.tinker.faults import complaints, translate

T = TypeVar("T")


def ask(patience: Patience, submit: Callable[[], tinker.APIFuture[T]]) -> T:
    """Submitting can block too: a client's first use is a handshake."""
    return answer(patience, lambda: patience.call(submit))


def answer(patience: Patience, submitted: Callable[[], tinker.APIFuture[T]]) -> T:
    try:
        return patience.result(submitted().future())
    except TrainsmithError:
        raise
    except Exception as error:
        failure = translate(error)
    # Raised out here, the SDK's error is not attached. It holds the request, with its key.
    raise failure


def rest_client() -> tinker.RestClient:
    # The SDK caches a connection by these arguments, and would miss a change of the variables.
    url, key = os.environ.get("TINKER_BASE_URL"), os.environ.get("TINKER_API_KEY")
    return tinker.RestClient(base_url=url, api_key=key)


@dataclass
class Session:
    """`trainers` holds clients that stand exactly at a saved state, by that state's path."""

    service: tinker.ServiceClient
    trainers: dict[str, tinker.TrainingClient] = field(default_factory=dict)
    samplers: dict[str, tinker.SamplingClient] = field(default_factory=dict)
    sampler_lock: threading.Lock = field(default_factory=threading.Lock)
    has_worked: bool = False


class Sessions:
    """Hands out one session, until it looks dead. Tinker ends one whose heartbeats stop."""

    def __init__(self, label: str) -> None:
        # Its telemetry would send stack traces.
        os.environ.setdefault("TINKER_TELEMETRY", "0")
        complaints.listen()
        self._label = label
        self._lock = threading.Lock()
        self._current: Session | None = None

    def use(self, work: Callable[[Session], T]) -> T:
        """A refusal in an old session may be about the session, so a new one is tried once."""
        session = self._session()
        is_old = session.has_worked
        try:
            return self._try(session, work)
        except RequestRefused:
            if not is_old:
                raise
        return self._try(self._session(), work)

    def _try(self, session: Session, work: Callable[[Session], T]) -> T:
        try:
            result = work(session)
        except (RequestRefused, ProviderFailed):
            with self._lock:
                # Not closed, as other threads may still be waiting on it.
                if self._current is session:
                    self._current = None
            raise
        session.has_worked = True
        return result

    def _session(self) -> Session:
        with self._lock:
            if self._current is None:
                self._current = Session(tinker.ServiceClient({"trainsmith": self._label}))
            return self._current
