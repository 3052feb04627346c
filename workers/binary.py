"""Finds the `temporal` program, or installs it. `python -m workers.binary` prints its path."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from trainsmith.errors import TrainsmithError

_PACKAGE = "temporalio-cli >=1.7,<2"


def cache_folder() -> Path:
    """The folder for downloaded programs, which every home shares."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainsmith"


def temporal_binary() -> Path:
    """The `temporal` program on PATH, or else our own copy.

    Blocks while it installs that (600 MB).
    """
    if on_path := shutil.which("temporal"):
        return Path(on_path).absolute()
    cache = cache_folder()
    binary = cache / "temporal"
    if binary.exists():
        return binary
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "install.lock"):
            if not binary.exists():
                print(f"Installing the Temporal server in {cache}", file=sys.stderr, flush=True)
                _install(cache / "draft", binary)
    except OSError as error:
        raise TrainsmithError(f"cannot install Temporal in {cache}: {error}") from error
    return binary


def _install(draft: Path, binary: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        asyncio.run(conda_forge_program(_PACKAGE, "temporal", draft)).replace(binary)
    except Exception as error:
        raise TrainsmithError(
            f"cannot install the Temporal server from conda-forge ({error!s:.300}). Install the "
            "Temporal CLI and put `temporal` on PATH, or set TEMPORAL_ADDRESS to a server of your "
            "own."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


async def conda_forge_program(package: str, program: str, draft: Path) -> Path:
    """Install a conda-forge package under `draft`, and return the path of its `program`."""
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=draft / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    # The program is a single file, so it needs neither its prefix nor the packages beside it.
    wanted = [record for record in records if record.name.normalized == package.split()[0]]
    await rattler.install(wanted, draft / "prefix", draft / "packages", show_progress=False)
    return draft / "prefix" / "bin" / program


if __name__ == "__main__":
    try:
        print(temporal_binary())
    except TrainsmithError as error:
        sys.exit(str(error))
