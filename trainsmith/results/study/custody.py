"""Where the model that `teach` chose is kept: in the store, and then in the user's folder alone.

The store gives it up only once the folder's copy is on disk and its hash is recorded. Any folder
that still has that copy can then supply another.
"""

import filecmp
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from trainsmith.episode.trained_models import drop_weights
from trainsmith.errors import UsageError
from trainsmith.results.export.model import EXPORTED_WEIGHTS
from trainsmith.runs.records import Delivery
from trainsmith.runs.run import Run
from trainsmith.utils.seeds import file_sha256

log = structlog.get_logger()


def hand_over(run: Run, folder: Path) -> None:
    """Record that `folder` was just given the model, and drop the store's copy."""
    if _in_the_home(run) and (weights := folder / EXPORTED_WEIGHTS).is_file():
        try:
            _flush(folder)
        except OSError as error:
            log.warning("model_kept_in_store", folder=str(folder), cause=str(error))
            return
        _record(run, folder, file_sha256(weights))
        drop_weights(run)


def confirm(run: Run, folder: Path, write: Callable[[Path], object]) -> None:
    """Check a folder that was given the model before, and note its place in case it has moved.

    If the hand-over was cut short, `write` makes a second folder to check that one against.
    """
    if delivery := run.delivery.find():
        if not _has_weights(folder, delivery):
            raise UsageError(
                f"{folder / EXPORTED_WEIGHTS} was changed or deleted, so the scores beside it are "
                "not its own. Choose another folder"
            )
        _record(run, folder, delivery.sha256)
        drop_weights(run)
    elif _in_the_home(run):
        # Where it cannot be checked, the store keeps its copy.
        with suppress(OSError), TemporaryDirectory(dir=folder.parent, prefix=".teach-") as scratch:
            write(second := Path(scratch, folder.name))
            if filecmp.cmp(folder / EXPORTED_WEIGHTS, second / EXPORTED_WEIGHTS, shallow=False):
                hand_over(run, folder)


def exported_weights(run: Run) -> Path | None:
    """Return the weights in a user's folder, or None if the store has them. Raises if neither."""
    if not (delivery := run.delivery.find()):
        return None
    for folder in map(Path, delivery.folders):
        if _has_weights(folder, delivery):
            return folder / EXPORTED_WEIGHTS
    raise UsageError(
        f"the only copy of the model of {run.name} was in {', '.join(delivery.folders)}, and its "
        "weights are changed or gone. If you moved that folder, give its new place as --out. To "
        f"train the model again, first run `trainsmith delete {run.name}`"
    )


def _in_the_home(run: Run) -> bool:
    """A bucket is no part of the home, and serves machines that cannot see the folder."""
    return Path(run.store.url(run.folder)).is_dir()


def _record(run: Run, folder: Path, sha256: str) -> None:
    known = run.delivery.find()
    folders = dict.fromkeys([str(folder), *(known.folders if known else ())])
    run.delivery.write(Delivery(folders=list(folders), sha256=sha256))


def _has_weights(folder: Path, delivery: Delivery) -> bool:
    with suppress(OSError):
        return file_sha256(folder / EXPORTED_WEIGHTS) == delivery.sha256
    return False


def _flush(folder: Path) -> None:
    """Or a power cut could take the folder's copy just after the store's."""
    for path in (*folder.rglob("*"), folder, folder.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
