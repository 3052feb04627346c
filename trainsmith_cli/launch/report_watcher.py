"""Keeps a run's report and its trackers fresh, on a thread that can never stop the run."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

import structlog

from trainsmith.results.report import Report
from trainsmith.results.report.tracking import points, trackers
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.keys import quote
from trainsmith_cli.output.text import plain
from workers.addresses import has_workers, web_ui

log = structlog.get_logger()

REFRESH_SECONDS = 30
_LAST_REFRESH_SECONDS = 60


def report_path(home: Home, run: Run) -> Path:
    """Where a run's report is kept while a command follows the run."""
    return home.folder("reports") / f"{run.name}.html"


class ReportWatcher:
    """Rewrites a run's report and feeds its trackers while it is entered, and once on leaving."""

    def __init__(
        self, home: Home, run: Run, path: Path | None = None, ui: str | None = None
    ) -> None:
        self.path = path or report_path(home, run)
        self._home, self._report, self._trackers = home, Report(run), trackers(run, home)
        self._given_ui, self._ui = ui, web_ui(home, ui)
        self._leaving, self._said = threading.Event(), set[str]()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join(_LAST_REFRESH_SECONDS)

    def _watch(self) -> None:
        while not self._leaving.is_set():
            self._guarded("The report", partial(self._refresh, live=True))
            self._leaving.wait(REFRESH_SECONDS)
        self._guarded("The report", partial(self._refresh, live=False))
        for tracker in self._trackers:
            self._guarded(type(tracker).__name__, tracker.close)

    def _refresh(self, live: bool) -> None:
        # The embedded server's port is known only while it runs.
        if has_workers(self._home):
            self._ui = web_ui(self._home, self._given_ui)
        found = list(points(self._report.write(self.path, self._ui, live)))
        for tracker in self._trackers:
            self._guarded(type(tracker).__name__, partial(tracker.send, found))

    def _guarded(self, name: str, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            log.warning("refresh_failed", of=name, cause=str(error))
            if name not in self._said:
                self._said.add(name)
                words = f"{name} is behind, and will catch up when it can: {quote(error)}"
                print(plain(words), file=sys.stderr, flush=True)
