"""Lets a job go on from prime-rl's own checkpoint, which lies in its command's output folder.

prime-rl would take the highest step that it finds, whole or not. So a record of ours names the
last that was whole, with what the job had used by then, and all else goes before a launch.
"""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from trainsmith.engine import CHECKPOINT_FILE, pace
from trainsmith.engine.checkpoint_folder import CheckpointFolder
from trainsmith.engine.prime_rl import VERSION, pacer
from trainsmith.engine.prime_rl.commands import Command
from trainsmith.engine.prime_rl.outputs import OUTPUT_FOLDER, STEP_FOLDERS, WEIGHTS_FOLDER
from trainsmith.engine.usage import Used
from trainsmith.jobs.stages import StageConfig
from trainsmith.store.folder import FolderStore
from trainsmith.types import Frozen
from trainsmith.utils.seeds import digest

log = structlog.get_logger()

# prime-rl does not flush all that it writes, so none of it is trusted after a reboot.
_BOOT = Path("/proc/sys/kernel/random/boot_id")


class Saved(Frozen):
    """The job after `step` steps of `command`. If that is its last, only the weights are kept."""

    mark: str = ""
    command: Command
    step: int
    used: Used
    curve: list[float | None] = []
    prompts: list[str] = []


class Resume:
    """One job's folder for prime-rl. `found` is where an earlier try left it."""

    def __init__(self, folder: CheckpointFolder) -> None:
        self.folder, self._store = folder, FolderStore(folder.path)
        self._mark = digest(folder.mark, VERSION, _BOOT.exists() and _BOOT.read_text())
        self.found = folder.find(self._read)
        if self.found is None:
            folder.clear()

    def step_of(self, command: Command, job: StageConfig) -> int:
        """The steps of that stage that need not be trained again."""
        if self.found is None or (self.found.command, command) == ("sft", "rl"):
            return 0
        return self.found.step if self.found.command == command else job.max_steps

    def record(self, saved: Saved) -> bool:
        """Make `saved` the place to go on from. Returns whether the disk took it."""
        text = json.dumps(saved.model_dump() | {"mark": self._mark})
        try:
            self._store.put(CHECKPOINT_FILE, text.encode())
        except OSError as error:
            log.warning("checkpoint_failed", cause=str(error))
            return False
        log.info("checkpoint_saved", stage=saved.command, step=saved.step)
        return True

    def forget(self) -> None:
        """Have the next try start from the first step."""
        self._store.delete(CHECKPOINT_FILE)

    def keep_only(self, command: Command, step: int) -> None:
        """Empty the command's folder, but for what it needs to go on from that step."""
        outputs = self.folder.path / command / OUTPUT_FOLDER
        kept = [outputs / part / f"step_{step}" for part in (*STEP_FOLDERS, WEIGHTS_FOLDER)]
        _remove_all_but(self.folder.path / command, kept)

    def install_pacer(self, command: Command, job: StageConfig, model: Any) -> dict[str, str]:
        """Put the pacer in the command's folder, and return its variable."""
        folder = self.folder.path / command
        shutil.copy(pacer.__file__, folder / "sitecustomize.py")
        # prime-rl saves the frozen weights too. A trained one has AdamW's two moments.
        size = sum(weight.nbytes for weight in model.parameters()) * (1 if job.lora_rank else 3)
        settings = {
            "folder": str(folder),
            "pace": pace.__file__,
            "seconds": self.folder.seconds,
            "size": size,
            "cost": self.folder.guess_seconds(size),
            "steps": job.max_steps,
        }
        return {pacer.SETTINGS_VARIABLE: json.dumps(settings)}

    def _read(self, file: Path) -> Saved:
        if (saved := Saved.model_validate(json.loads(file.read_bytes()))).mark != self._mark:
            raise ValueError("it is of another request or format, or from before a reboot")
        return saved


def _remove_all_but(folder: Path, kept: Collection[Path]) -> None:
    with suppress(FileNotFoundError):
        for path in set(folder.iterdir()).difference(kept):
            if any(path in each.parents for each in kept):
                _remove_all_but(path, kept)
            elif path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
