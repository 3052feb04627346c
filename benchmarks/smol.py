"""One job on the real SmolLM2-135M-Instruct, for the scaffold's family, as a user would run it.

The job is the fixed sound one: 8 steps of 16 rollouts with LoRA rank 8. The score is on 200 items,
the time includes the baselines of both base models, and memory is the peak RSS of all processes.
"""

import argparse
import tempfile
from pathlib import Path

import psutil

from tests.support.smol import train_on_the_scaffold


def main() -> None:
    """Print the job's gain, time and memory."""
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
    print(f"{seconds:.0f} s on {cores} cores")
    print(f"peak RSS {size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
