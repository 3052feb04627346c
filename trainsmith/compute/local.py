"""Pods as runner processes on this machine. They die with the process that started them."""

import secrets
import shutil
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from typing_extensions import override

from trainsmith.compute import Compute, delete_pod
from trainsmith.config import ComputeConfig
from trainsmith.errors import PodDidNotStart
from trainsmith.runner.supervisor import TOKEN_VARIABLE
from trainsmith.store import Slot, Store
from trainsmith.store.folder import FolderStore
from trainsmith.store.home import Home
from trainsmith.types import Pod, Record
from trainsmith.utils.keys import without_keys
from trainsmith.utils.processes import (
    Process,
    StartModule,
    log_tail,
    repeatable_environment,
    start_module,
    stop_child,
)


class _Process(Record):
    """A runner's process. It has its start time, since the system reuses process ids."""

    pod: Pod
    pid: int
    started: float


class LocalCompute(Compute):
    """Starts each pod as a runner process, with its record in the home's `pods` folder."""

    def __init__(self, home: Home, start: StartModule = start_module) -> None:
        self._home, self._start = home, start
        self._lock = threading.Lock()
        self._children: dict[str, Process] = {}

    @override
    def create(self, name: str, config: ComputeConfig) -> Pod:
        with self._lock:
            if self._alive(name):
                return self._record(name).read().pod
            self._folder(name).mkdir(exist_ok=True)
            config = config.model_copy(update={"threads": config.threads_among(config.pods)})
            token = secrets.token_urlsafe(32)
            with socket.create_server(("127.0.0.1", 0)) as listener:
                pod = Pod(
                    name=name, url=f"http://127.0.0.1:{listener.getsockname()[1]}", token=token
                )
                arguments = [f"--home={self._home.path}", f"--drafts={self._folder(name)}"]
                child = self._children[name] = self._start(
                    "trainsmith.runner",
                    [*arguments, f"--compute={config.model_dump_json()}", "--socket"],
                    listener.fileno(),
                    self._home.log(name),
                    without_keys(repeatable_environment()) | {TOKEN_VARIABLE: token},
                )
            # One that has ended already is found to be dead, and its log says why.
            started = 0.0
            with suppress(psutil.NoSuchProcess):
                started = psutil.Process(child.pid).create_time()
            self._record(name).write(_Process(pod=pod, pid=child.pid, started=started))
            return pod

    @override
    def code(self) -> bytes:
        raise PodDidNotStart("a local runner has its code already")

    @override
    def names(self) -> list[str]:
        folders = sorted(self._home.folder("pods").iterdir())
        return [folder.name for folder in folders if self._alive(folder.name)]

    def was_signalled(self, name: str) -> bool:
        """Whether the pod was killed or frozen from outside, so that another might do better."""
        child, process = self._children.get(name), self._alive(name)
        killed = child is not None and child.poll() in {-signal.SIGKILL, -signal.SIGTERM}
        return killed or (process is not None and process.status() == psutil.STATUS_STOPPED)

    def delete_own(self, store: Store) -> None:
        """Delete the pods that this process started."""
        for name in list(self._children):
            delete_pod(self, store, name)

    @override
    def delete(self, name: str) -> None:
        if child := self._children.pop(name, None):
            stop_child(child, grace_seconds=2)
        elif process := self._alive(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(self._folder(name), ignore_errors=True)

    def sweep(self) -> list[str]:
        """Remove the unfinished output of runners that died with their owner, and name them."""
        started = [file.parent.name for file in self._home.folder("pods").glob("*/process.json")]
        dead = [name for name in started if not self._alive(name)]
        for name in dead:
            shutil.rmtree(self._folder(name), ignore_errors=True)
        return dead

    @override
    def log_tail(self, name: str) -> str:
        return log_tail(self._home.log(name))

    def _folder(self, name: str) -> Path:
        return self._home.folder("pods") / name

    def _record(self, name: str) -> Slot[_Process]:
        return Slot(FolderStore(self._folder(name)), "process.json", _Process)

    def _alive(self, name: str) -> psutil.Process | None:
        if record := self._record(name).find():
            with suppress(psutil.Error):
                process = psutil.Process(record.pid)
                # The start time is worked out from the clock, which may have been adjusted since.
                same = abs(process.create_time() - record.started) < 2
                if (same or name in self._children) and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None
