"""One job on the real SmolLM2-135M-Instruct, for the scaffold's family, as a user would run it."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.command import started

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET_SECONDS, TARGET_BYTES = 1800, 6e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="0")
    with tempfile.TemporaryDirectory() as folder:
        found = train_on_the_scaffold(Path(folder), f"--seed={parser.parse_args().seed}")
    pre, post, items = found["pre"], found["post"], found["items"]
    # As if the two scores were independent. They share their items and draws.
    margin = 1.96 * ((pre * (1 - pre) + post * (1 - post)) / items) ** 0.5
    print(f"the job's own reward by step: {' '.join(f'{each:.2f}' for each in found['curve'])}")
    print(f"hidden score on {items} items: {pre:.3f} before, {post:.3f} after")
    print(f"gain: {post - pre:+.3f}, give or take {margin:.3f} at 95%")
    print(f"the best untrained model: {found['best_pre']:.3f}")
    seconds, size, cores = found["seconds"], found["bytes"], psutil.cpu_count()
    print(f"{seconds:.0f} s on {cores} cores, {seconds / TARGET_SECONDS:.2f} of the target")
    print(f"peak RSS {size / 1e9:.2f} GB, {size / TARGET_BYTES:.2f} of the target")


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


if __name__ == "__main__":
    main()
