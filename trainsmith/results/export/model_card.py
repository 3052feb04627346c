"""The README of a trained model's folder: its scores, and the commands that serve it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from trainsmith.config import EvalConfig
from trainsmith.episode.breakdown import interval
from trainsmith.models.loading import is_bundled

SCORES_FILE = "scores.json"

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [trainsmith]
---

# {name}

`{base_model}`, trained by the job in `job/`. {origin}

## Scores

| Replies of | Scored on | Score | 95% interval |
|---|---|---|---|
{rows}

{sampling} `{scores_file}` has these figures, and any by label.

## Use it

Send the question as a user message. The chat template adds the task's system prompt if it has one,
and the folder's settings decode as the model was scored.
{form}

With transformers 4 or 5:

```python
from transformers import pipeline

model = pipeline("text-generation", {folder!r})
replies = model([{{"role": "user", "content": "YOUR QUESTION"}}], {settings})
print(replies[0]["generated_text"][-1]["content"])
```
{llama_cpp}{warning}"""

_LLAMA_CPP = """
With [llama.cpp](https://github.com/ggml-org/llama.cpp). Its source has the converter, which needs
torch, transformers 4 and sentencepiece.

```sh
python convert_hf_to_gguf.py {quoted} --outtype f32 --outfile model.gguf
llama-server --model model.gguf --jinja --n-predict {max_tokens}
curl http://127.0.0.1:8080/v1/chat/completions --header 'Content-Type: application/json' \\
    --data '{{"messages": [{{"role": "user", "content": "YOUR QUESTION"}}]}}'
```
"""

_WARNING = """
`job/environment.py` is code, and may have been written by a model. Read it before you run it
outside trainsmith's sandbox.
"""


@dataclass(frozen=True)
class CardRow:
    """One line of the table of scores. `source` says what the `items` are, as in "test rows"."""

    who: str
    score: float
    items: int
    source: str

    def __str__(self) -> str:
        low, high = interval(self.score, self.items)
        scored_on = f"{self.items:,} {self.source}"
        return f"| {self.who} | {scored_on} | {self.score:.3f} | {low:.3f} to {high:.3f} |"


def score_rows(
    score: float, untrained: Mapping[str, float], constant: float | None, items: int, source: str
) -> list[CardRow]:
    """The card's rows: the trained model beside its baselines, all on the same items."""
    scores = {"This model": score} | {f"`{name}`, untrained": untrained[name] for name in untrained}
    if constant is not None:
        scores["Always the commonest answer"] = constant
    return [CardRow(who, value, items, source) for who, value in scores.items()]


def model_card(
    folder: str,
    base_model: str,
    origin: str,
    rows: list[CardRow],
    sampling: EvalConfig,
    form: str,
    has_code: bool,
) -> str:
    """The README of a trained model's folder.

    `origin` is a sentence on where the job came from, and `form` one on how to ask the model.
    """
    temperature, max_tokens = sampling.temperature, sampling.max_turn_tokens
    llama_cpp = _LLAMA_CPP.format(quoted=shlex.quote(f"./{folder}"), max_tokens=max_tokens)
    return _CARD.format(
        name=" ".join(folder.split()),
        folder=f"./{folder}",
        # The pipeline of transformers 4 has defaults of its own for these.
        settings=f"max_new_tokens={max_tokens}"
        + (f", temperature={temperature}" if temperature else ""),
        # The converter does not know the nano models' tokenizer.
        llama_cpp="" if is_bundled(base_model) else llama_cpp,
        base_model=base_model,
        origin=origin,
        rows="\n".join(map(str, rows)),
        sampling=f"Each reply was sampled at temperature {temperature:g}."
        if temperature
        else "Each reply was greedy.",
        scores_file=SCORES_FILE,
        form=form,
        warning=_WARNING if has_code else "",
    )
