"""One pass of the `sft` job's recipe over a family's rows, by one trainer, as a process.

Only the training loop is timed, in CPU seconds on one thread. Each model is then scored by the same
code on the test rows. The peers' settings are the fastest of those tried for TRL: float32, mixed
and pure bfloat16, and micro-batches of 2, 4 and 8 rows of like length. `torch.compile` is off: it
had not ended five steps after ten minutes on a busy machine.
"""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from benchmarks.teach.baselines import MODEL, read_task
from trainsmith.config import EvalConfig, JobLimits
from trainsmith.engine import sft
from trainsmith.engine.optimizer import with_lora
from trainsmith.engine.usage import JobUsage
from trainsmith.episode.eval_sets import evaluate
from trainsmith.errors import never_interrupt
from trainsmith.jobs import sft_job
from trainsmith.jobs.sft_data import Batches, ChatRow, as_trajectory, read_rows
from trainsmith.jobs.stages import TRAIN_ROWS, SftConfig
from trainsmith.jobs.task_files import task_files
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat, load_model, load_tokenizer
from trainsmith.models.projections import training_precision
from trainsmith.tasks.data.task import DataTask

LIMITS = JobLimits(base_models=(MODEL,), max_seq_len=1024, max_trained_tokens=10**7)


def built_in(model: Any, job: SftConfig, rows: list[ChatRow]) -> None:
    """The engine's loop, with the rendering of its rows."""
    batches = Batches(rows, load_chat(MODEL), job.batch_size, job.seq_len, job.data_seed)
    planned = list(islice(batches, job.max_steps))
    dtype = training_precision(model, supervised=True)
    sft.train(model, dtype, job, planned, JobUsage(LIMITS), lambda _: None, never_interrupt)


def trl(model: Any, job: SftConfig, rows: list[ChatRow]) -> None:
    """TRL's `SFTTrainer`. On a CPU it takes logits at every position, in float32."""
    from trl import SFTConfig, SFTTrainer

    _train(SFTTrainer, SFTConfig, model, job, rows, micro_batch=4, pad_to_multiple_of=None)


def transformers(model: Any, job: SftConfig, rows: list[ChatRow]) -> None:
    """The plain `Trainer`, which is faster than TRL's on a CPU."""
    from transformers import Trainer, TrainingArguments

    _train(Trainer, TrainingArguments, model, job, rows, micro_batch=job.batch_size)


def _train(
    trainer: Any,
    settings: Any,
    model: Any,
    job: SftConfig,
    rows: list[ChatRow],
    micro_batch: int,
    **more: Any,
) -> None:
    from datasets import Dataset, disable_progress_bars
    from transformers import DataCollatorForSeq2Seq, PrinterCallback

    disable_progress_bars()
    dtype = training_precision(model, supervised=True)
    tokenizer = load_tokenizer(MODEL)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    tokenized = [
        {
            "input_ids": t.tokens,
            "labels": [token if at in t.sampled else -100 for at, token in enumerate(t.tokens)],
        }
        for t in (as_trajectory(row, load_chat(MODEL)) for row in rows)
    ]
    with tempfile.TemporaryDirectory() as folder:
        given = settings(
            output_dir=folder,
            seed=job.data_seed,
            use_cpu=True,
            bf16=False,
            max_steps=job.max_steps,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=job.batch_size // micro_batch,
            train_sampling_strategy="group_by_length",
            optim="adamw_torch_fused",
            learning_rate=job.lr,
            lr_scheduler_type=job.scheduler,
            warmup_steps=job.warmup_steps,
            weight_decay=job.weight_decay,
            dataloader_pin_memory=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **more,
        )
        given.activation_checkpointing = given.gradient_checkpointing = False
        collate = DataCollatorForSeq2Seq(tokenizer)
        made = trainer(model, given, collate, Dataset.from_list(tokenized), None, tokenizer)
        made.remove_callback(PrinterCallback)
        made.train()


TRAINERS: dict[str, Callable[[Any, SftConfig, list[ChatRow]], None]] = {
    way.__name__: way for way in (built_in, trl, transformers)
}


def one_pass(task: DataTask, seed: int) -> tuple[Any, SftConfig, list[ChatRow]]:
    """A model with a new adapter, the job, and its rows."""
    rows = read_rows(task_files(task, LIMITS), [TRAIN_ROWS], LIMITS.max_dataset_rows)
    steps = math.ceil(len(rows) / sft_job.BATCH_SIZE)
    job = SftConfig.model_construct(
        base_model=MODEL,
        max_steps=steps,
        seq_len=LIMITS.max_seq_len,
        batch_size=sft_job.BATCH_SIZE,
        lr=sft_job.LEARNING_RATE,
        scheduler="cosine",
        warmup_steps=steps // 10,
        lora_rank=sft_job.LORA_RANK,
        data_seed=seed,
    )
    torch.manual_seed(seed)
    return with_lora(load_model(MODEL), job), job, rows


def main(way: str, family: str, seed: str) -> None:
    """Print the seconds and the score."""
    torch.set_num_threads(1)
    model, job, rows = one_pass(task := read_task(family), int(seed))
    began = time.process_time()
    TRAINERS[way](model, job, rows)
    seconds, chat = time.process_time() - began, load_chat(MODEL)
    # A new one, since a peer leaves its model in bfloat16 and with another `forward`.
    trained = with_lora(load_model(MODEL), job)
    trained.load_state_dict(model.state_dict())
    del model
    decoder = Decoder(trained.merge_and_unload(), chat.stop_tokens, temperature=0)
    score = evaluate(task, task.splits.test, chat, decoder.generate, EvalConfig(), seed=0).score
    print(json.dumps({"seconds": seconds, "score": score}))


if __name__ == "__main__":
    main(*sys.argv[1:])
