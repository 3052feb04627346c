"""A run, and the runs that it started from, as one HTML file."""

import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from trainsmith.errors import UsageError
from trainsmith.results.report.page import page
from trainsmith.results.report.steps import StepPart, StepReader
from trainsmith.results.report.summary import summarize
from trainsmith.results.study.findings import Json
from trainsmith.reward import TERMS
from trainsmith.runs.run import Run, record_slot


class Report:
    """Writes a run's HTML report. Keep it between writes, so that a closed step is read once."""

    def __init__(self, run: Run) -> None:
        self._store, self._name, self._reader = run.store, run.name, StepReader()
        self._written: object = None

    def write(self, path: Path, ui: str, live: bool = False) -> list[StepPart]:
        """Write the page if it has changed, and return the run's own steps.

        `ui` is a namespace's page in Temporal's web UI. A `live` page reloads itself.
        """
        if not re.fullmatch(r"https?://[^\s@]+", ui):
            raise UsageError("Temporal's web UI needs a URL such as http://host:8233")
        runs: list[Json] = []
        placed: list[tuple[int, int, StepPart]] = []
        parts, offset = [], 0
        for name, run, steps in self._chain():
            parts = self._reader.read(run, steps) if run else []
            placed += [(len(runs), offset + part.step, part) for part in parts]
            runs.append({"name": name, "offset": offset, **(summarize(run, parts) if run else {})})
            offset += steps or 0
        data = {
            "ui": ui,
            "live": live,
            "terms": TERMS,
            "runs": runs,
            "steps": [{"run": run, "x": x, **part.public} for run, x, part in placed],
        }
        if (data, path) != self._written or not path.exists():
            details = [part.details for _, _, part in placed]
            _replace(path, page(self._name, data | {"built": time.time()}, details))
            self._written = data, path
        return parts

    def _chain(self) -> Iterator[tuple[str, Run | None, int | None]]:
        """The run's ancestors and itself, oldest first, with the steps that the next run inherited.

        An ancestor that has been deleted is None.
        """
        own = Run(self._store, self._name)
        for origin in own.lineage:
            record = record_slot(self._store, origin.run).find()
            kept = record is not None and record.uid == origin.uid
            yield origin.run, Run(self._store, origin.run) if kept else None, origin.steps
        yield own.name, own, None


def write_report(run: Run, path: str | Path, ui: str = "http://127.0.0.1:8233") -> Path:
    """Write a run's charts and episodes as one HTML file, and return its path.

    `ui` is the address of Temporal's web UI, for the links to its default namespace.
    """
    target = Path(path).expanduser()
    Report(run).write(target, f"{ui.rstrip('/')}/namespaces/default")
    return target


def _replace(path: Path, text: str) -> None:
    """Write a file in one move, since a browser may be reloading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        (draft := Path(folder, "report")).write_text(text, encoding="utf-8")
        draft.replace(path)
