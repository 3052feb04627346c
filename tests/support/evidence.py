"""Measurements on a stored run, which the benchmarks print and the tests assert on."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tests.support.command import logged
from trainsmith.loop.update import build_batch
from trainsmith.policy.factory import open_policy
from trainsmith.runs.run import Run

Work = tuple[str, str]


@dataclass(frozen=True)
class Shift:
    """The mean change in an episode's log-probability that one update made."""

    above_average: float
    below_average: float


def logprob_shift(run: Run, step: int) -> Shift:
    policy, batch = open_policy(run), build_batch(run, step)
    before, after = (policy.logprobs(run.checkpoint(at), batch) for at in (step, step + 1))
    changes = [
        (episode.advantage, sum(new) - sum(old))
        for episode, old, new in zip(batch, before, after, strict=True)
    ]
    return Shift(
        fmean(change for advantage, change in changes if advantage > 0),
        fmean(change for advantage, change in changes if advantage < 0),
    )


def finished_work(run: Run) -> set[Work]:
    """Every turn that is sampled, and every job that is trained, according to the store."""
    work: set[Work] = set()
    for step in range(run.config.steps):
        for episode in run.step(step):
            for turn in range(run.config.agent.max_turns):
                if episode.turn(turn).sampled.find():
                    work.add(("turn", f"{episode.assignment.id}/{turn}"))
            for played in episode.rounds():
                if played.training_began.find() and played.training.find():
                    work.add(("job", played.job_id(run.uid)))
    return work


def work_begun(home: Path) -> Counter[Work]:
    """How often each turn and job was begun, according to the logs."""
    turns = [("turn", f"{e['episode']}/{e['turn']}") for e in logged(home, "turn_sampling")]
    return Counter(turns + [("job", event["job"]) for event in logged(home, "training_started")])
