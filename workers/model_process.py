"""The owner's handle on the model worker, which shows that it is alive by writing to a pipe."""

import os

from trainsmith.store.home import Home
from trainsmith.utils.fork_server import FEW_HEAPS
from trainsmith.utils.processes import (
    StartModule,
    Stopwatch,
    repeatable_environment,
    start_module,
    stop_child,
)
from workers.server import HUNG_SECONDS, LONGEST_GAP_SECONDS

# Its imports come before its first beat, and a cold disk makes them slow.
_START_SECONDS = 600


class ModelProcess:
    def __init__(self, home: Home, address: str, start: StartModule = start_module) -> None:
        pulse, beats = os.pipe()
        for end in (pulse, beats):
            os.set_blocking(end, False)
        self._pulse = os.fdopen(pulse, "rb", buffering=0)
        arguments = [str(home.path), address]
        environment = {**FEW_HEAPS, **repeatable_environment()}
        try:
            self._child = start("workers.models", arguments, beats, home.log("models"), environment)
        finally:
            os.close(beats)
        self._silence, self._patience = Stopwatch(LONGEST_GAP_SECONDS), _START_SECONDS

    def works(self) -> bool:
        """Ask every second or so."""
        if self._pulse.read(1 << 16):
            self._silence, self._patience = Stopwatch(LONGEST_GAP_SECONDS), HUNG_SECONDS
        return self._child.poll() is None and self._silence.seconds() < self._patience

    def stop(self) -> None:
        stop_child(self._child)
        self._pulse.close()
