"""The controller's side of the runner's routes."""

import json
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, Self

import httpx
from pydantic import TypeAdapter
from tenacity import (
    Retrying,
    retry_if_result,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
)

from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.errors import (
    Interrupt,
    PodBroken,
    PodDidNotStart,
    PodLost,
    UsageError,
    never_interrupt,
)
from trainsmith.models.sequences import Completion
from trainsmith.runner import LEASE_HEADER, MAX_WAIT_SECONDS, JobStatus
from trainsmith.runner.supervisor import MOST_RUNNER_STARTS, OWN_HEADER
from trainsmith.types import Pod, Training

_TIMEOUT = httpx.Timeout(2 * MAX_WAIT_SECONDS, connect=10)
# On this machine no network can be to blame, so a runner that hangs is soon given up.
_LOCAL_RETRY_SECONDS, _LOCAL_WAIT_SECONDS, _LOCAL_TIMEOUT_SECONDS = 1, 5, 15
_REMOTE_RETRY_SECONDS = 30
_PART_BYTES = 32 * 2**20
_COMPLETIONS = TypeAdapter(list[Completion])


class RunnerClient:
    """Calls the runner on one pod, under one lease.

    Raises PodLost if the pod is gone, has lost the job, or serves a later lease. A rented pod that
    does not answer may be working on, behind a broken network. So it is tried for as long as it
    would wait for us, unless `check` raises first.
    """

    def __init__(self, pod: Pod, lease: int = 0, check: Interrupt = never_interrupt) -> None:
        self._pod, self._check = pod, check
        self._poll_seconds = min(5, pod.rented_for / 6) if pod.rented_for else 1
        self._http = httpx.Client(
            base_url=pod.url,
            headers={
                "Authorization": f"Bearer {pod.token}",
                "User-Agent": "trainsmith",
                LEASE_HEADER: str(lease),
            },
            timeout=_TIMEOUT if pod.rented_for else _LOCAL_TIMEOUT_SECONDS,
            verify=certificates(),
            # A proxy from the environment could not reach loopback, and would see the token.
            trust_env=pod.url.startswith("https:"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def is_ready(self, code: Callable[[], bytes]) -> bool:
        """Whether the runner is up. A pod that asks for the runner's `code` is given it."""
        reply = self._try("GET", "/health", timeout=max(1, self._poll_seconds))
        if reply is not None and reply.status_code == 428:
            reply = self._try("PUT", "/bundle", content=code())
            if reply is None or reply.is_success:
                return False
        if reply is not None and reply.is_client_error:
            raise PodDidNotStart(reply.text)
        return reply is not None and reply.is_success

    def set_deadline(self, seconds: float) -> bool:
        """Tell the pod, in one try, to delete itself in `seconds`. Returns whether it heard."""
        timeout = max(2, 2 * self._poll_seconds)
        reply = self._try("PUT", "/deadline", params={"seconds": seconds}, timeout=timeout)
        return reply is not None and reply.is_success

    def train(
        self,
        job: str,
        request: TrainRequest,
        report: Callable[[Training], None],
        interrupt: Interrupt,
    ) -> Training:
        """Start the job, or attach to it if it is running or done, and wait for its end."""
        submit = partial(
            self._call, "PUT", f"/jobs/{job}", content=json.dumps(request.model_dump())
        )
        reply, starts = submit(), 1
        while (status := JobStatus.model_validate(reply.json())).state == "running":
            report(status.training)
            interrupt()
            # A rented pod starts a killed runner again, and the job's checkpoint is only there.
            may_lack = bool(self._pod.rented_for) and starts < MOST_RUNNER_STARTS
            wait = {"wait": self._poll_seconds}
            reply = self._call("GET", f"/jobs/{job}", params=wait, may_lack=may_lack)
            if reply.status_code == 404:
                interrupt()
                reply, starts = submit(), starts + 1
        if status.state == "refused":
            raise UsageError(f"{self._pod.name} cannot train the job: {status.error}")
        if status.state == "broken":
            raise self._broken(f"training broke on {self._pod.name}: {status.error}")
        return status.training

    def generate(self, request: GenerateRequest) -> list[Completion]:
        """Sample replies from a base model or from a job's trained model."""
        wait = MAX_WAIT_SECONDS if self._pod.rented_for else _LOCAL_WAIT_SECONDS
        options: dict[str, Any] = {"content": request.model_dump_json(), "params": {"wait": wait}}
        while (reply := self._call("POST", "/generate", **options)).status_code == 202:
            self._check()
        return _COMPLETIONS.validate_json(reply.content)

    def weights(self, job: str) -> bytes:
        """A finished job's weights file, whole."""
        return self._call("GET", f"/jobs/{job}/weights").content

    def weight_parts(self, job: str) -> Iterator[bytes]:
        """A finished job's weights file, in pieces.

        Gigabytes would fit neither in memory nor in one request's time.
        """
        start, size = 0, 1
        while start < size:
            wanted = {"Range": f"bytes={start}-{start + _PART_BYTES - 1}"}
            reply = self._call("GET", f"/jobs/{job}/weights", headers=wanted)
            size = int(reply.headers.get("Content-Range", "0").rpartition("/")[2])
            start += len(reply.content)
            yield reply.content

    def send_weights(self, job: str, parts: Iterable[bytes], sha256: str) -> None:
        """Give the pod a weights file, which it then knows as that of `job`."""
        offset = 0
        for part in parts:
            self._check()
            place = {"offset": offset, "sha256": sha256}
            self._call("PUT", f"/jobs/{job}/weights", content=part, params=place)
            offset += len(part)

    @property
    def is_local(self) -> bool:
        """Whether the runner is a process of this machine, neither rented nor self-hosted."""
        return not self._pod.remote and self._pod.rented_for is None

    def discard(self, job: str) -> None:
        """Cancel the job if it is running, and delete its weights and its checkpoint."""
        self._call("DELETE", f"/jobs/{job}")

    def _call(
        self, method: str, path: str, may_lack: bool = False, **options: Any
    ) -> httpx.Response:
        name = self._pod.name
        seconds = _REMOTE_RETRY_SECONDS if self._pod.remote else _LOCAL_RETRY_SECONDS
        # Every route is safe to repeat.
        reply = Retrying(
            retry=retry_if_result(lambda reply: reply is None),
            wait=wait_exponential(0.2, max=self._poll_seconds),
            stop=stop_after_delay(self._pod.rented_for or seconds) & stop_after_attempt(3),
            sleep=self._sleep,
            retry_error_callback=lambda _: None,
        )(self._try, method, path, **options)
        if reply is None:
            raise PodLost(f"{name} does not answer")
        if may_lack and reply.status_code == 404:
            return reply
        # A 401 means that another runner now has this address.
        if reply.status_code in {401, 404, 409, 410, 428}:
            raise PodLost(f"{name}: {reply.text}")
        if reply.is_client_error:
            raise UsageError(f"{name} refused the request: {reply.text}")
        if not reply.is_success:
            raise self._broken(f"{name} answered {reply.status_code}: {reply.text}")
        return reply

    def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        self._check()

    def _try(self, method: str, path: str, **options: Any) -> httpx.Response | None:
        with suppress(httpx.TransportError):
            reply = self._http.request(method, path, **options)
            if OWN_HEADER in reply.headers:
                return reply
        return None

    def _broken(self, message: str) -> Exception:
        """Another try on a local pod is free, and there may be no other."""
        return PodBroken(message) if self._pod.rented_for else OSError(message)


@cache
def certificates() -> ssl.SSLContext:
    """The TLS context of all our clients, since loading one takes longer than most calls."""
    return httpx.create_ssl_context()
