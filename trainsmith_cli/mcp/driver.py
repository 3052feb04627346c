"""The process that serves an MCP episode's workflows, as `teach` would, and writes its model.

It outlives the server, so a round that is under way when the client goes is finished and not paid
for again. It leaves once the episode can only wait, and no client is attached.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainsmith.errors import TrainsmithError
from trainsmith.results.study.delivery import deliver_model
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.presence import is_locked
from trainsmith.runs.run import Run, open_ref
from trainsmith.store.home import Home
from trainsmith_cli.launch.driver import follow_run, is_finished

# Long enough for a look at a lock to pass, which holds it for an instant.
LOCK_SECONDS = 2
_LOOK_SECONDS = 5


def lock_file(home: Home, run: Run, holder: str) -> Path:
    """The file that the run's `client` or `driver` locks for as long as it is there."""
    return home.folder("mcp") / f"{run.uid}-{holder}.lock"


def awaited_turn(run: Run, episode: StoredEpisode) -> int | None:
    """The number of the turn that the episode waits for its client to send, if it does."""
    keys = run.store.keys(episode.folder)
    sent = sum(key.endswith("-sampled.json") for key in keys)
    return sent if episode.turn(sent).asked.key in keys else None


def start_driver(home: Home, run: Run, folder: Path) -> subprocess.Popen[bytes]:
    """Start the process in a session of its own, since a client kills its server's whole group."""
    with home.log("mcp").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(home.path), run.ref, str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _drive(home: Home, ref: str, folder: Path) -> None:
    run = open_ref(home.store, ref)
    with suppress(Timeout), FileLock(lock_file(home, run, "driver"), timeout=LOCK_SECONDS):
        threading.Thread(target=_leave_when_idle, args=(home, run), daemon=True).start()
        if not is_finished(run):
            follow_run(home, run)
        if is_finished(run):
            deliver_model(run, folder)


def _leave_when_idle(home: Home, run: Run) -> None:
    while True:
        time.sleep(_LOOK_SECONDS)
        with suppress(OSError):
            if not is_locked(lock_file(home, run, "client")) and (
                awaited_turn(run, run.step(0)[0]) is not None or run.current_status().by_user
            ):
                os.kill(os.getpid(), signal.SIGTERM)
                return


if __name__ == "__main__":
    try:
        _drive(Home(Path(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))
    except TrainsmithError as error:
        sys.exit(f"trainsmith: {error}")
