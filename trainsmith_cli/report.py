"""`trainsmith report`."""

import time
from argparse import Namespace
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.results.report import Report
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith_cli.text import plain
from trainsmith_cli.watching import Watcher
from workers.addresses import web_ui


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    run = Run(home.store, arguments.name)
    path = Path(arguments.out or f"{run.name}.html").expanduser().resolve()
    if path.exists() and not path.is_file():
        raise UsageError(f"--out: {path} is not a file")
    Report(run).write(path, web_ui(home, arguments.ui), live=arguments.watch)
    print(plain(f"Wrote {path}"), flush=True)
    if arguments.watch:
        configure_logs(home.log("commands"))
        with Watcher(home, run, path, arguments.ui):
            while run.state in {"running", "paused"}:
                time.sleep(5)
    return 0
