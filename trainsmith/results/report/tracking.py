"""Copies a run's figures to Weights & Biases and TensorBoard.

Each asks its own destination what it has, and adds the rest from the store. So a curve has no gap
and no repeat, however often the run was stopped and whenever tracking was switched on.
"""

import io
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from typing_extensions import override

from trainsmith.config import TrackingConfig
from trainsmith.errors import UsageError
from trainsmith.results.report.steps import StepPart
from trainsmith.results.study.findings import Json
from trainsmith.runs.run import Run
from trainsmith.store.folder import FolderStore
from trainsmith.store.home import Home


@dataclass(frozen=True)
class Point:
    """The figures of one step, or of one held-out check."""

    step: int
    held_out: bool
    values: dict[str, float]

    @property
    def order(self) -> int:
        """Its place in the curve. A held-out check precedes its step's update, so it is first."""
        return 2 * self.step + (not self.held_out)


class Tracker(Protocol):
    """A service or folder that a run's figures are copied to."""

    def send(self, points: Sequence[Point]) -> None:
        """Add those of the points that the destination does not have yet."""

    def close(self) -> None:
        """Finish sending, and release any connection."""


def check_tracking(config: TrackingConfig) -> None:
    """Refuse a tracker whose package is not installed."""
    for name, value in config:
        if value and find_spec(name) is None:
            raise UsageError(f"tracking.{name} needs its package: pip install {name}")


def trackers(run: Run, home: Home) -> list[Tracker]:
    """The trackers that the run's settings switch on."""
    check_tracking(config := run.config.tracking)
    found: list[Tracker] = []
    if config.tensorboard:
        folder = home.path / os.path.expanduser(config.tensorboard)  # noqa: PTH111
        found.append(TensorBoard(folder / run.name))
    return [*found, WeightsAndBiases(run, home)] if config.wandb else found


def points(parts: Sequence[StepPart]) -> Iterator[Point]:
    """The points of the finished steps and held-out checks, in order."""
    for part in parts:
        public = part.public
        if public["held_out"]:
            yield Point(part.step, True, _numbers({"held_out": _flat(public["held_out"])}))
        if public["train"]:
            health = {name: public[name] for name in ("update", "pool")}
            values = {"train": _flat(public["train"]), "cost/tinker_usd": public["tinker_usd"]}
            yield Point(part.step, False, _numbers(values | health))


class TensorBoard(Tracker):
    """Writes TensorBoard event files: a small one for each point, whole and once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @override
    def send(self, points: Sequence[Point]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        for point in points:
            if not (self._folder / (name := f"events.out.tfevents.{point.order:06}")).exists():
                scalars = [{"tag": tag, "simple_value": v} for tag, v in point.values.items()]
                writer, now = RecordWriter(file := io.BytesIO()), time.time()
                for fields in ({"file_version": "brain.Event:2"}, {"summary": {"value": scalars}}):
                    writer.write(
                        Event(wall_time=now, step=point.step, **fields).SerializeToString()
                    )
                FolderStore(self._folder).put_if_absent(name, file.getvalue())

    @override
    def close(self) -> None:
        """No file is open."""


class WeightsAndBiases(Tracker):
    """Logs to the Weights & Biases run that has this run's uid as its id."""

    def __init__(self, run: Run, home: Home) -> None:
        self._run, self._home = run, home
        self._session: Any = None
        self._next = 0

    @override
    def send(self, points: Sequence[Point]) -> None:
        if points and self._session is None:
            self._session = self._open()
            self._next = self._session.step
        for point in points:
            if point.order >= self._next:
                self._session.log({"step": point.step, **point.values}, point.order, commit=True)
                self._next = point.order + 1

    @override
    def close(self) -> None:
        if self._session:
            self._session.finish()

    def _open(self) -> Any:
        import wandb

        entity, _, project = self._run.config.tracking.wandb.rpartition("/")
        # It runs inside our command, so it may not prompt, take the terminal, or upload code.
        settings = wandb.Settings(
            console="off",
            silent=True,
            force=True,
            login_timeout=1,
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        session = wandb.init(
            entity=entity or None,
            project=project,
            id=self._run.uid,
            name=self._run.name,
            resume="allow",
            # The hidden items follow from the seed.
            config=self._run.config.model_dump(mode="json", exclude={"seed"}),
            dir=self._home.folder("logs"),
            settings=settings,
        )
        session.define_metric("*", step_metric="step")
        return session


def _flat(figures: Json) -> Json:
    return {
        **{name: estimate[0] for name, estimate in figures["means"].items()},
        "unchanged": figures["unchanged"],
        "failed": sum(figures["failures"].values()),
        "post_on": {name: family["post"][0] for name, family in figures["families"].items()},
        "chose": figures["models"],
    }


def _numbers(values: Json, prefix: str = "") -> dict[str, float]:
    found: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            found |= _numbers(value, f"{prefix}{name}/")
        elif value is not None:
            found[prefix + name] = float(value)
    return found
