"""Trains a job with prime-rl's `rl` command, in a folder and processes that go when it ends."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from trainsmith.config import ComputeConfig
from trainsmith.engine import Report, TrainRequest
from trainsmith.engine.base import TorchEngine
from trainsmith.engine.prime_rl import subreaper
from trainsmith.engine.prime_rl.monitor import Monitor, Outputs
from trainsmith.engine.prime_rl.relay import Relay
from trainsmith.engine.prime_rl.render import INFERENCE_SHARE, OUTPUT_FOLDER, SHIM_MODULE, render
from trainsmith.engine.prime_rl.weights import load_trained
from trainsmith.engine.usage import JobUsage
from trainsmith.errors import Interrupt, UsageError
from trainsmith.jobs.config import JobConfig, no_sft
from trainsmith.sandbox.host import Sandbox
from trainsmith.utils.keys import without_keys
from trainsmith.utils.processes import Child, start_child

# A variable and not a setting, since settings can come from anyone who reaches Temporal.
COMMAND_VARIABLE = "TRAINSMITH_RL"
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_END_SECONDS = 60


def find_command() -> Path:
    """The path of prime-rl's `rl` command. Raises UsageError if there is none."""
    found = shutil.which(Path(os.environ.get(COMMAND_VARIABLE) or "rl").expanduser())
    if found is None:
        raise UsageError(
            f"prime-rl's `rl` command was not found. Set {COMMAND_VARIABLE} to its path, "
            "or train without prime-rl: --set compute.engine=builtin"
        )
    return Path(found).absolute()


class PrimeRlEngine(TorchEngine):
    """Trains a job's RL stage with prime-rl. It refuses a job with an `[sft]` stage."""

    def __init__(self, sandbox: Sandbox, compute: ComputeConfig) -> None:
        self._command = find_command()
        super().__init__(sandbox, compute)

    def _train(
        self,
        config: JobConfig,
        request: TrainRequest,
        usage: JobUsage,
        start: Path | None,
        scratch: Path,
        report: Report,
        interrupt: Interrupt,
    ) -> Any:
        if config.sft or (job := config.rl) is None:
            raise no_sft()
        if start:
            raise UsageError("prime-rl cannot go on from an earlier round's model")
        self._await_free_gpus()
        with (
            self._environment(request, usage, interrupt) as environment,
            TemporaryDirectory(dir=scratch) as work,
            # Apart, because a socket's path must be short.
            TemporaryDirectory(prefix="rl-") as temporary,
            closing(Relay(Path(temporary, "shim"), environment, job, usage)) as relay,
        ):
            folder = Path(work)
            (folder / "rl.toml").write_text(render(job, self._compute.gpus, request.seed))
            shutil.copy(Path(__file__).with_name("shim.py"), folder / f"{SHIM_MODULE}.py")
            variables = {"PYTHONPATH": work, "TMPDIR": temporary, "TRAINSMITH_SHIM": relay.settings}
            outputs = Outputs(folder / OUTPUT_FOLDER, log := folder / "rl.log")
            with self._launched(folder, log, variables) as launcher:
                monitor = Monitor(job, request.prime_rl, usage, relay, outputs, launcher)
                weights = monitor.follow(report, interrupt)
            model = self._fresh(job.base_model)
            load_trained(model, job, weights)
        return model

    @contextmanager
    def _launched(self, folder: Path, log: Path, variables: dict[str, str]) -> Iterator[Child]:
        # `rl` starts its parts by name, and they lie beside it.
        path = os.pathsep.join([str(self._command.parent), os.environ.get("PATH", os.defpath)])
        variables = without_keys(os.environ) | _NO_TELEMETRY | variables | {"PATH": path}
        if self._compute.gpus == 1:
            # prime-rl wants two ids, and does not check that they differ.
            first = variables.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
            variables["CUDA_VISIBLE_DEVICES"] = f"{first},{first}"
        command = [sys.executable, "-P", subreaper.__file__, str(self._command), "@", "rl.toml"]
        launcher = start_child(command, log, env=variables, cwd=folder)
        try:
            yield launcher
        finally:
            launcher.terminate()
            try:
                launcher.wait(_END_SECONDS)
            except subprocess.TimeoutExpired:
                launcher.kill()
                raise OSError(
                    "prime-rl's processes cannot be killed; the GPU may be stuck"
                ) from None

    def _await_free_gpus(self) -> None:
        """Or memory that something else holds would be blamed on this job."""
        deadline = time.monotonic() + _END_SECONDS
        for gpu in range(0 if self._device == "cpu" else self._compute.gpus):
            while (memory := torch.cuda.mem_get_info(gpu))[0] < INFERENCE_SHARE[2] * memory[1]:
                if time.monotonic() > deadline:
                    raise OSError(
                        f"another process holds {1 - memory[0] / memory[1]:.0%} of GPU {gpu}"
                    )
                time.sleep(1)
