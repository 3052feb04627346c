"""How long a step took, how busy it kept its pods, and what it paid for them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from trainsmith.budget import spend
from trainsmith.records import Reading, Spell
from trainsmith.runs import Run
from trainsmith.store import Slot

Moment = Literal["opened", "closed"]


@dataclass(frozen=True)
class PoolUse:
    """`busy` is the share of `compute.pods` that was training or scoring, over the whole step."""

    seconds: float
    busy: float
    runpod_usd: float


def take_reading(run: Run, step: int, moment: Moment) -> None:
    compute = run.config.compute
    paid = spend(run).runpod if compute.provider == "runpod" else 0.0
    _reading(run, step, moment).claim(Reading(time=time.time(), pods=compute.pods, runpod_usd=paid))


@contextmanager
def spell(run: Run, step: int, pod: str) -> Iterator[None]:
    """Work that is lost counts as idle time."""
    began = time.time()
    yield
    slot = Slot(run.store, f"{_folder(run, step)}/spells/{uuid.uuid4().hex}.json", Spell)
    slot.write(Spell(pod=pod, began=began, ended=time.time()))


def pool_use(run: Run, step: int) -> PoolUse | None:
    opened, closed = _reading(run, step, "opened").find(), _reading(run, step, "closed").find()
    if not (opened and closed):
        return None
    keys = run.store.keys(f"{_folder(run, step)}/spells")
    spells = (Slot(run.store, key, Spell).read() for key in keys)
    busy = sum(each.ended - each.began for each in spells if each.began < closed.time)
    seconds, pods = max(closed.time - opened.time, 1e-3), max(opened.pods, closed.pods)
    before = _reading(run, step - 1, "closed").find() if step else None
    paid = closed.runpod_usd - (before or opened).runpod_usd
    return PoolUse(seconds, busy / (seconds * pods), paid)


def _reading(run: Run, step: int, moment: Moment) -> Slot[Reading]:
    return Slot(run.store, f"{_folder(run, step)}/{moment}.json", Reading)


def _folder(run: Run, step: int) -> str:
    return f"{run.folder}/pool-use/{step:03}"
