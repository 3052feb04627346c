"""A small tokenizer with the make-up of Qwen's: byte-level BPE, NFC and the same markup tokens."""

import json
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from transformers import PreTrainedTokenizerFast

from trainsmith.jobs.files import template_files

_CONTROL = (
    "endoftext",
    "im_start",
    "im_end",
    "vision_start",
    "vision_end",
    "image_pad",
    "video_pad",
)
# Qwen does not mark these as special, so `split_special_tokens` would not keep them as text.
_TAGS = ("think", "tool_call", "tool_response")


def save_tokenizer(folder: Path, padding: int = 0) -> str:
    """`padding` adds that many made-up tokens, so that it takes as much memory as a real one."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    # Qwen keeps line breaks together, whatever follows them.
    lines = pre_tokenizers.Split(Regex(r"\n+"), "isolated")
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([lines, letters])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(template_files().values(), trainer)
    learned = json.loads(tokenizer.to_str())["model"]
    vocabulary, merges = learned["vocab"], list(map(tuple, learned["merges"]))
    words = ("".join(word) for size in (2, 3, 4) for word in product(ascii_lowercase, repeat=size))
    for word in islice((word for word in words if word not in vocabulary), padding):
        vocabulary[word] = len(vocabulary)
        merges.append((word[:-1], word[-1]))
    tokenizer.model = models.BPE(vocabulary, merges)
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _CONTROL])
    tags = [f"<{slash}{name}>" for name in _TAGS for slash in ("", "/")]
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>").save_pretrained(
        folder
    )
    return str(folder)
