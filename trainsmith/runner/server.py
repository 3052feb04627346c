"""The runner's HTTP routes, which are listed at the end of `make_app`.

Every route is safe to repeat, and needs the pod's bearer token. Those of jobs and sampling also
need the lease's number: a higher one stops the former holder's work and wipes its prompts. Each
answer has the header `X-Trainsmith-Runner`, which tells it from one of Runpod's proxy.
"""

import hmac
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from trainsmith.engine import GenerateRequest, TrainRequest
from trainsmith.errors import Cancelled, PodLost, UsageError
from trainsmith.runner import JOB_ID, LEASE_HEADER, MAX_WAIT_SECONDS, JobStatus
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.supervisor import MAX_BODY_BYTES, OWN_HEADER

log = structlog.get_logger()


def make_app(
    jobs: Jobs, token: str | Callable[[web.Request], str], deadline_file: Path | None = None
) -> web.Application:
    """The web app that serves `jobs` to callers who have the token.

    `token` may depend on the request. A rented pod's watchdog reads `deadline_file`.
    """

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        expected = token if isinstance(token, str) else token(request)
        if not hmac.compare_digest(offered, f"Bearer {expected}".encode()):
            raise web.HTTPUnauthorized(text="this is not the pod's token")
        if (length := request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, length)
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except (PodLost, Cancelled) as error:
            raise web.HTTPConflict(text=str(error) or "a later lease took the pod") from None
        except FileNotFoundError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except (UsageError, ValueError) as error:
            raise web.HTTPBadRequest(text=str(error)[:2000]) from None
        except Exception as error:
            log.exception("request_broke")
            raise web.HTTPInternalServerError(text=repr(error)[:2000]) from None

    async def sign(_: web.Request, response: web.StreamResponse) -> None:
        response.headers[OWN_HEADER] = "1"

    def admit(request: web.Request) -> None:
        if not request.headers.get(LEASE_HEADER, "").isdecimal():
            raise ValueError(f"{LEASE_HEADER} must be a lease's number")
        jobs.admit(int(request.headers[LEASE_HEADER]))

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"ready": True})

    async def deadline(request: web.Request) -> web.Response:
        seconds = float(request.query.get("seconds", ""))
        if deadline_file is None or not math.isfinite(seconds):
            raise ValueError("only a rented pod has a deadline, and it is a number of seconds")
        (draft := deadline_file.with_suffix(".new")).write_text(str(time.time() + seconds))
        draft.replace(deadline_file)
        return web.Response(status=204)

    async def train(request: web.Request) -> web.Response:
        body = TrainRequest.model_validate(await request.json())
        admit(request)
        return _reply(jobs.submit(request.match_info["job"], body))

    async def status(request: web.Request) -> web.Response:
        admit(request)
        found = await jobs.status(request.match_info["job"], _wait(request) or 0)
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

    async def receive(request: web.Request) -> web.Response:
        part, offset = await request.read(), int(request.query.get("offset", ""))
        admit(request)
        await jobs.receive(request.match_info["job"], offset, part, request.query.get("sha256", ""))
        return web.Response(status=204)

    async def generate(request: web.Request) -> web.Response:
        body = GenerateRequest.model_validate(await request.json())
        admit(request)
        completions = await jobs.generate(body, _wait(request))
        if completions is None:
            return web.Response(status=202)
        return web.json_response([asdict(completion) for completion in completions])

    job = f"/jobs/{{job:{JOB_ID}}}"
    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(sign)
    app.add_routes(
        [
            web.get("/health", health),
            web.put("/deadline", deadline),
            web.put(job, train),
            web.get(job, status),
            web.delete(job, discard),
            web.get(f"{job}/weights", weights),
            web.put(f"{job}/weights", receive),
            web.post("/generate", generate),
        ]
    )
    return app


def _wait(request: web.Request) -> float | None:
    if "wait" not in request.query:
        return None
    seconds = float(request.query["wait"])
    return min(seconds, MAX_WAIT_SECONDS) if math.isfinite(seconds) else 0


def _reply(status: JobStatus) -> web.Response:
    return web.json_response(status.model_dump())
