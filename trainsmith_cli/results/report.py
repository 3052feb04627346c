"""`trainsmith report`: write a run's HTML report."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from trainsmith.errors import UsageError
from trainsmith.results.report import Report
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith_cli.launch.report_watcher import ReportWatcher
from trainsmith_cli.options import RunName
from trainsmith_cli.output.text import plain
from workers.addresses import web_ui


def report_command(
    name: RunName,
    out: Annotated[str | None, Option(metavar="FILE", help="Default: NAME.html.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep it fresh while the run goes on.")] = False,
    ui: Annotated[
        str | None, Option(metavar="URL", help="Temporal's web UI, for the links.")
    ] = None,
) -> int:
    """Write a run's charts and episodes as one HTML file."""
    home = Home.from_environment()
    run = Run(home.store, name)
    path = Path(out or f"{run.name}.html").expanduser().resolve()
    if path.exists() and not path.is_file():
        raise UsageError(f"--out: {path} is not a file")
    Report(run).write(path, web_ui(home, ui), live=watch)
    print(plain(f"Wrote {path}"), flush=True)
    if watch:
        configure_logs(home.log("commands"))
        with ReportWatcher(home, run, path, ui):
            while run.state in {"running", "paused"}:
                time.sleep(5)
    return 0
