"""The calls of Runpod's REST API v2 that we use.

Its SDK manages pods through GraphQL, which is to be retired, and reports a failed delete as done.
"""

import json
import math
import os
import threading
import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import Field, ValidationError

from trainsmith.compute.runpod.account import KEY_ADVICE, api_key
from trainsmith.errors import Interrupt, ProviderDown, UsageError, never_interrupt
from trainsmith.runner.client import certificates
from trainsmith.runner.supervisor import API_URL
from trainsmith.types import Frozen
from trainsmith.utils.keys import quote, redact

Model = TypeVar("Model", bound=Frozen)

_TIMEOUT_SECONDS = 30
_TRIES_WHEN_LIMITED = 3
# A longer wait is better spent in a retry, where it can be cancelled.
_LONGEST_WAIT_SECONDS = 60
_LOG_LINES, _LOG_SECONDS = 15, 3
# A `Date` header has whole seconds, and takes time to arrive.
_CLOCK_NOISE_SECONDS = 10


class RateLimited(OSError):
    """Runpod is limiting our rate, and did not carry out the call."""


class Unreachable(OSError):
    """Runpod gave no answer at all, so the fault may be our own network's."""


class NotPlaced(Exception):
    """A create call made no pod. Another GPU type may do."""


class Gpu(Frozen):
    """The type and number of a pod's GPUs."""

    id: str
    count: int = 1


class Listed(Frozen):
    """A pod as Runpod lists it, less its `env`, which holds the pod's token."""

    id: str
    name: str
    status: str
    cost: float
    created: datetime = Field(alias="createdAt")
    gpu: Gpu | None = None

    @property
    def stopped(self) -> bool:
        """Whether the pod's container has ended."""
        return self.status in {"EXITED", "TERMINATED"}


class GpuType(Frozen):
    """An entry of Runpod's catalog, with one GPU's hourly price in each cloud."""

    id: str
    price: dict[str, float | None] = {}
    availability: str | None = None


class _Pods(Frozen):
    pods: list[Listed]


class _Catalog(Frozen):
    gpus: list[GpuType]


class Api:
    """A client of Runpod's API, for one key.

    Trouble that may pass is an OSError. After one, a create may have made its pod.
    """

    def __init__(self, url: str, key: str) -> None:
        self._key = key
        self._http = httpx.Client(
            base_url=url,
            # Runpod's edge refuses some clients' own names.
            headers={"Authorization": f"Bearer {key}", "User-Agent": "trainsmith"},
            timeout=_TIMEOUT_SECONDS,
            verify=certificates(),
            trust_env=url.startswith("https:"),
        )
        self._not_before = 0.0
        # How far Runpod's clock is ahead of ours, as of its last answer.
        self.clock_lead = 0.0
        self._lock = threading.Lock()
        self._recent: dict[object, tuple[float, Any]] = {}

    def pods(self, since: float) -> list[Listed]:
        """The account's pods, as they were at `since` or later.

        One list serves all threads, to spare the quota.
        """
        return self._get(_Pods, since, "/v2/pods").pods

    def gpu_types(self, since: float, count: int, cloud: str, min_cuda: str) -> list[GpuType]:
        """The catalog, as it was at `since` or later, with the stock for pods of `count` GPUs."""
        query = {"include": "AVAILABILITY", "product": "POD", "minCudaVersion": min_cuda}
        return self._get(
            _Catalog, since, "/v2/catalog/gpus", **query, count=count, cloud=cloud
        ).gpus

    def create(self, body: dict[str, Any]) -> Listed:
        """Create a pod. It asks only once, since the call has no idempotency key."""
        reply = self._send("POST", "/v2/pods", json=body)
        if reply.status_code in {400, 403, 404}:
            raise NotPlaced(self._complaint(reply))
        return self._parsed(Listed, reply)

    def delete(self, pod_id: str) -> bool:
        """Delete a pod. False if Runpod knows no such pod."""
        reply = self._send_with_retries("DELETE", f"/v2/pods/{pod_id}")
        if reply.status_code != 404:
            self._check(reply)
        return reply.status_code != 404

    def log_tail(self, pod_id: str) -> str:
        """The last lines of a pod's log. The stream never ends, so it is read for a moment."""
        lines, until = [], time.monotonic() + _LOG_SECONDS
        path, query = f"/v2/pods/{pod_id}/logs", {"tail": _LOG_LINES}
        with (
            suppress(httpx.HTTPError, ValueError, KeyError),
            self._http.stream("GET", path, params=query, timeout=_LOG_SECONDS) as stream,
        ):
            for event in stream.iter_lines():
                if event.startswith("data:"):
                    lines.append(str(json.loads(event.removeprefix("data:"))["line"])[:200])
                if time.monotonic() > until:
                    break
        return redact("\n".join(lines[-_LOG_LINES:]))[-1500:] or "(Runpod gave none)"

    def await_turn(self, interrupt: Interrupt = never_interrupt) -> None:
        """Wait for as long as Runpod asked in its last 429. Every thread does."""
        while (left := self._not_before - time.monotonic()) > 0:
            if left > _LONGEST_WAIT_SECONDS:
                raise RateLimited(f"Runpod is limiting our rate for another {left:.0f} s")
            interrupt()
            time.sleep(min(left, 0.25))

    def _get(self, kind: type[Model], since: float, path: str, **query: Any) -> Model:
        key = (path, *query.values())
        with self._lock:
            if self._recent.get(key, (-math.inf,))[0] < since:
                asked = time.time()
                reply = self._send_with_retries("GET", path, params=query)
                self._recent[key] = asked, self._parsed(kind, reply)
            found: Model = self._recent[key][1]
            return found

    def _send_with_retries(self, method: str, path: str, **options: Any) -> httpx.Response:
        for _ in range(_TRIES_WHEN_LIMITED - 1):
            self.await_turn()
            with suppress(RateLimited):
                return self._send(method, path, **options)
        self.await_turn()
        return self._send(method, path, **options)

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            why = quote(error) or type(error).__name__
            raise Unreachable(f"cannot reach Runpod: {why}") from None
        with suppress(ValueError):
            lead = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() - time.time()
            self.clock_lead = lead if abs(lead) > _CLOCK_NOISE_SECONDS else 0.0
        if reply.status_code == 429:
            asked = reply.headers.get("Retry-After", "")
            self._not_before = time.monotonic() + (int(asked) if asked.isdecimal() else 5)
            raise RateLimited("Runpod is limiting our rate")
        return reply

    def _parsed(self, kind: type[Model], reply: httpx.Response) -> Model:
        self._check(reply)
        try:
            return kind.model_validate_json(reply.content)
        except ValidationError as error:
            # Without the values, which may hold a pod's token.
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise OSError(f"Runpod's answer does not fit its API at {where!r}") from None

    def _check(self, reply: httpx.Response) -> None:
        if reply.is_success:
            return
        status, complaint = reply.status_code, self._complaint(reply)
        if status in {401, 403}:
            raise ProviderDown(f"Runpod refused the key ({complaint}). {KEY_ADVICE}")
        if status == 402:
            raise ProviderDown(f"the Runpod balance is too low ({complaint}); add credit")
        if status in {400, 422}:
            raise UsageError(f"Runpod refused the request ({complaint})")
        raise OSError(f"Runpod failed ({complaint})")

    def _complaint(self, reply: httpx.Response) -> str:
        words = reply.text
        with suppress(ValueError, KeyError, TypeError):
            problem = reply.json()
            words = "; ".join(map(str, [problem["detail"], *problem.get("errors", ())]))
        return f"{reply.status_code}: {quote(words.replace(self._key, '[key]'))}"


def runpod_api() -> Api:
    """This process's client for the user's key."""
    return _api(os.environ.get("RUNPOD_API_BASE_URL") or API_URL, api_key())


_api = cache(Api)
