"""One step of 40 episodes of 60,000 tokens, through the real workflows and the real Tinker SDK.

The tokens come from a stand-in, in Qwen3.6's format. Almost all are sampled, which is the worst
case for memory, and the tokenizer is as large as the real one.
Half of the episodes submit a broken job, so that every one is trained on.

On 2 x86-64 cores, the largest event in any history has 3,530 bytes. The model worker peaks at 0.82
GB of RSS, most of which is its libraries and the tokenizer.
"""

import asyncio
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import psutil
from temporalio.client import Client

from tests.support.command import started
from tests.support.fake_tinker import FakeTinker
from tests.support.loopback import serving, tinker_variables
from tests.support.qwen_stand_in import save_tokenizer
from trainsmith.errors import Interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.models.loading import load_tokenizer
from trainsmith.models.sequences import Completion, Prompt, Trajectory
from trainsmith.policy import Policy, Update
from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.runs.planning import assignments
from trainsmith.runs.records import Checkpoint
from trainsmith.runs.run import open_run
from trainsmith.settings import resolve
from trainsmith.store.home import Home
from trainsmith.utils.seeds import provider_seed
from workers.addresses import address_slot

TURNS, EPISODE_TOKENS = 6, 60_000
MODEL, VOCABULARY = "Qwen/Qwen3.6-35B-A3B", 248_000
_CALL = "\n</think>\n\n<tool_call>\n<function={}>\n</function>\n</tool_call><|im_end|>"


class LongWinded:
    """A policy that thinks at length. It has only the methods that the stand-in needs."""

    def __init__(self, tokenizer: str, settings: dict[str, object]) -> None:
        self._tokenizer = load_tokenizer(tokenizer)
        self._turns = {
            provider_seed(assignment.sampling_seed(turn)): (turn, assignment.member)
            for assignment in assignments(resolve(settings), 0)
            for turn in range(TURNS)
        }
        self.trained = 0

    def initialise(self) -> Checkpoint:
        """The first checkpoint."""
        return Checkpoint(state="0", sampler="0")

    def sample(self, checkpoint: Checkpoint, prompt: Prompt, interrupt: Interrupt) -> Completion:
        """Random thinking that fills the turn's share of the episode, and one call."""
        turn, member = self._turns[prompt.seed]
        submits = turn == TURNS - 1 and member % 2
        call = self._tokenizer.encode(_CALL.format("submit_job" if submits else "list_files"))
        length = EPISODE_TOKENS * (turn + 1) // TURNS - len(prompt.tokens)
        rng = random.Random(prompt.seed)
        # Python shares the integers up to 256, which would flatter the memory.
        thinking = rng.choices(range(257, self._tokenizer.vocab_size), k=length - len(call))
        return Completion(thinking + call, [-rng.random() for _ in range(length)], cut_off=False)

    def logprobs(self, checkpoint: Checkpoint, batch: Sequence[Trajectory]) -> list[list[float]]:
        """The sampler's own logprobs."""
        return [trajectory.logprobs for trajectory in batch]

    def update(self, parent: Checkpoint, batch: Sequence[Trajectory], _: Interrupt) -> Update:
        """Count the batch's tokens, and train nothing."""
        self.trained = sum(len(trajectory.tokens) for trajectory in batch)
        return Update(Checkpoint(state="1", sampler="1"), 0)


def main() -> None:
    """Run the step, and print its largest event and its worker's peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        home, tokenizer = (
            Path(scratch, "home"),
            save_tokenizer(Path(scratch, "tokenizer"), VOCABULARY),
        )
        settings: dict[str, object] = {
            "seed": 0,
            "steps": 1,
            "tasks.variants": 1,
            "agent.policy": "tinker",
            "budget.usd": 1,
            **{f"tinker.{kind}_price": 0 for kind in ("prefill", "sample", "train")},
            "agent.model": MODEL,
            "agent.tokenizer": tokenizer,
            "agent.chat_format": "qwen3.6",
            "agent.thinking": True,
            "agent.max_turns": TURNS,
            "agent.max_context_tokens": 65_536,
            "agent.max_turn_tokens": 16_384,
        }
        policy = LongWinded(tokenizer, settings)
        with (
            serving(FakeTinker(cast(Policy, policy), MODEL).app) as url,
            started(home, "up", **tinker_variables(url)) as command,
        ):
            command.wait_until(lambda: "Start a run" in command.output)
            address = address_slot(Home(home)).read().address
            create_or_resume(Home(home).store, settings, "long")
            histories, largest = asyncio.run(_run(address))
            peak = _peak_memory(command.child("workers.models"))
        run = open_run("long", home)
        lengths = sorted(episode.usage().length for episode in run.step(0))
        print(f"{len(lengths)} episodes of {lengths[0]:,} to {lengths[-1]:,} tokens")
        print(f"trained on: {run.update(0).read().episodes} episodes, {policy.trained:,} tokens")
    print(f"largest event in {histories} histories, payloads included: {largest:,} bytes")
    print(f"peak RSS of the worker that sampled and updated: {peak / 1e9:.2f} GB")


async def _run(address: str) -> tuple[int, int]:
    client = await Client.connect(address)
    await client.execute_workflow("OuterLoop", id="long", task_queue=WORKFLOW_QUEUE)
    histories = [history async for history in client.list_workflows().map_histories()]
    return len(histories), max(event.ByteSize() for each in histories for event in each.events)


def _peak_memory(process: psutil.Process) -> int:
    """The kernel's own high-water mark, which no sampling can miss."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    main()
