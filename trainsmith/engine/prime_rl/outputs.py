"""Reads what prime-rl writes under its output folder."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

# Over all rollouts. `effective`, and the console's figure, leave out the groups that tied.
_REWARD = "train/agg/all/agent/reward/mean"
_LOGS = ("trainer", "orchestrator", "inference", "envs/train/job")
_SEARCHED_BYTES = 2**20
# torchrun ends every failure with a ChildFailedError, after the one that says what went wrong.
_ERROR = re.compile(r"(?<!ChildFailed)(Error|Exception): ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Outputs:
    def __init__(self, folder: Path, launcher_log: Path) -> None:
        self._folder = folder
        self._logs = {"rl": launcher_log} | {name: folder / f"logs/{name}.log" for name in _LOGS}
        self._read: dict[Path, int] = {}
        self._rewards: dict[int, float] = {}
        self.updates = 0
        self.diverged = False

    @property
    def curve(self) -> list[float | None]:
        """The job's own mean reward at each step that the orchestrator has shipped."""
        return [self._rewards.get(step + 1) for step in range(max(self._rewards, default=0))]

    def refresh(self) -> None:
        for row in self._new_rows(self._folder / "run_default" / "metrics.jsonl"):
            if _REWARD in row:
                self._rewards[int(row["step"])] = row[_REWARD]
        for row in self._new_rows(self._folder / "metrics.jsonl"):
            if "optim/lr" in row:
                self.updates = max(self.updates, int(row["step"]))
                # A value that is not finite is left out of its row.
                self.diverged |= "optim/grad_norm" not in row

    def weights(self, step: int) -> Path | None:
        folder = self._folder / "weights" / f"step_{step}"
        return folder if (folder / "STABLE").exists() else None

    def logged(self, process: str, words: str) -> bool:
        return words in _end_of(self._logs[process])

    def last_words(self) -> str:
        """The logs go with the pod, so the last error and the last line of each are quoted."""
        said = []
        for process, log in self._logs.items():
            lines = _COLOUR.sub("", _end_of(log)).strip().splitlines()
            errors = [line for line in lines if _ERROR.search(line)]
            quoted = dict.fromkeys([*errors[-1:], *lines[-1:]])
            said += [f"{process}: {line.strip()[-180:]}" for line in quoted]
        return "\n".join(said)

    def _new_rows(self, path: Path) -> list[dict[str, Any]]:
        try:
            with path.open("rb") as file:
                file.seek(self._read.setdefault(path, 0))
                whole_lines = b"".join(file.read().rpartition(b"\n")[:2])
        except FileNotFoundError:
            return []
        self._read[path] += len(whole_lines)
        return [json.loads(line) for line in whole_lines.splitlines()]


def _end_of(log: Path) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _SEARCHED_BYTES))
        return file.read().decode(errors="replace")
    return ""
