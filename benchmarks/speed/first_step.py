"""The default run's first step, its memory, and how long its probes take.

Memory is the peak over all processes and the Temporal server, sampled once a second. On 2 cores of
an AMD EPYC the first step ends after 49 s. The summed RSS, which counts shared pages again in each
process, is 3.69 GB, and can pass 4 GB with torch's CUDA build. A probe on a warm worker takes a
median of 0.23 s in the first step, and 0.43 s in the second, when both cores are full.
"""

import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from tests.support.command import logged, started
from trainsmith.jobs.probe import check_job
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.run import open_run
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home


def main() -> None:
    """Do the default run, and print its figures."""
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
        valid = [e for e in run.step(0) if e.round(0).training.find()]
        jobs = {each.round(0).job_id(run.uid) for each in valid}
        trained = sum(each["job"] in jobs for each in logged(home, "training_started"))
        distinct = {(each.assignment.group, str(each.round(0).job.files)) for each in valid}
        alone = _probes_alone(Home(home), valid)
    print("| | Measured |\n|---|---|")
    for name, value in (
        ("Seconds to the first episode's first turn", first_turn),
        ("Seconds to the end of the first step", step),
        ("Seconds for the whole run", whole),
        ("Peak memory of the whole run (PSS), GB", memory / 1e9),
        ("The same as RSS, GB", resident / 1e9),
        (f"Seconds for a probe on a warm worker, median of {len(alone)}", median(alone)),
        ("The slowest of those", max(alone)),
        (f"The same beside the run's other work, median of {len(probes)}", median(probes)),
        ("The slowest of those", max(probes)),
    ):
        print(f"| {name} | {value:.3g} |")
    print(
        f"Its {len(valid)} valid jobs were {len(distinct)} distinct ones; {trained} were trained."
    )


def _probes_alone(home: Home, episodes: list[StoredEpisode]) -> list[float]:
    seconds = []
    with Sandbox(home) as sandbox:
        sandbox.start()
        for episode in [episodes[0], *episodes]:
            files, given, began = episode.round(0).job.files, episode.assignment, time.monotonic()
            verdict = check_job(
                files, given.config, given.task, sandbox=sandbox, seed=given.training_seed
            )
            if not verdict.valid:
                raise SystemExit(f"a job that was accepted is now refused: {verdict}")
            seconds.append(time.monotonic() - began)
    # The first warms it.
    return seconds[1:]


def _time(event: dict[str, Any]) -> float:
    return datetime.fromisoformat(event["timestamp"]).timestamp()


if __name__ == "__main__":
    main()
