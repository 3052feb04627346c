"""How long a step took, how busy it kept its pods, and what it paid for them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from trainsmith.billing.spend import spend
from trainsmith.runs.records import BusyTime, Reading
from trainsmith.runs.run import Run
from trainsmith.store import Slot

Moment = Literal["opened", "closed"]


@dataclass(frozen=True)
class PoolUse:
    """A step's duration, its use of the pods, and their cost.

    `busy` is the share of `compute.pods` that was training or scoring, over the whole step.
    """

    seconds: float
    busy: float
    runpod_usd: float


def take_reading(run: Run, step: int, moment: Moment) -> None:
    """Record the time and the pods' cost so far, as a step opens or closes."""
    compute = run.config.compute
    paid = spend(run).runpod if compute.is_rented else 0.0
    _reading(run, step, moment).claim(Reading(time=time.time(), pods=compute.pods, runpod_usd=paid))


@contextmanager
def record_busy_time(run: Run, step: int, pod: str) -> Iterator[None]:
    """Record the block's duration as time that `pod` worked. Work that is lost counts as idle."""
    began = time.time()
    yield
    slot = Slot(run.store, f"{_folder(run, step)}/spells/{uuid.uuid4().hex}.json", BusyTime)
    slot.write(BusyTime(pod=pod, began=began, ended=time.time()))


def pool_use(run: Run, step: int) -> PoolUse | None:
    """How a step used its pods, or None until it has closed."""
    opened, closed = _reading(run, step, "opened").find(), _reading(run, step, "closed").find()
    if not (opened and closed):
        return None
    before = _reading(run, step - 1, "closed").find() if step else None
    # Where steps overlap, a step's time runs from the last one's close, whoever's work filled it.
    began, busy = max(opened.time, before.time if before else 0), 0.0
    for owner in (step, step + 1) if run.config.agent.overlap else (step,):
        for key in run.store.keys(f"{_folder(run, owner)}/spells"):
            each = Slot(run.store, key, BusyTime).read()
            busy += max(0, min(each.ended, closed.time) - max(each.began, began))
    seconds, pods = max(closed.time - began, 1e-3), max(opened.pods, closed.pods)
    paid = closed.runpod_usd - (before or opened).runpod_usd
    return PoolUse(seconds, busy / (seconds * pods), paid)


def _reading(run: Run, step: int, moment: Moment) -> Slot[Reading]:
    return Slot(run.store, f"{_folder(run, step)}/{moment}.json", Reading)


def _folder(run: Run, step: int) -> str:
    return f"{run.folder}/pool-use/{step:03}"
