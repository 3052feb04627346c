"""Supervised training on the intents, against TRL's `SFTTrainer` and transformers' `Trainer`.

All three make one pass with the `sft` job's recipe. `trainers.py` has their settings.
"""

import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.speed import trainers
from benchmarks.speed.comparison import (
    gigabytes,
    in_turns,
    intents,
    listed,
    print_table,
    ratio,
    run_module,
    run_part,
)
from benchmarks.teach.baselines import MODEL, read_task
from benchmarks.usage import Usage, kept
from trainsmith.jobs.sft_data import Batches
from trainsmith.models.loading import load_chat
from trainsmith.models.projections import projection, training_precision

_NAMES = {"trl": "TRL", "transformers": "transformers' Trainer", "built_in": "Built-in"}
_PROFILED_STEPS = 8
# By a word in the name of torch's operation. The rest work on one element at a time.
_KINDS = {
    "mm": "matrix products",
    "linear_pointwise": "matrix products",
    "attention": "attention",
    "copy": "copies and conversions",
    "adamw": "the optimizer",
}


def main(work: Path, repeats: int) -> None:
    """Print each trainer's time and score, and where the built-in one's time goes."""
    family = intents(work)
    runs: dict[str, list[tuple[Any, Usage]]] = defaultdict(list)
    turns = list(in_turns(list(_NAMES), repeats))

    def train(seed: int, way: str) -> tuple[Any, Usage]:
        file = work / f"supervised-{way}-{seed}.json"
        return kept(file, run_module, trainers.__name__, way, family, seed)

    # Each seed has a core to itself.
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        for found in cores.map(
            lambda n: {w: train(n, w) for s, w in turns if s == n}, range(repeats)
        ):
            for way, run in found.items():
                runs[way].append(run)
    seconds = {way: [found["seconds"] for found, _ in each] for way, each in runs.items()}
    print_table(
        ("Trainer", "Core-seconds a pass", "Times ours", "Accuracy", "GB"),
        [
            (
                name,
                listed(seconds[way]),
                ratio(seconds[way], seconds["built_in"]),
                listed([found["score"] for found, _ in runs[way]], 3),
                gigabytes([usage for _, usage in runs[way]]),
            )
            for way, name in _NAMES.items()
        ],
    )
    _print_profile(family)


def _print_profile(family: Path) -> None:
    torch.set_num_threads(1)
    model, job, rows = trainers.one_pass(read_task(str(family)), seed=0)
    job = job.model_copy(update={"max_steps": _PROFILED_STEPS, "warmup_steps": 0})
    # The first time compiles the kernels.
    trainers.built_in(model, job, rows)
    with torch.profiler.profile() as profile:
        trainers.built_in(model, job, rows)
    shares: Counter[str] = Counter()
    for event in profile.key_averages():
        kinds = (kind for word, kind in _KINDS.items() if word in event.key)
        shares[next(kinds, "norms, activations and the rest")] += event.self_cpu_time_total
    listing = (f"{kind} {each / shares.total():.0%}" for kind, each in shares.most_common())
    print(f"Its time goes to {', '.join(listing)}.")

    batches = islice(Batches(rows, load_chat(MODEL), job.batch_size, job.seq_len, 0), job.max_steps)
    tokens = answers = 0
    for batch in batches:
        # A row's last token is only predicted.
        tokens += batch.tokens - len(batch.rows)
        answers += sum(len(row.sampled) for row in batch.rows)
    head = model.get_output_embeddings().weight.numel()
    body = sum(p.numel() for p in model.parameters() if not p.requires_grad) - head
    # Each frozen weight is multiplied and added once on the way forward, and once on the way back.
    needed, dtype = 4 * (body * tokens + head * answers), training_precision(model, supervised=True)
    rates = [_matrix_rate(dtype)]
    began = time.process_time()
    trainers.built_in(model, job, rows)
    ours = needed / (time.process_time() - began)
    peak = fmean([*rates, _matrix_rate(dtype)])
    print(
        f"Counting the base model's products alone, it does {ours / 1e9:.0f} GFLOPS on one core: "
        f"{ours / peak:.0%} of the {peak / 1e9:.0f} that a large product in {dtype} reaches."
    )


def _matrix_rate(dtype: torch.dtype, size: int = 1024, times: int = 200) -> float:
    multiply = projection(torch.nn.Linear(size, size, bias=False).requires_grad_(False), dtype)
    multiply(rows := torch.randn(size, size).to(dtype))
    began = time.process_time()
    for _ in range(times):
        multiply(rows)
    return 2 * size**3 * times / (time.process_time() - began)


if __name__ == "__main__":
    run_part(main, __doc__)
