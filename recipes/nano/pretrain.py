"""Trains a tiny Qwen3 from scratch on conversations, with the loss on the assistant's tokens."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from trainsmith.models.chat import ChatFormat, Message, ToolSchema

IGNORED = -100
_PARTS = 3

# Tokens, and their labels.
Encoded = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Turn:
    """What the model is told, and its reply. An unlearned reply is context only."""

    told: list[Message]
    reply: str
    learned: bool = True


@dataclass
class Conversation:
    """One training example: the tools on offer, and its turns."""

    tools: list[ToolSchema]
    turns: list[Turn] = field(default_factory=list)

    def texts(self) -> Iterator[str]:
        """All its text, to train a tokenizer on."""
        yield "".join(f" {tool['name']}" for tool in self.tools)
        for turn in self.turns:
            yield from (message["content"] for message in turn.told)
            yield turn.reply


@dataclass(frozen=True)
class Shape:
    """The size of a model and of its training."""

    layers: int
    width: int
    steps: int
    batch: int


def encode(conversation: Conversation, tokenizer: Any, chat: ChatFormat) -> Encoded:
    """A conversation's tokens and labels, appended turn by turn as in a rollout."""
    tokens: list[int] = []
    labels: list[int] = []
    for turn in conversation.turns:
        told = (
            chat.continuation(tokens, turn.told)
            if tokens
            else chat.prompt(turn.told, conversation.tools)
        )
        reply = [*tokenizer.encode(turn.reply), tokenizer.eos_token_id]
        tokens += told + reply
        labels += [IGNORED] * len(told) + (reply if turn.learned else [IGNORED] * len(reply))
    return tokens, labels


def pretrain(
    conversations: Sequence[Conversation], tokenizer: Any, shape: Shape, seed: int, folder: Path
) -> None:
    """Train a new model on the conversations, and save it with its tokenizer in `folder`."""
    torch.manual_seed(seed)
    model = _new_model(tokenizer, shape)
    print(f"{folder.name}: {model.num_parameters():,} parameters, {len(tokenizer)} tokens")
    matrices = [p for name, p in model.named_parameters() if name.endswith("_proj.weight")]
    others = [p for name, p in model.named_parameters() if not name.endswith("_proj.weight")]
    optimizers = [
        torch.optim.Muon(matrices, lr=4e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, lr=4e-3, betas=(0.9, 0.95), weight_decay=0.0),
    ]

    def rate(step: int) -> float:
        return min((step + 1) / 30, 1.0, (shape.steps - step) / (0.5 * shape.steps))

    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, rate) for optimizer in optimizers]
    chat = ChatFormat(tokenizer)
    encoded = [encode(conversation, tokenizer, chat) for conversation in conversations]
    batches = _batches(encoded, shape.batch, random.Random(seed))
    losses = []
    for step in range(1, shape.steps + 1):
        losses.append(_backward(model, next(batches)))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % 100 == 0:
            print(f"{folder.name}: step {step}, loss {sum(losses[-100:]) / 100:.4f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _new_model(tokenizer: Any, shape: Shape) -> Any:
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=2 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=shape.width // 4,
        max_position_embeddings=tokenizer.model_max_length,
        tie_word_embeddings=False,
        eos_token_id=tokenizer.eos_token_id,
    )
    return Qwen3ForCausalLM(config)


def _batches(encoded: list[Encoded], size: int, rng: random.Random) -> Iterator[list[Encoded]]:
    while True:
        rng.shuffle(encoded)
        for start in range(0, len(encoded) - size + 1, size):
            yield encoded[start : start + size]


def _backward(model: Any, batch: list[Encoded]) -> float:
    """The batch's mean loss. Rows of like length go together, so that little of it is padding."""
    batch = sorted(batch, key=lambda row: len(row[0]))
    count = sum(label != IGNORED for _, labels in batch for label in labels)
    size, total = -(-len(batch) // _PARTS), 0.0
    for start in range(0, len(batch), size):
        rows = batch[start : start + size]
        width = len(rows[-1][0])
        # Padding is on the right, so causal attention never sees it.
        tokens = torch.tensor([tokens + [0] * (width - len(tokens)) for tokens, _ in rows])
        labels = torch.tensor([labels + [IGNORED] * (width - len(labels)) for _, labels in rows])
        wanted = labels[:, 1:] != IGNORED
        hidden = model.model(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
        logits = model.lm_head(hidden[wanted])
        loss = torch.nn.functional.cross_entropy(logits, labels[:, 1:][wanted], reduction="sum")
        (loss / count).backward()
        total += loss.item() / count
    return total
