"""The table of a store's runs."""

import time
from contextlib import suppress
from typing import Any

from trainsmith.billing.spend import spend
from trainsmith.errors import StoreError
from trainsmith.results.study.findings import comparison, lesson
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean
from trainsmith_cli.text import age, number, size, usd

HEADER = ("name", "kind", "state", "steps", "result", "spent", "size", "age", "note")


def extent(run: Run) -> dict[str, Any]:
    """A run of format 1 does not know when it was created."""
    seconds = run.created and round(time.time() - run.created)
    return {"size_bytes": run.store.size(run.folder), "age_seconds": seconds}


def row(run: Run, state: str) -> list[str]:
    found, weakened = extent(run), ", ".join(run.weakened)
    return [
        *(run.name, run.config.study.kind, state, f"{run.steps_done}/{run.config.steps}"),
        *(_result(run) or "-", usd(spend(run).total)),
        *(size(found["size_bytes"]), age(found["age_seconds"])),
        f"WEAKENED SANDBOX: no {weakened}" if weakened else "",
    ]


def _result(run: Run) -> str | None:
    with suppress(StoreError):
        match run.config.study.kind:
            case "train" if done := run.steps_done:
                return f"reward {number(mean(each.reward for each in run.results(done - 1)))}"
            case "teach" if best := lesson(run)["best"]:
                return f"score {number(best['fresh'])}"
            case "eval" if run.steps_done:
                entrants = comparison(run)["entrants"].items()
                rewards = [(own["reward"]["mean"], name) for name, own in entrants]
                if top := max((each for each in rewards if each[0] is not None), default=None):
                    return f"best {top[1]}, reward {number(top[0])}"
    return None
