"""Loaded as `sitecustomize` into each of a run's Python processes, so the product has no hooks.

It keeps a journal of every file that gets its name, springs traps on either side of that moment,
and makes the disk fail. The harness steers it through the files in `$TRAINSMITH_CHAOS`.
"""

import errno
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

VARIABLE = "TRAINSMITH_CHAOS"
# Whoever renames the token may strike, so that each fault's recovery is timed alone.
TOKEN, TRAPS, SPRUNG, JOURNAL = "token", "traps", "sprung", "journal"
FULL, FAILING = "full", "failing"
MODULES = {"models": "workers.models", "runners": "trainsmith.runner"}


class Saboteur:
    def __init__(self, control: Path, home: str) -> None:
        self._control, self._home, self._rename = control, f"{home}/", os.rename
        self._times: Counter[str] = Counter()

    @property
    def _role(self) -> str:
        """Not known at the start, since the fork server's children take theirs after the fork."""
        return next((r for r, module in MODULES.items() if module in sys.orig_argv), "command")

    def install(self) -> None:
        for name in ("link", "rename", "replace"):
            setattr(os, name, self._naming(getattr(os, name)))
        os.fsync = self._syncing(os.fsync)
        sys.addaudithook(self._on_event)

    def _naming(self, real: Callable[..., None]) -> Callable[..., None]:
        def name(source: Any, target: Any, **options: Any) -> None:
            if not str(target).startswith(self._home):
                return real(source, target, **options)
            path = str(target).removeprefix(self._home)
            self._times[path] += 1
            self._spring(path, "before")
            real(source, target, **options)
            entry = {"time": time.time(), "pid": os.getpid(), "role": self._role, "path": path}
            with (self._control / JOURNAL).open("a") as journal:
                journal.write(json.dumps(entry) + "\n")
            self._spring(path, "after")

        return name

    def _spring(self, path: str, side: str) -> None:
        for file in (self._control / TRAPS).glob("*.json"):
            with suppress(FileNotFoundError):
                trap = json.loads(file.read_text())
                # The command too writes a score, when it copies that of a duplicate.
                ours = (trap["side"], trap["role"]) == (side, self._role)
                if ours and re.search(trap["pattern"], path) and self._times[path] >= trap["nth"]:
                    self._rename(self._control / TOKEN, self._control / f"{TOKEN}-taken")
                    self._rename(file, self._control / SPRUNG / f"{file.stem}-{os.getpid()}")
                    os.kill(os.getpid(), trap["signal"])

    def _syncing(self, real: Callable[[Any], None]) -> Callable[..., None]:
        def sync(descriptor: int) -> None:
            path = Path(f"/proc/self/fd/{descriptor}").readlink()
            if (self._control / FULL).exists() and str(path).startswith(self._home):
                if path.is_file():
                    os.ftruncate(descriptor, path.stat().st_size // 2)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            real(descriptor)

        return sync

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in {"open", "os.scandir", "os.remove"}:
            path = str(arguments[0])
            if path.startswith(f"{self._home}store") and (self._control / FAILING).exists():
                raise OSError(errno.EIO, os.strerror(errno.EIO), path)


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    Saboteur(Path(os.environ[VARIABLE]), os.environ["TRAINSMITH_HOME"]).install()
