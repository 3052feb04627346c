"""How the workflows' own cost grows with a step's size, and with a run's length.

Each size plays 800 episodes, after a step that is left out. Over the long run, the longest history
has 21 events for the run, 59 for a step and 1,380 for the pool. The stand-in for the update leaves
out checkpoint retention, which reads two small records for each earlier step.
"""

import asyncio
import time
from itertools import pairwise
from statistics import fmean, median

import psutil
from temporalio.client import Client

from tests.support.stand_ins import Times, own_server

# Episodes, pods and steps. Each runs as many episodes: a short run would end before the server
# had done its share of their work, such as clearing away timeouts that never came.
SMALL, LARGE = (40, 16, 20), (400, 160, 2)
STEPS, WINDOW = 200, 20


def main() -> None:
    """Print a step's cost at two sizes, and at three points of a long run."""
    print("| Episodes | Pods | Seconds a step | Ratio |\n|---|---|---|---|")
    small = asyncio.run(_seconds_a_step(*SMALL))
    for size, seconds in ((SMALL, small), (LARGE, asyncio.run(_seconds_a_step(*LARGE)))):
        print(f"| {size[0]} | {size[1]} | {seconds:.1f} | {seconds / small:.1f} |", flush=True)
    print(flush=True)
    asyncio.run(_long_run())


async def _seconds_a_step(episodes: int, pods: int, steps: int) -> float:
    """Without the first step, in which everything warms up."""
    async with own_server(Times()) as (client, stand_ins):
        size = {"tasks.per_step": episodes // 8, "compute.pods": pods, "steps": steps + 1}
        await (await stand_ins.start(client, size)).result()
        return fmean(end - start for start, end in pairwise(stand_ins.closed))


async def _long_run() -> None:
    settings = {"tasks.per_step": 1, "tasks.group_size": 4, "compute.pods": 2, "steps": STEPS}
    async with own_server(Times()) as (client, stand_ins):
        handle, memory = await stand_ins.start(client, settings), dict[int, int]()
        ending = asyncio.ensure_future(handle.result())
        while not (await asyncio.wait([ending], timeout=0.5))[0]:
            memory[len(stand_ins.closed)] = psutil.Process().memory_info().rss
        await ending
        print("| Steps | Seconds a step | Worker's MB | Run's events | Step's | Pool's |")
        print("|---|---|---|---|---|---|")
        clock = time.time() - time.monotonic()
        for first in (WINDOW, STEPS // 2, STEPS - WINDOW):
            steps, closed = (
                range(first, first + WINDOW),
                stand_ins.closed[first - 1 :][: WINDOW + 1],
            )
            seconds = median(end - start for start, end in pairwise(closed))
            size = max(memory.get(step, 0) for step in steps) / 1e6
            events = await _longest_histories(client, clock + closed[0], clock + closed[-1])
            print(f"| {first} to {steps[-1]} | {seconds:.2f} | {size:.0f} | {events} |")


async def _longest_histories(client: Client, since: float, until: float) -> str:
    longest = dict.fromkeys(("OuterLoop", "OuterStep", "PodPool"), 0)
    async for each in client.list_workflows("WorkflowType != 'Episode'"):
        ended = each.close_time.timestamp() if each.close_time else until
        if each.start_time.timestamp() <= until and since <= ended:
            events = await client.get_workflow_handle(each.id, run_id=each.run_id).describe()
            longest[each.workflow_type] = max(longest[each.workflow_type], events.history_length)
    return " | ".join(map(str, longest.values()))


if __name__ == "__main__":
    main()
