"""A worker's health check over HTTP."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from aiohttp import web
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

_TIMEOUT = timedelta(seconds=3)


@asynccontextmanager
async def health_check(
    listener: socket.socket, client: Client, state: Callable[[], str]
) -> AsyncIterator[None]:
    """`/live` leaves Temporal out, since restarting a worker would not mend an outage."""

    async def live(_: web.Request) -> web.Response:
        return web.json_response({"state": state()})

    async def health(_: web.Request) -> web.Response:
        reached = False
        with suppress(RPCError):
            await client.workflow_service.get_system_info(GetSystemInfoRequest(), timeout=_TIMEOUT)
            reached = True
        status = 200 if reached and state() == "polling" else 503
        return web.json_response({"state": state(), "temporal": reached}, status=status)

    app = web.Application()
    app.add_routes([web.get("/live", live), web.get("/health", health)])
    await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=1)).setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
