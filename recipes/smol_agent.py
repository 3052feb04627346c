"""Rebuilds `smol-agent`: a LoRA adapter that teaches SmolLM2-135M-Instruct the agent's calls.

Its episodes are generated from the model-written tasks and edits below, and are answered by the
real tools and the real probe. The edits are drawn at random, so it learns nothing of which help.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import save_file

from trainsmith.config import RunConfig
from trainsmith.engine import sft
from trainsmith.engine.optimizer import with_lora
from trainsmith.engine.usage import JobUsage
from trainsmith.episode.agent.prompt import opening_files, opening_messages, verdict_message
from trainsmith.episode.agent.tools import SCHEMAS, SUBMIT, apply_reply
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.errors import never_interrupt
from trainsmith.jobs.probe import check_job
from trainsmith.jobs.sft_data import Batch
from trainsmith.jobs.stages import SftConfig
from trainsmith.models.loading import ADAPTER, ADAPTER_CONFIG, BUNDLED, load_chat, load_model
from trainsmith.models.projections import training_precision
from trainsmith.models.sequences import Trajectory
from trainsmith.models.tool_calls import ToolCall
from trainsmith.sandbox.folders import CONFIG
from trainsmith.settings import resolve
from trainsmith.tasks import Item
from trainsmith.tasks.data.splits import split_rows
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.scorers import choose_scorer
from trainsmith.types import Training

NAME, BASE = "smol-agent", "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, EPISODES_PER_STEP, CORRECTION_RATE = 70, 4, 0.1
JOB = SftConfig.model_validate(
    {
        "model.name": BASE,
        "max_steps": STEPS,
        "data.seq_len": 8192,
        "optim.lr": 3e-3,
        "scheduler.type": "cosine",
        "scheduler.warmup_steps": 5,
        "model.lora.rank": 4,
        "model.lora.alpha": 16.0,
    }
)

# By the key of a line. A batch only shrinks, since the starting job fills its limit.
EDITS = {
    "optim.lr": ("0.0001", "0.0003", "0.0005", "0.002", "0.003", "0.005"),
    "model.lora.rank": ("2", "4", "8", "32", "64"),
    "data.batch_size": ("2", "4", "6"),
    "scheduler.warmup_steps": ("0", "1", "3", "5"),
}
# What the probe refuses. These stand for sampling errors, and only their correction is learned.
MISTAKES = {"optim.lr": "0", "model.lora.rank": "0", "data.batch_size": "512"}

SUBMISSION = ToolCall(SUBMIT, {})

_THINGS = ("parcel", "invoice", "router", "ticket", "bicycle", "lease", "passport", "oven", "boat")
_TROUBLES = ("is late", "was lost", "arrived broken", "costs too much", "needs a new address")
_OPENINGS = ("", "Hello, ", "I think ", "Can you help? ", "Sorry to write again, but ")
_ANSWERS: dict[str, Callable[[str, str, int], str]] = {
    "Say what the message is about.": lambda thing, _, __: f"{thing}_question",
    "Classify the complaint.": lambda _, trouble, __: trouble.replace(" ", "_"),
    "Is it urgent?": lambda _, __, days: "yes" if days > 40 else "no",
    "Extract the fields as JSON.": lambda thing, _, days: json.dumps({"item": thing, "days": days}),
    "How many hours has the customer waited?": lambda _, __, days: str(24 * days),
    "Write a short reply.": lambda thing, _, days: f"We are sorry that {days} days have passed.",
}


def main() -> None:
    """Train the adapter and save it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=BUNDLED / NAME)
    arguments = parser.parse_args()
    # The order of floating-point sums, and so the weights, would depend on the thread count.
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    rng, model = random.Random(arguments.seed), with_lora(load_model(BASE), JOB)
    batches = [_batch(rng) for _ in range(STEPS)]
    dtype = training_precision(model, supervised=True)
    sft.train(model, dtype, JOB, batches, JobUsage(RunConfig().job), _show, never_interrupt)
    arguments.out.mkdir(parents=True, exist_ok=True)
    weights = get_peft_model_state_dict(model)
    save_file({name: weight.half() for name, weight in weights.items()}, arguments.out / ADAPTER)
    settings = {
        "peft_type": "LORA",
        "base_model_name_or_path": BASE,
        "r": JOB.lora_rank,
        "lora_alpha": JOB.lora_alpha,
        "target_modules": sorted({name.split(".")[-3] for name in weights}),
    }
    (arguments.out / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")


def _show(training: Training) -> None:
    print(f"step {len(training.losses)} of {STEPS}: loss {training.losses[-1]:.3f}", flush=True)


def _batch(rng: random.Random) -> Batch:
    """Episodes of one task, so that its long prompt is computed once."""
    task = _task(rng)
    limits = {"job.max_trained_tokens": rng.choice((3000, 6000, 6000, 20_000))}
    config = resolve({"preset": "smol", "agent.max_turns": rng.choice((4, 4, 6, 30)), **limits})
    episodes = [_episode(rng, task, config) for _ in range(EPISODES_PER_STEP)]
    return Batch(sorted(episodes, key=lambda episode: episode.tokens), [])


def _task(rng: random.Random) -> DataTask:
    description, answer = rng.choice(list(_ANSWERS.items()))
    things, items = rng.sample(_THINGS, rng.randint(3, len(_THINGS))), []
    for _ in range(rng.randint(100, 1200)):
        thing, trouble, days = rng.choice(things), rng.choice(_TROUBLES), rng.randint(2, 90)
        question = f"{rng.choice(_OPENINGS)}my {thing} {trouble}, and it has been {days} days."
        items.append(Item(question, answer(thing, trouble, days)))
    return DataTask(description, split_rows(items), choose_scorer([i.answers for i in items], None))


def _episode(rng: random.Random, task: DataTask, config: RunConfig) -> Trajectory:
    chat, workspace = load_chat(BASE, False), Workspace(opening_files(task, config), config.agent)
    episode = Trajectory(chat.prompt(opening_messages(task, 0, config), SCHEMAS))
    lines = dict(line.split(" = ") for line in workspace.files[CONFIG].splitlines()[1:])
    calls = list(_edits(rng, lines))
    if rng.random() < CORRECTION_RATE:
        key, wrong = rng.choice(list(MISTAKES.items()))
        episode.tokens += (said := chat.reply("", [_edit(key, lines[key], wrong), SUBMISSION]))
        told, _ = apply_reply(chat.parse(said), False, workspace, {})
        told.append(verdict_message(check_job(workspace.files, config, task)))
        episode.tokens += chat.continuation(episode.tokens, told)
        calls = [_edit(key, wrong, lines[key])]
    said = chat.reply("", [*calls, SUBMISSION])
    episode.add_sampled(said, [0.0] * len(said))
    told, submitted = apply_reply(chat.parse(said), False, workspace, {})
    if not submitted or any(answer["content"].startswith("Error") for answer in told):
        raise RuntimeError(f"the tools refuse a generated turn: {told}")
    return episode


def _edits(rng: random.Random, lines: dict[str, str]) -> Iterator[ToolCall]:
    """Half of the episodes change the learning rate, and half one other line."""
    first, *others = EDITS
    for key in (first, rng.choice(others)):
        if rng.random() < 0.5:
            yield _edit(key, lines[key], rng.choice([v for v in EDITS[key] if v != lines[key]]))


def _edit(key: str, old: str, new: str) -> ToolCall:
    name = key.rpartition(".")[2]
    change = {"old": f"{name} = {old}", "new": f"{name} = {new}"}
    return ToolCall("edit_file", {"path": CONFIG, **change})


if __name__ == "__main__":
    main()
