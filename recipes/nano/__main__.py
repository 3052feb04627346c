"""Rebuilds the bundled nano models."""

import argparse
from pathlib import Path

import torch

from recipes.nano import agent, base_models
from trainsmith.models.loading import BUNDLED

AGENT = "nano-agent"


def main() -> None:
    """Build the models that the command line names."""
    names = [*base_models.MODELS, AGENT]
    parser = argparse.ArgumentParser(description="Rebuild the bundled nano models.")
    parser.add_argument("--model", choices=names, action="append", help="default: all three")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=BUNDLED)
    arguments = parser.parse_args()
    # The order of floating-point sums, and so the weights, would depend on the thread count.
    torch.set_num_threads(1)
    for name in arguments.model or names:
        build = agent.build if name == AGENT else base_models.build
        build(name, arguments.seed, arguments.out)


if __name__ == "__main__":
    main()
