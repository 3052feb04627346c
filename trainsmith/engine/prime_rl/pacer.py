"""Has prime-rl's trainer save its checkpoints by the clock. It is loaded as `sitecustomize`.

prime-rl saves every so many steps, and nobody knows beforehand how long a job's step takes. So it
is told to save every step, and this lets through only those that are due. Like the shim it runs in
prime-rl's own Python, and imports nothing of trainsmith.
"""

import json
import os
import runpy
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

SETTINGS_VARIABLE = "TRAINSMITH_PACER"
# In the command's folder: when its first step began, and a line for each checkpoint.
BEGAN_FILE, SAVED_FILE = "began", "saved.jsonl"

_MODULE = "prime_rl.trainer.ckpt"


class _Pacer:
    """`size` and `cost` are guesses at a checkpoint's bytes and seconds."""

    def __init__(
        self, folder: str, pace: str, seconds: float, size: int, cost: float, steps: int
    ) -> None:
        self._folder, self._seconds, self._steps = Path(folder), seconds, steps
        self._pace_file, self._size, self._cost = pace, size, cost
        self._pace: Any = None

    def find_spec(self, name: str, path: Any = None, _: Any = None) -> Any:
        """Python's import hook. It waits for that module, which only the trainer imports."""
        spec: Any = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec:
            run = spec.loader.exec_module

            def run_and_wrap(module: Any) -> None:
                run(module)
                self._wrap(module.CheckpointManager, module.WeightCheckpointManager)

            spec.loader.exec_module = run_and_wrap
        return spec

    def _wrap(self, states: Any, weights: Any) -> None:
        save_state, save_weights = states.save, weights.save

        def save_state_if_due(manager: Any, step: int, *given: Any, **named: Any) -> None:
            if step == self._steps or not self._is_due():
                return
            whole = True
            try:
                save_state(manager, step, *given, **named)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:
                # torch reports a full disk with an error that is no Exception.
                print(f"The checkpoint of step {step} was not saved: {error!r:.300}", flush=True)
                shutil.rmtree(manager.get_ckpt_path(step).parent, ignore_errors=True)
                whole = False
            line = json.dumps({"step": step, "whole": whole, "seconds": self._pace.saved()})
            with (self._folder / SAVED_FILE).open("a") as file:
                print(line, file=file)

        def save_last_weights(manager: Any, step: int, *given: Any, **named: Any) -> None:
            if step == self._steps:
                save_weights(manager, step, *given, **named)

        states.save, weights.save = save_state_if_due, save_last_weights

    def _is_due(self) -> bool:
        if self._pace is None:
            began = self._folder / BEGAN_FILE
            since = float(began.read_text()) if began.exists() else None
            self._pace = runpy.run_path(self._pace_file)["Pace"](self._seconds, since)
            self._pace.expect(self._cost)
        # As much again is left free, or it would be prime-rl's own files that found no room.
        return self._pace.is_due() and shutil.disk_usage(self._folder).free > 2 * self._size


if __name__ == "sitecustomize" and SETTINGS_VARIABLE in os.environ:
    sys.meta_path.insert(0, _Pacer(**json.loads(os.environ[SETTINGS_VARIABLE])))
