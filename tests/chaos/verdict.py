"""What a disturbed run must have in common with the undisturbed run of its seed."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import safetensors.numpy

from tests.chaos.harness import Harness
from tests.support.command import logged, trainsmith
from tests.support.loopback import files_with_keys
from trainsmith.models.loading import ADAPTER
from trainsmith.runs.run import Run, open_run

TOLERANCE = 1e-5
# The event that is logged as each kind of work begins, and how the path of its result ends.
_RESULTS = {
    "turn_sampling": "{episode}/turn-{turn:03}-sampled.json",
    "training_started": "jobs/{job}",
    "eval_started": "{episode}/score.json",
    "update_started": "{step:03}/update.json",
}


@dataclass(frozen=True)
class Repeat:
    """The finished `steps` that one try at a job lost, and which the next trained again."""

    job: str
    steps: int


@dataclass
class _Try:
    began: datetime
    first: int = 0
    steps: dict[int, datetime] = field(default_factory=dict)


def repeated_steps(home: Path) -> list[Repeat]:
    """One for each time that a job was begun again, by the runners' logs.

    A frozen runner may wake and train on beside the next. No checkpoint could have saved that.
    """
    tries: dict[str, list[_Try]] = defaultdict(list)
    for log in home.glob("logs/*.log"):
        lines = (line for line in log.read_text().splitlines() if '"event": "training_' in line)
        for event in map(json.loads, lines):
            own, when = tries[event["job"]], datetime.fromisoformat(event["timestamp"])
            if event["event"] in {"training_started", "training_restarted"}:
                own.append(_Try(when))
            elif event["event"] == "training_resumed":
                own[-1].first = event["step"]
            elif event["event"] == "training_step":
                own[-1].steps[event["step"]] = when
    return [
        Repeat(job, sum(step > new.first and when < new.began for step, when in old.steps.items()))
        for job, own in tries.items()
        for old, new in pairwise(sorted((t for t in own if t.steps), key=lambda t: t.began))
    ]


def lost_steps(home: Path) -> Iterator[str]:
    """A job saves every step here, unless the disk is full."""
    unsaved = Counter(event["job"] for event in logged(home, "checkpoint_failed"))
    for repeat in repeated_steps(home):
        if repeat.steps > 1 + unsaved[repeat.job]:
            yield f"job {repeat.job} trained {repeat.steps} steps again"


def adapter_gap(run: Run, other: Run) -> float:
    """The largest difference in any weight of their last adapters."""
    ours, theirs = (
        safetensors.numpy.load_file(Path(each.adapter or "", ADAPTER)) for each in (run, other)
    )
    return max(float(abs(ours[name] - theirs[name]).max()) for name in ours | theirs)


def violations(harness: Harness, undisturbed: Run) -> Iterator[str]:
    run = open_run(undisturbed.name, harness.home)
    if (run.state, run.steps_done) != ("finished", undisturbed.steps_done):
        yield f"it is {run.state} after {run.steps_done} steps"
    ours, theirs = ({e.id: e for e in each.episodes()} for each in (run, undisturbed))
    for episode in sorted(ours | theirs):
        if ours.get(episode) != theirs.get(episode):
            yield f"{episode} is {ours.get(episode)!r}, not {theirs.get(episode)!r}"
    if not (gap := adapter_gap(run, undisturbed)) <= TOLERANCE:
        yield f"the adapters differ by {gap:g}"
    for step in range(run.steps_done):
        if run.update(step).read().parent != run.checkpoint(step):
            yield f"update {step} did not start from the one before"
    yield from _repeats(harness)
    yield from lost_steps(harness.home)
    yield from (f"{process} outlived its owner" for process in harness.orphans)
    yield from (f"the outputs of {job.name} were left" for job in harness.home.glob("jobs/*"))
    report = ("report", f"--out={harness.home / 'report.html'}")
    for command in (("status",), ("episodes",), ("show", "s000-g00-e00"), report):
        shown = trainsmith(harness.home, command[0], run.name, *command[1:])
        (harness.home / f"output-{command[0]}.txt").write_text(shown.stdout + shown.stderr)
    yield from (f"{path} holds a key" for path in files_with_keys(harness.home))


def _repeats(harness: Harness) -> Iterator[str]:
    journal = harness.journal()
    for path, times in Counter(entry.path for entry in journal).items():
        if times > 1 and path.endswith(("/update.json", "/result.json")):
            yield f"{path} was committed {times} times"
    stored = {"/".join(entry.path.split("/")[-2:]): entry.time for entry in reversed(journal)}
    for kind, template in _RESULTS.items():
        begun = [(template.format(**event), event) for event in logged(harness.home, kind)]
        if not (kept := [(path, event) for path, event in begun if path in stored]):
            yield f"the journal has the result of no {kind} in the logs"
        for path, event in kept:
            if datetime.fromisoformat(event["timestamp"]).timestamp() > stored[path]:
                yield f"{path} was begun again after it was stored"
