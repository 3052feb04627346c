"""The faults that the harness can inject, and the set of them that each seed draws."""

import math
import random
from dataclasses import dataclass
from typing import Literal

# `command` works the queues trainsmith, probe, train and pool; `models` agent, eval and update.
Target = Literal[
    "command",
    "models",
    "runners",
    "fork server",
    "server",
    "sandbox parents",
    "job",
    "everything",
    "store",
]
Action = Literal["kill", "freeze", "interrupt", "wipe", "full", "failing"]


@dataclass(frozen=True)
class Point:
    """The moment `side` a file that matches `pattern` gets its name, at least the `nth` time."""

    words: str
    target: Target
    side: Literal["before", "after"]
    pattern: str
    nth: int = 1


@dataclass(frozen=True)
class Fault:
    """A freeze, or a fault of the store, lasts `seconds`. `wipe` loses Temporal's database too."""

    action: Action
    target: Target
    point: Point | None = None
    seconds: float = 0

    def __str__(self) -> str:
        for_good = " for good" if self.seconds == math.inf else ""
        return f"{self.action} {self.target}{for_good}" + (
            f": {self.point.words}" if self.point else ""
        )


SAMPLED = Point("sampled, not stored (agent)", "models", "before", r"-sampled\.json$")
TRAINED = Point("trained, not reported (train)", "command", "before", r"^store/.*/training\.json$")
HALF_SAVED = Point("checkpoint half saved (update)", "models", "before", r"/optimizer\.")
UNCOMMITTED = Point("before the commit (update)", "models", "before", r"/update\.json$")
COMMITTED = Point("after the commit (update)", "models", "after", r"/update\.json$")
# Late enough in a job for the loss of all its steps to show.
MID_JOB = Point("job's checkpoint half saved", "runners", "before", r"\.checkpoint/latest$", nth=3)
_OTHER_POINTS = (
    Point("stored, not applied (agent)", "models", "after", r"-sampled\.json$"),
    Point("probed, not stored (probe)", "command", "before", r"-verdict\.json$"),
    Point("pod made, not reported (pool)", "command", "after", r"^store/pods/"),
    Point("trained, outputs not kept", "runners", "before", r"^jobs/\w+$"),
    Point("outputs kept, not reported", "runners", "after", r"^jobs/\w+$"),
    Point("stored, not scored (train)", "command", "after", r"^store/.*/training\.json$"),
    Point("scored, not stored (eval)", "models", "before", r"/score\.json$"),
    Point("score stored (eval)", "models", "after", r"/score\.json$"),
    Point("result stored (trainsmith)", "command", "after", r"/result\.json$"),
)
_PROCESSES: tuple[Target, ...] = ("command", "models", "runners", "server", "everything")
_HUNG: tuple[Target, ...] = ("models", "runners", "server", "sandbox parents")


def at(point: Point, action: Action = "kill", seconds: float = 0) -> Fault:
    return Fault(action, point.target, point, seconds)


def draw_faults(seed: int, size: int) -> list[Fault]:
    """A seed's faults: the six points that matter most, both of the store, a hang, and more."""
    rng = random.Random(seed)

    def duration() -> float:
        # Mostly past the 15 s after which Temporal takes a worker for dead.
        return round(rng.triangular(3, 24, 20), 1)

    def either(point: Point) -> Fault:
        return at(point) if rng.random() < 0.7 else at(point, "freeze", duration())

    always = [*map(either, (SAMPLED, TRAINED, HALF_SAVED, UNCOMMITTED, COMMITTED))]
    always += [
        at(MID_JOB),
        Fault("full", "store", seconds=duration()),
        Fault("failing", "store", seconds=duration()),
    ]
    always.append(Fault("freeze", _HUNG[seed % len(_HUNG)], seconds=math.inf))
    others = [*map(either, _OTHER_POINTS), *(Fault("kill", target) for target in _PROCESSES)]
    others += [Fault("freeze", target, seconds=duration()) for target in _PROCESSES]
    others += [Fault("kill", "sandbox parents"), Fault("kill", "job"), Fault("kill", "fork server")]
    others += [Fault("interrupt", "command"), Fault("wipe", "everything")]
    chosen = always + rng.sample(others, min(len(others), max(0, size - len(always))))
    return rng.sample(chosen, len(chosen))
