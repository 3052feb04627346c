"""Pods from self-hosted runners: those that the user started, listed in `$TRAINSMITH_RUNNERS`.

The addresses are not a setting, since settings can come from anyone who reaches Temporal, and the
runners' token is sent to them.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import httpx

from trainsmith.compute import address
from trainsmith.config import ComputeConfig
from trainsmith.errors import Interrupt, PodDidNotStart, UsageError
from trainsmith.runner import PodOrder, pod_token, shared_token
from trainsmith.runner.client import certificates
from trainsmith.runner.supervisor import OWN_HEADER
from trainsmith.store import Store
from trainsmith.types import Pod
from trainsmith.utils.keys import quote

RUNNERS_VARIABLE = "TRAINSMITH_RUNNERS"
_LOCKED = 423
_TIMEOUT = httpx.Timeout(60, connect=5)


@dataclass(frozen=True)
class SelfHostedRunners:
    """The addresses of the user's own runners, and the token that they share."""

    urls: tuple[str, ...]
    token: str

    @classmethod
    def from_environment(cls) -> Self | None:
        """The runners that the environment lists, or None if it lists none."""
        urls = os.environ.get(RUNNERS_VARIABLE, "").replace(",", " ").split()
        for url in urls:
            if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", url):
                raise UsageError(f"{RUNNERS_VARIABLE} must list URLs such as http://gpu-box:8777")
        return cls(tuple(url.rstrip("/") for url in urls), shared_token()) if urls else None

    def boot(
        self, store: Store, name: str, config: ComputeConfig, owner: str, interrupt: Interrupt
    ) -> None:
        """Take a runner as the pod `name`, waiting if all are unreachable or in other pools.

        A free one is preferred to one whose pool has gone silent.
        """
        slot, give_up = address(store, name), time.monotonic() + config.boot_seconds
        while True:
            answers: dict[str, tuple[int, str]] = {}
            for take_over in (False, True):
                order = PodOrder(compute=config, owner=owner, take_over=take_over)
                for url in self._earlier_first(slot.find()):
                    interrupt()
                    answers[url] = self._ask("PUT", url, name, order.model_dump_json())
                    if answers[url][0] == 204:
                        token = pod_token(self.token, name)
                        return slot.write(Pod(name=name, url=url, token=token, remote=True))
            may_change = any(status in {0, _LOCKED} for status, _ in answers.values())
            if not may_change or time.monotonic() > give_up:
                said = "; ".join(f"{url}: {words}" for url, (_, words) in answers.items())
                raise PodDidNotStart(f"no runner of {RUNNERS_VARIABLE} is free. {said}")
            time.sleep(2)

    def delete(self, store: Store, name: str) -> None:
        """Give back the runner that is the pod `name`.

        One that cannot be told is taken over later, as it hears no more of this pod.
        """
        pod = address(store, name).find()
        for url in self.urls:
            if pod is None or pod.url == url:
                self._ask("DELETE", url, name)
        address(store, name).delete()

    def _earlier_first(self, earlier: Pod | None) -> list[str]:
        return sorted(self.urls, key=lambda url: not (earlier and earlier.url == url))

    def _ask(self, method: str, url: str, name: str, body: str | None = None) -> tuple[int, str]:
        """The status is 0 if no runner answered."""
        with suppress(httpx.TransportError):
            reply = httpx.request(
                method,
                f"{url}/pods/{name}",
                content=body,
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=_TIMEOUT,
                verify=certificates(),
                trust_env=url.startswith("https:"),
            )
            if OWN_HEADER in reply.headers:
                return reply.status_code, quote(reply.text)
        return 0, "it does not answer"
