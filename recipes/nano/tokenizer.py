"""A byte-level BPE tokenizer and a terse chat template."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from trainsmith.models import tool_calls

END = "<|end|>"
ROLES = ["<|tools|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]

# Tools appear by name only: these models learn what a tool does from its traces, not its schema.
TEMPLATE = (
    "{% if tools %}<|tools|>{% for tool in tools %} {{ tool.function.name }}{% endfor %}<|end|>"
    "{% endif %}{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)

# No merge crosses these pieces. So apart from the two fixed parts of a call's frame, a token holds
# at most one word, three digits, or one run of punctuation and white space.
PIECES = r'\{"name": "|", "arguments": \{"?| ?[A-Za-z_]+|\d{1,3}|(?:\\n|[^A-Za-z_\d])+'


def train_tokenizer(texts: Iterable[str], vocabulary: int, context: int) -> Any:
    """Train a tokenizer of at most `vocabulary` tokens on the texts."""
    markers = [END, *ROLES, tool_calls.OPEN, tool_calls.CLOSE]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PIECES), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=10,
        special_tokens=markers,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_between(markers, texts), trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=END,
        pad_token=END,
        chat_template=TEMPLATE,
        model_max_length=context,
    )


def _between(markers: list[str], texts: Iterable[str]) -> Iterable[str]:
    for text in texts:
        for marker in markers:
            text = text.replace(marker, "\0")
        yield from text.split("\0")
