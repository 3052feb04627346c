"""The runner's routes. docs/architecture.md lists them."""

import hmac
import math
from dataclasses import asdict

from aiohttp import web
from aiohttp.typedefs import Handler

from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.errors import Cancelled, PodLost, UsageError
from trainsmith.runner import JOB_ID, LEASE_HEADER, MAX_BODY_BYTES, MAX_WAIT_SECONDS, JobStatus
from trainsmith.runner.jobs import Jobs


def make_app(jobs: Jobs, token: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, f"Bearer {token}".encode()):
            raise web.HTTPUnauthorized(text="this is not the pod's token")
        try:
            return await handler(request)
        except (PodLost, Cancelled) as error:
            raise web.HTTPConflict(text=str(error) or "a later lease took the pod") from None
        except FileNotFoundError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except (UsageError, ValueError) as error:
            raise web.HTTPBadRequest(text=str(error)[:2000]) from None

    def admit(request: web.Request) -> None:
        if not request.headers.get(LEASE_HEADER, "").isdecimal():
            raise ValueError(f"{LEASE_HEADER} must be a lease's number")
        jobs.admit(int(request.headers[LEASE_HEADER]))

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"ready": True})

    async def train(request: web.Request) -> web.Response:
        body = TrainRequest.model_validate(await request.json())
        admit(request)
        return _reply(jobs.submit(request.match_info["job"], body))

    async def status(request: web.Request) -> web.Response:
        admit(request)
        wait = float(request.query.get("wait", 0))
        wait = min(wait, MAX_WAIT_SECONDS) if math.isfinite(wait) else 0
        found = await jobs.status(request.match_info["job"], wait)
        if found is None:
            raise FileNotFoundError("this pod has no such job")
        return _reply(found)

    async def discard(request: web.Request) -> web.Response:
        admit(request)
        await jobs.discard(request.match_info["job"])
        return web.Response(status=204)

    async def weights(request: web.Request) -> web.StreamResponse:
        admit(request)
        return web.FileResponse(jobs.weights(request.match_info["job"]))

    async def generate(request: web.Request) -> web.Response:
        body = GenerateRequest.model_validate(await request.json())
        admit(request)
        return web.json_response([asdict(completion) for completion in await jobs.generate(body)])

    job = f"/jobs/{{job:{JOB_ID}}}"
    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.add_routes(
        [
            web.get("/health", health),
            web.put(job, train),
            web.get(job, status),
            web.delete(job, discard),
            web.get(f"{job}/weights", weights),
            web.post("/generate", generate),
        ]
    )
    return app


def _reply(status: JobStatus) -> web.Response:
    return web.json_response(status.model_dump())
