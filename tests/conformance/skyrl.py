"""Installs and starts SkyRL, an independent Tinker-compatible server. Run it to install alone.

It needs Python 3.12 and an older `tinker`, so it has an environment of its own.
"""

import asyncio
import hashlib
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import rattler

from trainsmith.models.loading import BUNDLED
from trainsmith.utils.processes import log_tail, start_child

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainsmith/skyrl"
BASE, ENVIRONMENT = ROOT / "base", ROOT / "environment"
UV = str(BASE / "bin/uv")
# It imports torch even for JAX. conda-forge's CPU build spares the gigabytes of PyPI's.
CONDA = ["python 3.12.*", "pytorch 2.* cpu_generic*", "uv"]
START_SECONDS = 600


def install():
    stamp, version = ROOT / "installed", hashlib.sha256(CONSTRAINTS.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == version:
        return
    print(f"Installing SkyRL in {ROOT}. This takes a few minutes and 2.5 GB, once.", flush=True)
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir(parents=True)
    asyncio.run(_install_base())
    (ROOT / "no-torch.txt").write_text('torch; sys_platform == "never"\n')
    for arguments in (
        ["venv", "--python", BASE / "bin/python", "--system-site-packages", ENVIRONMENT],
        [
            *("pip", "install", "--python", ENVIRONMENT, "--compile-bytecode", "skyrl[tinker,jax]"),
            *("--constraint", CONSTRAINTS, "--override", ROOT / "no-torch.txt"),
        ],
    ):
        subprocess.run([UV, "--quiet", "--no-cache", *arguments], check=True, cwd=ROOT)
    stamp.write_text(version)


async def _install_base():
    scratch = ROOT / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        CONDA,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, BASE, scratch / "packages", show_progress=False)
    shutil.rmtree(scratch)


@contextmanager
def running(folder, model):
    """Yields its URL once its engine is up. `model` is a bundled one."""
    install()
    shutil.copytree(BUNDLED / model, folder / model)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    backend = {
        # Every client that is created or resumed takes a slot for good.
        "max_lora_adapters": 64,
        "max_lora_rank": 8,
        # Or a sample's rounding would depend on which others arrived with it.
        "sample_max_num_sequences": 1,
        "train_micro_batch_size": 1,
    }
    command = [
        *(UV, "run", "--no-project", "-m", "skyrl.tinker.api", "--backend", "jax"),
        *("--host", "127.0.0.1", "--port", str(port), "--base-model", model),
        *("--checkpoints-base", str(folder / "checkpoints")),
        *(
            "--database-url",
            f"sqlite:///{folder}/skyrl.db",
            "--backend-config",
            json.dumps(backend),
        ),
        # Unlike Tinker, it cannot sample a checkpoint once the session that saved it has expired.
        *("--session-timeout-sec", "86400"),
    ]
    variables = {
        "PATH": f"{BASE}/bin:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(ENVIRONMENT),
        "JAX_PLATFORMS": "cpu",
        "HF_HUB_OFFLINE": "1",
        "UV_OFFLINE": "1",
        "COLUMNS": "200",
    }
    log = folder / "skyrl.log"
    child = start_child(command, log, env=os.environ | variables, cwd=folder)
    try:
        deadline = time.monotonic() + START_SECONDS
        while "Starting background engine" not in log.read_text():
            if child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SkyRL did not start:\n{log_tail(log, 30)}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(child.pid).children(recursive=True), child]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        child.wait()


if __name__ == "__main__":
    install()
