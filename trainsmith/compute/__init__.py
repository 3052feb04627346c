"""The compute seam: pods, each of which runs one runner."""

import time
from contextlib import suppress
from typing import Protocol

from trainsmith.config import ComputeConfig
from trainsmith.errors import Interrupt, PodDidNotStart, PodLost, never_interrupt
from trainsmith.runner.client import RunnerClient
from trainsmith.runs.messages import Lease
from trainsmith.store import Slot, Store
from trainsmith.types import Pod


class Compute(Protocol):
    """The caller names each pod, so that every call is safe to repeat."""

    def create(self, name: str, config: ComputeConfig) -> Pod:
        """The pod of that name, made if there is none. Its runner may not be ready yet."""

    def code(self) -> bytes:
        """The runner's code, for a pod that asks for it."""

    def names(self) -> list[str]:
        """Our pods that exist now."""

    def delete(self, name: str) -> None:
        """Returns once the pod is gone."""

    def log_tail(self, name: str) -> str: ...


def boot_pod(
    compute: Compute, store: Store, name: str, config: ComputeConfig, interrupt: Interrupt
) -> None:
    """Create the pod and wait for its runner. Any worker can then reach it by name."""
    pod = compute.create(name, config)
    address(store, name).write(pod)
    deadline = time.monotonic() + config.boot_seconds
    with RunnerClient(pod) as runner:
        try:
            while not runner.is_ready(compute.code):
                interrupt()
                if name not in compute.names():
                    raise PodDidNotStart("it ended as it started")
                if time.monotonic() > deadline:
                    limit = f"compute.boot_seconds ({config.boot_seconds:g})"
                    raise PodDidNotStart(f"it was not ready after {limit}")
                time.sleep(min(5, config.boot_seconds / 30) if pod.rented_for else 0.2)
        except PodDidNotStart as error:
            raise PodDidNotStart(f"{name}: {error}. Its log:\n{compute.log_tail(name)}") from None


def delete_pod(compute: Compute, store: Store, name: str) -> None:
    compute.delete(name)
    address(store, name).delete()


def connect(store: Store, lease: Lease, interrupt: Interrupt = never_interrupt) -> RunnerClient:
    def find() -> Pod:
        pod = address(store, lease.pod).find()
        if pod is None:
            raise PodLost(f"{lease.pod} does not answer, as it was deleted")
        return pod

    def check() -> None:
        interrupt()
        # The store may lie beyond the same broken network.
        with suppress(OSError):
            find()

    return RunnerClient(find(), lease.number, check)


def address(store: Store, name: str) -> Slot[Pod]:
    return Slot(store, f"pods/{name}.json", Pod)
