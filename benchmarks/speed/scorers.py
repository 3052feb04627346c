"""Answers a family's test rows with a trained model, one way or the other, as a process.

Loading is not timed. `generate` gets the rows in order of length, so that it pads little.
"""

import json
import sys
import time
from typing import Any

import torch

from benchmarks.teach import baselines
from trainsmith.config import EvalConfig
from trainsmith.episode.eval_sets import SHORT_ROWS, evaluate
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat, load_model, load_tokenizer
from trainsmith.tasks.data.task import DataTask

_BATCH = 50


def built_in(model: Any, name: str, task: DataTask) -> list[str]:
    """The eval's own loop, with its scoring and `teach`'s batches."""
    chat = load_chat(name)
    decoder = Decoder(model, chat.stop_tokens, temperature=0)
    config = EvalConfig(batch_size=SHORT_ROWS)
    score = evaluate(task, task.splits.test, chat, decoder.generate, config, seed=0)
    return [each.reply for each in score.replies]


def generate(model: Any, name: str, task: DataTask) -> list[str]:
    """transformers' `generate`, in batches."""
    tokenizer, rows = load_tokenizer(name), task.splits.test
    order = sorted(range(len(rows)), key=lambda n: len(tokenizer.encode(rows[n].question)))
    replies = baselines.generate(model, tokenizer, [rows[n] for n in order], _BATCH)
    return [reply for _, reply in sorted(zip(order, replies, strict=True))]


def main(way: str, family: str, name: str) -> None:
    """Print the CPU seconds and the replies."""
    torch.set_num_threads(1)
    model, task, _ = load_model(name), baselines.read_task(family), load_chat(name)
    began = time.process_time()
    replies = {"built_in": built_in, "generate": generate}[way](model, name, task)
    print(json.dumps({"seconds": time.process_time() - began, "replies": replies}))


if __name__ == "__main__":
    main(*sys.argv[1:])
