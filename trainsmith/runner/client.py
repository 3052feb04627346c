"""The controller's side of the runner's routes."""

import json
import ssl
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import httpx
from pydantic import TypeAdapter

from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.errors import Interrupt, PodLost, UsageError
from trainsmith.records import Pod, Training
from trainsmith.runner import LEASE_HEADER, JobStatus
from trainsmith.sequences import Completion

_POLL_SECONDS = 1
_TIMEOUT = httpx.Timeout(60, connect=10)
_GENERATE_TIMEOUT = httpx.Timeout(3600, connect=10)
_PAUSES_BETWEEN_TRIES = (0.2, 1)
_COMPLETIONS = TypeAdapter(list[Completion])


class RunnerClient:
    """Raises PodLost if the pod is gone, has lost the job, or serves a later lease."""

    def __init__(self, pod: Pod, lease: int = 0) -> None:
        self._name = pod.name
        self._http = httpx.Client(
            base_url=pod.url,
            headers={"Authorization": f"Bearer {pod.token}", LEASE_HEADER: str(lease)},
            timeout=_TIMEOUT,
            verify=_certificates(),
            # A proxy from the environment could not reach loopback, and would see the token.
            trust_env=pod.url.startswith("https:"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def is_ready(self) -> bool:
        try:
            return self._http.get("/health", timeout=_POLL_SECONDS).is_success
        except httpx.TransportError:
            return False

    def train(
        self,
        job: str,
        request: TrainRequest,
        report: Callable[[Training], None],
        interrupt: Interrupt,
    ) -> Training:
        """Start the job, or attach to it if it is running or done, and wait for its end."""
        reply = self._call("PUT", f"/jobs/{job}", content=json.dumps(request.model_dump()))
        while (status := JobStatus.model_validate(reply.json())).state == "running":
            report(status.training)
            interrupt()
            reply = self._call("GET", f"/jobs/{job}", params={"wait": _POLL_SECONDS})
        if status.state == "broken":
            raise OSError(f"training broke on {self._name}: {status.error}")
        return status.training

    def generate(self, request: GenerateRequest) -> list[Completion]:
        body = request.model_dump_json()
        reply = self._call("POST", "/generate", content=body, timeout=_GENERATE_TIMEOUT)
        return _COMPLETIONS.validate_json(reply.content)

    def weights(self, job: str) -> bytes:
        return self._call("GET", f"/jobs/{job}/weights").content

    def discard(self, job: str) -> None:
        """Cancel the job if it is running, and delete its weights."""
        self._call("DELETE", f"/jobs/{job}")

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        # Every route is safe to repeat.
        for pause in (*_PAUSES_BETWEEN_TRIES, None):
            try:
                reply = self._http.request(method, path, **options)
                break
            except httpx.TransportError as error:
                if pause is None:
                    raise PodLost(f"{self._name} does not answer: {error}") from None
                time.sleep(pause)
        # A 401 means that another runner now has this address.
        if reply.status_code in {401, 404, 409}:
            raise PodLost(f"{self._name}: {reply.text}")
        if reply.is_client_error:
            raise UsageError(f"{self._name} refused the request: {reply.text}")
        if not reply.is_success:
            raise OSError(f"{self._name} answered {reply.status_code}; see its log")
        return reply


@cache
def _certificates() -> ssl.SSLContext:
    """Shared, because loading them takes longer than most calls."""
    return httpx.create_ssl_context()
