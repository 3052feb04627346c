"""How much of the paid pod time is busy under each schedule, and how long a step takes."""

import argparse
import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from tests.support.stand_ins import Times, own_server

STEPS, SECONDS_PER_MINUTE = 10, 1.0
CASES: dict[str, tuple[dict[str, Any], float]] = {
    "First come": ({"compute.schedule": "first-come"}, 5),
    "Planned, on-policy": ({}, 5),
    "Planned, with overlap": ({"agent.overlap": True}, 5),
    "Planned, on-policy, slow boots": ({}, 10),
}


def main(steps: int = STEPS, scale: float = SECONDS_PER_MINUTE) -> None:
    """The cases mostly wait, and so run side by side, each with a server of its own."""
    print(f"{steps} steps of 40 jobs on up to 16 pods; a minute passes in {scale:g} s")
    print("| Schedule | Minutes to boot | Busy | Minutes a step | Pod-hours a step | Boots |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor(len(CASES), get_context("spawn")) as processes:
        rows = [processes.submit(_row, name, steps, scale) for name in CASES]
        for row in rows:
            print(row.result(), flush=True)


def _row(name: str, steps: int, scale: float) -> str:
    settings, boot = CASES[name]
    # So that they do not all start their episodes at one moment.
    time.sleep(4 * list(CASES).index(name))

    async def measure() -> str:
        async with own_server(Times(scale, boot=boot)) as (client, pods):
            handle = await pods.start(client, settings | {"steps": steps})
            began = time.monotonic()
            await handle.result()
        minutes, paid = (pods.closed[-1] - began) / scale / steps, pods.paid_seconds
        cells = f"{pods.busy_seconds / paid:.1%} | {minutes:.1f} | {paid / scale / 60 / steps:.1f}"
        return f"| {name} | {boot:g} | {cells} | {pods.boots} |"

    return asyncio.run(measure())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--scale", type=float, default=SECONDS_PER_MINUTE)
    main(**vars(parser.parse_args()))
