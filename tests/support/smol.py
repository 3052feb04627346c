"""Trains the real SmolLM2-135M-Instruct on the scaffold's family, as a user would."""

import json
import time
from pathlib import Path
from typing import Any

from tests.support.command import started

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def train_on_the_scaffold(folder: Path, *settings: str) -> dict[str, Any]:
    """What `train` prints, with its time and memory. Its baselines count too."""
    home, family, job = folder / "home", str(folder / "stock.py"), str(folder / "job")
    task = (f"--family={family}", "--preset=smol", *settings)
    for arguments in (("family", "new", family), ("task", *task, "--job", job, "--model", MODEL)):
        with started(home, *arguments) as command:
            command.finish()
    began = time.monotonic()
    with started(home, "train", job, *task, "--json") as command:
        _, resident = command.peak_memory()
        command.finish()
    found: dict[str, Any] = json.loads(command.output.splitlines()[-1])
    return found | {"seconds": time.monotonic() - began, "bytes": resident}
