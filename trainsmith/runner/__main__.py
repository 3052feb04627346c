"""A runner process, on a listening socket that its owner opened."""

import argparse
import os
import socket
import sys
from pathlib import Path

from aiohttp import web

from trainsmith.config import ComputeConfig
from trainsmith.engine.factory import make_engine
from trainsmith.errors import TrainsmithError
from trainsmith.runner.admission import Admission, admit
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app
from trainsmith.runner.supervisor import TOKEN_VARIABLE
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.processes import starting_up


def main() -> None:
    """Set up the sandbox and the engine, and serve the runner's routes until stopped."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--socket", type=int, required=True)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--drafts", type=Path, required=True)
    parser.add_argument("--compute", type=ComputeConfig.model_validate_json, required=True)
    parser.add_argument("--rented", type=Admission.model_validate_json)
    arguments = parser.parse_args()
    configure_logs()
    token, home = os.environ.pop(TOKEN_VARIABLE), Home(arguments.home)
    rented: Admission | None = arguments.rented
    with Sandbox(home) as sandbox:
        # The zygote's imports take seconds, and neither a baseline nor `[sft]` waits for them.
        sandbox.start_soon()
        with starting_up():
            engine = make_engine(sandbox, arguments.compute)
        if rented:
            admit(rented, arguments.compute)
            sandbox.start()
        jobs = Jobs(
            engine, home.folder("jobs"), arguments.drafts, rented.models if rented else None
        )
        listener = socket.socket(fileno=arguments.socket)
        try:
            app = make_app(jobs, token, home.path / "deadline" if rented else None)
            web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)
        finally:
            jobs.stop()


if __name__ == "__main__":
    try:
        main()
    except TrainsmithError as error:
        sys.exit(str(error))
