"""What runs in the Runpod stand-in's pods."""

import json
import os
import shlex
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import web

from trainsmith.models.sequences import Completion
from trainsmith.runner import supervisor
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app
from trainsmith.types import Training
from trainsmith.utils.processes import start_child

# An environment with the versions of prime-rl's image, and without trainsmith, may stand in here.
POD_PYTHON = Path(os.environ.get("TRAINSMITH_POD_PYTHON") or sys.executable)


class RealPod:
    """The create call's own command and environment, as a process. Only its port is ours."""

    def __init__(self, folder, args, variables):
        self._folder, self._args, self._variables = folder, args, variables
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    async def start(self):
        variables = self._variables | {
            supervisor.LISTEN_VARIABLE: f"127.0.0.1:{self.port}",
            # With no sudo on it.
            "PATH": str(POD_PYTHON.parent),
            "HOME": str(self._folder),
            "TMPDIR": str(self._folder),
        }
        program, *arguments = shlex.split(self._args)
        command = [str(POD_PYTHON.with_name(program)), *arguments]
        self._process = start_child(command, self._folder / "log", env=variables, cwd=self._folder)

    async def stop(self):
        if self._process and self._process.poll() is None:
            first = psutil.Process(self._process.pid)
            for process in [first, *first.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()

    def runner(self):
        return psutil.Process(self._process.pid).children()[0]

    def log(self):
        return (self._folder / "log").read_text() if self._process else ""


class IdleEngine:
    """Takes its time over a job and trains nothing. `site` says how long, and whether it breaks."""

    def __init__(self, site, pod):
        self._site, self._pod = site, pod

    def train(self, request, weights, report, interrupt, start, checkpoint):
        self._site.jobs_begun[weights.parent.name] += 1
        self._site.training.add(self._pod)
        try:
            end = time.monotonic() + self._site.job_seconds()
            while time.monotonic() < end or not self._site.jobs_may_end:
                interrupt()
                time.sleep(0.05)
        finally:
            self._site.training.discard(self._pod)
        if self._site.breaks(weights.parent.name):
            raise OSError("the GPU fell off the bus")
        weights.write_bytes(b"weights")
        return Training(curve=[0.5], updates=1)

    def generate(self, request, weights, interrupt):
        return [Completion([0], [0.0], cut_off=True) for _ in request.prompts]

    def forget(self):
        pass


class LightPod:
    """The real routes and the real watchdog in this process, so that 16 cost little."""

    def __init__(self, folder, engine, variables):
        (folder / "jobs").mkdir()
        rented = json.loads(variables[supervisor.ORDERS_VARIABLE])["arguments"][-1]
        models = json.loads(rented.partition("=")[2])["models"]
        self._jobs = Jobs(engine, folder / "jobs", folder, models)
        app = make_app(self._jobs, variables[supervisor.TOKEN_VARIABLE], folder / "deadline")
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        self._watchdog = supervisor.Watchdog(variables, folder / "deadline")
        self.port = None

    async def start(self):
        await self._server.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(self._server, listener).start()
        self.port = listener.getsockname()[1]
        threading.Thread(target=self._watchdog.run, daemon=True).start()

    async def stop(self):
        self._watchdog.stopped.set()
        self._jobs.stop()
        if self.port:
            self.port = None
            await self._server.cleanup()

    def log(self):
        return "pulling the image\nCUDA driver is too old"
