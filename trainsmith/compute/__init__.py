"""The compute seam: pods, each of which runs one runner."""

import time
from typing import Protocol

from trainsmith.config import ComputeConfig
from trainsmith.errors import Interrupt, PodDidNotStart, PodLost
from trainsmith.records import Pod
from trainsmith.references import Lease
from trainsmith.runner.client import RunnerClient
from trainsmith.store import Slot, Store


class Compute(Protocol):
    """The caller names each pod, so that every call is safe to repeat."""

    def create(self, name: str, config: ComputeConfig) -> Pod:
        """The pod of that name, made if there is none. Its runner may not be ready yet."""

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
    _address(store, name).write(pod)
    deadline = time.monotonic() + config.boot_seconds
    with RunnerClient(pod) as runner:
        while not runner.is_ready():
            interrupt()
            if name not in compute.names():
                raise PodDidNotStart(f"{name} ended as it started:\n{compute.log_tail(name)}")
            if time.monotonic() > deadline:
                late = f"{name} was not ready after compute.boot_seconds ({config.boot_seconds:g})"
                raise PodDidNotStart(f"{late}:\n{compute.log_tail(name)}")
            time.sleep(0.2)


def delete_pod(compute: Compute, store: Store, name: str) -> None:
    compute.delete(name)
    _address(store, name).delete()


def connect(store: Store, lease: Lease) -> RunnerClient:
    pod = _address(store, lease.pod).find()
    if pod is None:
        raise PodLost(f"{lease.pod} was deleted")
    return RunnerClient(pod, lease.number)


def _address(store: Store, name: str) -> Slot[Pod]:
    return Slot(store, f"pods/{name}.json", Pod)
