"""`trainsmith runner`: a self-hosted runner, which trains jobs for a pool elsewhere."""

import os
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import structlog
from aiohttp import web
from typer import Option

from trainsmith.config import ComputeConfig
from trainsmith.engine.factory import make_engine
from trainsmith.runner import shared_token
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.self_hosted import SelfHostedRunner
from trainsmith.runner.supervisor import TOKEN_VARIABLE
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.processes import repeatable_environment, starting_up
from workers.addresses import listen


def runner_command(
    address: Annotated[
        str, Option("--listen", metavar="HOST:PORT", help="Where the pool reaches it.")
    ] = "127.0.0.1:8777",
) -> int:
    """Train and score jobs on this machine, for a pool elsewhere."""
    token, home = shared_token(), Home.from_environment()
    listener = listen("--listen", address)
    os.environ.update(repeatable_environment())
    del os.environ[TOKEN_VARIABLE]
    configure_logs()
    with Sandbox(home) as sandbox, TemporaryDirectory(dir=home.folder("drafts")) as drafts:
        engine_for = lru_cache(maxsize=1)(partial(make_engine, sandbox))
        with starting_up():
            jobs = Jobs(engine_for(ComputeConfig()), home.folder("jobs"), Path(drafts))
        sandbox.start()
        host, port = listener.getsockname()[:2]
        structlog.get_logger().info("runner_started", host=host, port=port)
        try:
            app = SelfHostedRunner(jobs, token, engine_for).app()
            web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)
        finally:
            jobs.stop()
    return 0
