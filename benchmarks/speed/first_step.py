"""The default run's first step, its memory, and how long its probes take."""

import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.command import logged, started
from trainsmith.runs import open_run
from trainsmith.twins import job_id


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, began = Path(folder), time.time()
        with started(home, "run", "--seed=0") as command:
            memory, resident = command.peak_memory()
            command.finish()
        whole = time.time() - began
        run, ended = open_run("nano", home), logged(home, "activity_finished")
        first_turn = min(map(_time, logged(home, "turn_sampling"))) - began
        step = min(_time(each) for each in ended if each["activity"] == "update_agent") - began
        # The first ones wait for the sandbox to start.
        probes = [e["seconds"] for e in ended if e["activity"] == "probe_job" and e["step"]]
        valid = [e for e in run.step(0) if e.training.find()]
        jobs = {job_id(run, each, each.accepted_job()[0]) for each in valid}
        trained = sum(each["job"] in jobs for each in logged(home, "training_started"))
    print("| | Measured | Target | Ratio |\n|---|---|---|---|")
    for name, value, target in (
        ("Seconds to the first episode's first turn", first_turn, 20),
        ("Seconds to the end of the first step", step, 150),
        ("Seconds for the whole run", whole, 480),
        ("Peak memory of the whole run (PSS), GB", memory / 1e9, 3),
        ("The same as RSS, GB", resident / 1e9, 4),
        (f"Seconds for a probe, median of {len(probes)}", median(probes), 0.5),
        ("Seconds for the slowest probe", max(probes), 0.5),
    ):
        print(f"| {name} | {value:.3g} | {target} | {value / target:.2f} |")
    print(
        f"Its {len(valid)} valid jobs were {len(jobs)} distinct ones, and {trained} were trained."
    )


def _time(event: dict[str, Any]) -> float:
    return datetime.fromisoformat(event["timestamp"]).timestamp()


if __name__ == "__main__":
    main()
