"""The other ways to answer a family's test rows. Each runs as a process, and prints its replies.

Those that learn get every row of the training file, of which `teach` holds a fifth back.

Plain PEFT has LoRA rank 16 on all linear layers, batches of 16, and a learning rate of 1e-3 that
falls linearly. TF-IDF counts words, pairs of words and runs of letters.
"""

import json
import random
import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from tests.support.serving import served
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat, load_model
from trainsmith.models.sequences import Prompt
from trainsmith.tasks import Item
from trainsmith.tasks.copies import pin
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.loading import data_task

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHOTS, PEFT_EPOCHS, PEFT_BATCH = 10, 2, 16
_REPLY_TOKENS, _EVAL_BATCH = 64, 25


def read_task(family: str) -> DataTask:
    """The task of a data family's TOML file."""
    if (task := data_task(pin(family))) is None:
        raise SystemExit(f"{family} is not a family of data")
    return task


def tf_idf(task: DataTask) -> list[str]:
    """Logistic regression on words, pairs of words and runs of letters."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    words, rows = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), _all_rows(task)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LogisticRegression(C=10, max_iter=1000))
    model.fit([row.question for row in rows], [row.right_reply for row in rows])
    return list(map(str, model.predict([row.question for row in task.splits.test])))


def few_shot(task: DataTask) -> list[str]:
    """The description, any labels, and examples with different answers as earlier turns."""
    labels = f" The labels are: {', '.join(task.scorer.labels)}." if task.scorer.labels else ""
    shots = list({row.right_reply: row for row in task.splits.train}.values())[:SHOTS]
    opening = [{"role": "system", "content": task.description + labels}]
    opening += chain.from_iterable(map(_exchange, shots))
    chat, replies = load_chat(MODEL), list[str]()
    decoder = Decoder(load_model(MODEL), chat.stop_tokens, temperature=0)
    for rows in _batches(task.splits.test, _EVAL_BATCH):
        prompts = [chat.prompt(opening + row.messages, []) for row in rows]
        done = decoder.generate([Prompt(n, p, _REPLY_TOKENS, 0) for n, p in enumerate(prompts)])
        replies += (chat.text(completion.tokens) for completion in done)
    return replies


def plain_peft(task: DataTask, epochs: str | int = PEFT_EPOCHS, seed: str | int = 0) -> list[str]:
    """What a short script does: LoRA on every linear layer, with the loss on the answer alone."""
    from peft import LoraConfig, get_peft_model
    from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(int(seed))
    (model, tokenizer), rows, rng = _load(MODEL), _all_rows(task), random.Random(int(seed))
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    orders = (rng.sample(rows, len(rows)) for _ in range(int(epochs)))
    batches = [batch for order in orders for batch in _batches(order, PEFT_BATCH)]
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, len(batches))
    for batch in batches:
        prompts = [_prompt(tokenizer, row) for row in batch]
        answers = [row.right_reply + tokenizer.eos_token for row in batch]
        inputs = tokenizer(
            list(map(str.__add__, prompts, answers)), padding=True
        ).convert_to_tensors("pt")
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        for row, tokens in zip(labels, tokenizer(prompts)["input_ids"], strict=True):
            row[: len(tokens)] = -100
        model(**inputs, labels=labels).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return generate(model.merge_and_unload(), tokenizer, task.splits.test)


def in_transformers(task: DataTask, folder: str) -> list[str]:
    """A model that `teach` handed back, with none of trainsmith's own decoding."""
    return generate(*_load(folder), task.splits.test)


def in_llama_cpp(task: DataTask, folder: str) -> list[str]:
    """The same as Q8_0, given bare messages."""
    with served(Path(folder), torch.get_num_threads()) as ask:
        return [ask([row.messages[-1]])["content"] for row in task.splits.test]


def _all_rows(task: DataTask) -> list[Item]:
    return [*task.splits.train, *task.splits.dev, *task.splits.hidden]


def _batches(rows: list[Item], size: int) -> list[list[Item]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _exchange(row: Item) -> list[dict[str, str]]:
    return [*row.messages, {"role": "assistant", "content": row.right_reply}]


def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name, padding_side="right")


def _prompt(tokenizer: Any, row: Item) -> str:
    form = {"add_generation_prompt": True, "tokenize": False}
    return str(tokenizer.apply_chat_template(row.messages, **form))


def generate(model: Any, tokenizer: Any, items: list[Item], batch: int = _EVAL_BATCH) -> list[str]:
    """The greedy replies of transformers' `generate`."""
    replies = []
    for rows in _batches(items, batch):
        prompts = [_prompt(tokenizer, row) for row in rows]
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=_REPLY_TOKENS, do_sample=False)
        new = output[:, inputs["input_ids"].shape[1] :]
        replies += tokenizer.batch_decode(new, skip_special_tokens=True)
    return replies


if __name__ == "__main__":
    name, family, *more = sys.argv[1:]
    ways: list[Callable[..., list[str]]] = [
        tf_idf,
        few_shot,
        plain_peft,
        in_transformers,
        in_llama_cpp,
    ]
    print(json.dumps({way.__name__: way for way in ways}[name](read_task(family), *more)))
