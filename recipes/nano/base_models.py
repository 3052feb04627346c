"""The two models that jobs train: taught from solver traces that often give up early.

So the skill is latent, and reinforcement learning on the right data can draw it out.

The traces come from the generators of the hidden items, under other seeds, and include `triage`. A
question's wording may recur among the hidden items, but with a new world and so a new answer.
"""

import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from recipes.nano import FAMILIES, VARIANTS
from recipes.nano.pretrain import Conversation, Shape, Turn, pretrain
from recipes.nano.tokenizer import train_tokenizer
from trainsmith.models.tool_calls import ToolCall
from trainsmith.tasks import solver_trace
from trainsmith.tasks.loading import load_family
from trainsmith.utils.seeds import derive_seed

DEPTHS = (1, 2, 3, 3, 4, 4)
WRONG_ANSWER_RATE = 0.04
# Each model's shape, and its traces' chance of giving up before each call after the first.
MODELS = {
    "nano-small": (Shape(layers=2, width=64, steps=2600, batch=48), 0.56),
    "nano-large": (Shape(layers=3, width=80, steps=2600, batch=48), 0.27),
}


def build(name: str, seed: int, out: Path) -> None:
    """Generate the traces, train a tokenizer and one base model on them, and save both."""
    shape, give_up_rate = MODELS[name]
    rng = random.Random(derive_seed(seed, name))
    traces = [_trace(rng, give_up_rate) for _ in range(shape.steps * shape.batch)]
    texts = (text for trace in traces[:20_000] for text in trace.texts())
    tokenizer = train_tokenizer(texts, vocabulary=1280, context=1024)
    pretrain(traces, tokenizer, shape, seed, out / name)


def _trace(rng: random.Random, give_up_rate: float) -> Conversation:
    variant, depth = rng.randrange(VARIANTS), rng.choice(DEPTHS)
    whole: Any = load_family(rng.choice(FAMILIES)).task(variant, "small")
    task = replace(whole, depth=(depth, depth))
    item = task.item(rng)
    steps, _, _ = solver_trace(task, item)
    trace = Conversation([tool.schema() for tool in task.tools])
    told = {"role": "user", "content": item.question}
    for name, arguments, result in steps:
        if trace.turns and rng.random() < give_up_rate:
            break
        trace.turns.append(Turn([told], str(ToolCall(name, arguments))))
        told = {"role": "tool", "content": result}
    answer = task.item(rng).answer if rng.random() < WRONG_ANSWER_RATE else told["content"]
    trace.turns.append(Turn([told], answer))
    return trace
