"""A self-hosted runner: one that its user starts, and that pools borrow as a pod in turn."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from trainsmith.config import ComputeConfig
from trainsmith.engine import Engine
from trainsmith.runner import PodOrder, pod_token
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app

log = structlog.get_logger()

# A pool that was terminated gives nothing back. One that uses its pod calls every few seconds.
SILENT_SECONDS = 60


@dataclass
class _Tenant:
    name: str
    owner: str
    heard: float = field(default_factory=time.monotonic)


class SelfHostedRunner:
    """Adds to a runner the routes by which a pool takes it and gives it back."""

    def __init__(
        self, jobs: Jobs, token: str, engine_for: Callable[[ComputeConfig], Engine]
    ) -> None:
        self._jobs, self._token, self._engine_for = jobs, token, engine_for
        self._tenant: _Tenant | None = None

    def app(self) -> web.Application:
        """The runner's web app, with `/live` and `/pods/NAME` added."""

        @web.middleware
        async def live(request: web.Request, handler: Handler) -> web.StreamResponse:
            return web.Response(text="ok") if request.path == "/live" else await handler(request)

        @web.middleware
        async def hear(request: web.Request, handler: Handler) -> web.StreamResponse:
            if self._tenant and not request.path.startswith("/pods/"):
                self._tenant.heard = time.monotonic()
            return await handler(request)

        app, pod = make_app(self._jobs, self._token_for), "/pods/{name:[a-z0-9-]{1,40}}"
        app.middlewares.insert(0, live)
        app.middlewares.append(hear)
        app.add_routes([web.put(pod, self._take), web.delete(pod, self._give_back)])
        return app

    def _token_for(self, request: web.Request) -> str:
        if request.path.startswith("/pods/"):
            return self._token
        return pod_token(self._token, self._tenant.name) if self._tenant else secrets.token_hex()

    async def _take(self, request: web.Request) -> web.Response:
        name, order = request.match_info["name"], PodOrder.model_validate(await request.json())
        if (tenant := self._tenant) and tenant.name == name:
            return web.Response(status=204)
        if tenant and tenant.owner == order.owner:
            raise web.HTTPConflict(text="it is in this pool already")
        if tenant and not (order.take_over and time.monotonic() - tenant.heard > SILENT_SECONDS):
            return web.Response(status=423, text="another pool is using it")
        self._jobs.reset(self._engine_for(order.compute))
        self._tenant = _Tenant(name, order.owner)
        log.info("pod_taken", pod=name)
        return web.Response(status=204)

    async def _give_back(self, request: web.Request) -> web.Response:
        if self._tenant and self._tenant.name == request.match_info["name"]:
            log.info("pod_given_back", pod=self._tenant.name)
            self._tenant = None
            self._jobs.stop()
        return web.Response(status=204)
