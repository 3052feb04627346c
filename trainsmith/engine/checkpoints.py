"""The built-in engine's checkpoint: one file with all that a job needs to go on exactly.

It has the trainable weights, the optimizer, torch's random state, what the job has used, and RL's
`Place`. Supervised batches are planned again from the job's seed, and the losses give their place.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
import torch

from trainsmith.engine import CHECKPOINT_FILE
from trainsmith.engine.checkpoint_folder import CheckpointFolder
from trainsmith.engine.optimizer import Optimizer
from trainsmith.engine.pace import Pace
from trainsmith.engine.rollouts import Place
from trainsmith.engine.tensor_file import TensorWriter, read_tensors
from trainsmith.engine.usage import JobUsage, Used
from trainsmith.jobs.config import JobConfig
from trainsmith.types import Frozen

log = structlog.get_logger()

_Tensors = dict[str, torch.Tensor]
# A weight and AdamW's two moments, in float32.
_BYTES_PER_TRAINED_WEIGHT = 12


class _Record(Frozen):
    mark: str
    used: Used
    place: Place | None


class Checkpoints:
    """Saves one job as it trains, and finds where an earlier try left it.

    `place` is where that try was in RL, if it came so far.
    """

    def __init__(self, folder: CheckpointFolder, job: JobConfig, usage: JobUsage) -> None:
        self._folder, self._job, self._usage = folder, job, usage
        self._writer = TensorWriter(folder.path / CHECKPOINT_FILE)
        self._pace: Pace | None = None
        self._found: _Tensors | None = None
        self.place: Place | None = None
        for draft in folder.path.glob(".*"):
            with suppress(OSError):
                draft.unlink()
        if found := folder.find(self._read):
            record, self._found = found
            self.place = record.place
            usage.restore(record.used)

    def close(self) -> None:
        """Wait for the write under way."""
        self._writer.close()

    def begin(self, model: Any, optimizer: Optimizer) -> bool:
        """Call it as a stage starts. Returns whether it restored that stage."""
        found, self._found = self._found, None
        if found:
            self._restore(found, model, optimizer)
            log.info("training_resumed", step=self._step(self.place))
        self._pace = self._pace or Pace(self._folder.seconds)
        trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        unbuffered = _BYTES_PER_TRAINED_WEIGHT * trained - self._writer.buffer_bytes
        self._pace.expect(self._folder.guess_seconds(max(0, unbuffered)))
        return bool(found)

    def step_ended(
        self, model: Any, optimizer: Optimizer, place: Callable[[], Place] | None, last: bool
    ) -> None:
        """Save the job if that is due. RL gives its `place`, and `last` ends a stage."""
        if last and (place or not self._job.rl):
            began = time.monotonic()
            self.close()
            self._usage.add_seconds(began - time.monotonic())
            return
        if self._pace is None or not self._pace.is_due(stage_ends=last):
            return
        record = _Record(mark=self._folder.mark, used=self._usage.used(), place=place and place())
        # An adapter in RL lies on what the supervised stage made, which is kept nowhere else.
        whole = bool(place and self._job.sft)
        weights = {n: w for n, w in model.named_parameters() if whole or w.requires_grad}
        text = bytearray(json.dumps(record.model_dump()).encode())
        self._writer.write(
            {"record": torch.frombuffer(text, dtype=torch.uint8)}
            | _named("weights", weights)
            | _named("optimizer", optimizer.state())
            | _named("random", _random_state(model.device))
        )
        self._usage.add_seconds(-(seconds := self._pace.saved()))
        log.info("checkpoint_saved", step=self._step(record.place), seconds=round(seconds, 3))

    def _read(self, file: Path) -> tuple[_Record, _Tensors]:
        tensors = read_tensors(file)
        record = _Record.model_validate(json.loads(tensors["record"].numpy().tobytes()))
        if record.mark != self._folder.mark:
            raise ValueError("it is of another request, or of another format")
        return record, tensors

    def _restore(self, tensors: _Tensors, model: Any, optimizer: Optimizer) -> None:
        own, saved = dict(model.named_parameters()), _under("weights", tensors)
        trained = {name for name, weight in own.items() if weight.requires_grad}
        if not trained <= saved.keys() <= own.keys() or any(
            own[name].shape != weight.shape for name, weight in saved.items()
        ):
            self._folder.clear()
            raise OSError(f"{self._job.base_model} has changed since the job's checkpoint")
        for name, weight in saved.items():
            # Not in place: the frozen weights are shared with the untrained model.
            own[name].data = weight.to(own[name].device)
        optimizer.restore(_under("optimizer", tensors))
        torch.set_rng_state(tensors["random/cpu"])
        if model.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"], model.device)

    def _step(self, place: Place | None) -> int:
        return len(self._usage.losses) + (len(place.curve) if place else 0)


def _random_state(device: torch.device) -> _Tensors:
    cuda = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state()} | cuda


def _named(part: str, tensors: _Tensors) -> _Tensors:
    return {f"{part}/{name}": tensor for name, tensor in tensors.items()}


def _under(part: str, tensors: _Tensors) -> _Tensors:
    prefix = f"{part}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
