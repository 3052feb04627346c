"""Reads the metrics, logs and weights that prime-rl writes under its output folder."""

import json
import re
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from trainsmith.engine.prime_rl.pacer import BEGAN_FILE, SAVED_FILE

OUTPUT_FOLDER, TRACE_FOLDER, WEIGHTS_FOLDER = "outputs", "trace", "weights"
# To resume takes a step of each: the trainer's state, the orchestrator's, the sampler's weights.
STEP_FOLDERS = ("checkpoints", "run_default/checkpoints", "run_default/broadcasts")

# Over all rollouts. `effective`, and the console's figure, leave out the groups that tied.
_REWARD = "train/agg/all/agent/reward/mean"
_LOGS = ("trainer", "orchestrator", "inference", "envs/train/job")
_SEARCHED_BYTES = 2**20
# torchrun ends every failure with a ChildFailedError, after the one that says what went wrong.
_ERROR = re.compile(r"(?<!ChildFailed)(Error|Exception): ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# torch's trace has such a record for each graph that it compiles and each kernel that it tunes.
_COMPILED = re.compile(rb'\] \{"(?:bwd_)?compilation_metrics\w*": \{.*"duration_us": (\d+)')


class Outputs:
    """What the run in the folder of `launcher_log` has written so far."""

    def __init__(self, launcher_log: Path) -> None:
        self._folder = folder = launcher_log.parent / OUTPUT_FOLDER
        self._logs = {"launcher": launcher_log}
        self._logs |= {name: folder / f"logs/{name}.log" for name in _LOGS}
        self._read: dict[Path, int] = {}
        self._rewards: dict[int, float | None] = {}
        self.losses: list[float] = []
        self.updates = 0
        self.diverged = False
        self.checkpoints: list[int] = []
        # By step, the rollouts that went into its batch or were passed over for it.
        self.rollouts: dict[int, int] = {}

    def go_on_from(self, step: int, losses: Sequence[float], curve: Sequence[float | None]) -> None:
        """Take in the steps of an earlier launch."""
        self.updates, self.losses = step, list(losses)
        self._rewards = dict(enumerate(curve, 1))

    @property
    def curve(self) -> list[float | None]:
        """The job's own mean reward at each step that the orchestrator has shipped."""
        return [self._rewards.get(step + 1) for step in range(max(self._rewards, default=0))]

    @property
    def trainer_is_ready(self) -> bool:
        """Whether the trainer has loaded the model, and is at its first step."""
        return self.logged("trainer", "Starting training loop")

    def refresh(self) -> None:
        """Read the metrics that were written since the last call."""
        for row in map(json.loads, self._new_lines(self._folder / "run_default/metrics.jsonl")):
            if _REWARD in row:
                self._rewards[int(row["step"])] = row[_REWARD]
                self.rollouts[int(row["step"])] = int(row.get("progress/rollouts", 0))
        # A value that is not finite is left out of its row.
        for row in map(json.loads, self._new_lines(self._folder / "metrics.jsonl")):
            if "optim/lr" in row:
                self.updates = max(self.updates, int(row["step"]))
                self.diverged |= "optim/grad_norm" not in row
            # Only `sft` writes this. It skips the rows whose loss is not a number.
            if "loss/nan_count" in row:
                self.diverged |= bool(row["loss/nan_count"]) or "loss/mean" not in row
                self.losses += [] if self.diverged else [row["loss/mean"]]

    def new_compile_seconds(self) -> float:
        """The time of the trainer's compilations that have ended since the last call."""
        traces = self._folder.with_name(TRACE_FOLDER).glob("*.log")
        found = (_COMPILED.search(line) for trace in traces for line in self._new_lines(trace))
        return sum(int(match[1]) for match in found if match) / 1e6

    def note_beginning(self) -> None:
        """Tell the pacer that the first step begins."""
        (draft := self._folder.with_name(f"{BEGAN_FILE}.new")).write_text(str(time.monotonic()))
        draft.replace(self._folder.with_name(BEGAN_FILE))

    def new_saving_seconds(self) -> float:
        """The time of the checkpoints that have ended since the last call, which it notes."""
        saved = list(map(json.loads, self._new_lines(self._folder.with_name(SAVED_FILE))))
        self.checkpoints += [each["step"] for each in saved if each["whole"]]
        return float(sum(each["seconds"] for each in saved))

    def remove_old_steps(self, but: Collection[int]) -> None:
        """prime-rl keeps all that lie on its interval. The sampler may be loading the last two."""
        for part in STEP_FOLDERS:
            in_use = 2 if part == STEP_FOLDERS[-1] else 0
            for folder in list(self._folder.glob(f"{part}/step_*")):
                step = int(folder.name.removeprefix("step_"))
                if step <= self.updates - in_use and step not in but:
                    shutil.rmtree(folder, ignore_errors=True)

    def weights(self, step: int) -> Path | None:
        """The folder of that step's weights, once it is complete."""
        folder = self._folder / WEIGHTS_FOLDER / f"step_{step}"
        return folder if (folder / "STABLE").exists() else None

    def last_broadcast(self) -> Path | None:
        """The folder of the latest weights that the trainer has handed to the sampler."""
        whole = (mark.parent for mark in self._folder.glob("run_default/broadcasts/step_*/STABLE"))
        return max(whole, key=lambda folder: int(folder.name.removeprefix("step_")), default=None)

    def logged(self, process: str, words: str) -> bool:
        """Whether the end of a process's log has these words."""
        return words in _end_of(self._logs[process])

    def log_tails(self) -> str:
        """The last error and the last line of each log, since the logs go with the pod."""
        said = []
        for process, log in self._logs.items():
            lines = _end_of(log).strip().splitlines()
            errors = [line for line in lines if _ERROR.search(line)]
            quoted = dict.fromkeys([*errors[-1:], *lines[-1:]])
            said += [f"{process}: {line.strip()[-180:]}" for line in quoted]
        return "\n".join(said)

    def _new_lines(self, path: Path) -> list[bytes]:
        try:
            with path.open("rb") as file:
                file.seek(self._read.setdefault(path, 0))
                whole_lines = b"".join(file.read().rpartition(b"\n")[:2])
        except FileNotFoundError:
            return []
        self._read[path] += len(whole_lines)
        return whole_lines.splitlines()


def last_lines(log: Path) -> str:
    """The end of a log, without the frame that prime-rl draws around a config's errors."""
    lines = (line.strip(" │╭╮╰╯─") for line in _end_of(log).splitlines())
    return "\n".join(filter(None, lines))[-600:]


def _end_of(log: Path) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _SEARCHED_BYTES))
        return _COLOUR.sub("", file.read().decode(errors="replace"))
    return ""
