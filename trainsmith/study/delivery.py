"""Writes the model that `teach` chose as a Hugging Face folder, with its job and its scores."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from trainsmith.engine import WEIGHTS_FILE
from trainsmith.errors import TrainsmithError
from trainsmith.export.folder import deliver, empty_target
from trainsmith.job import INSTRUCTIONS, write_job
from trainsmith.models import load_chat, locate
from trainsmith.runs import Run
from trainsmith.study.findings import Json, lesson
from trainsmith.study.pupils import drop_other_weights, read_weights

SCORES_FILE = "scores.json"

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [trainsmith, reinforcement-learning]
---

# {name}

`{base_model}`, trained with GRPO by the job in `job/`. An agent (`{agent}`) wrote that job for
task {variant} of the family `{family}`.

| Score | Items | Value |
|---|---|---|
| This model | {fresh_items} fresh ones, which played no part in choosing it | {fresh:.3f} |
| `{base_model}`, untrained | The same | {before:.3f} |
| This model, as the best of {attempts} attempts | Those that it was chosen on | {chosen_on:.3f} |

Each score is from one sample an item, at temperature {temperature:g}. The last is too high on
average, since it is the highest of several. The model was given the question as a user message,
with the tools that `{scores_file}` lists.

`job/environment.py` was written by a model. Read it before you run it outside trainsmith's sandbox.
"""


def deliver_pupil(run: Run, folder: str | Path) -> Path:
    """`folder` must be new or empty. Only the weights come from the pod; the rest is the base's."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    found, target = lesson(run), empty_target(folder)
    if found["best"] is None:
        raise TrainsmithError(
            f"no attempt gave a trained model; see `trainsmith episodes {run.name}`"
        )
    best = run.episode(found["best"]["id"])
    (files, base_model), pupil = best.accepted_job(), best.pupil.read()
    with TemporaryDirectory(dir=target.parent, prefix=".teach-") as scratch:
        draft = Path(scratch)
        with (draft / WEIGHTS_FILE).open("wb") as file:
            file.writelines(read_weights(run.store, pupil))
        AutoConfig.from_pretrained(locate(base_model), dtype="float32").save_pretrained(draft)
        tokenizer, chat = AutoTokenizer.from_pretrained(locate(base_model)), load_chat(base_model)
        tokenizer.chat_template = chat.template
        tokenizer.save_pretrained(draft)
        sampling = {"do_sample": True, "temperature": run.config.eval.temperature, "top_k": 0}
        GenerationConfig(eos_token_id=sorted(chat.stop_tokens), **sampling).save_pretrained(draft)
        write_job({name: files[name] for name in files if name != INSTRUCTIONS}, draft / "job")
        tools = [tool.schema() for tool in best.assignment.task.tools]
        scores = {"format_version": 1, "seed": run.config.seed, **found, "tools": tools}
        (draft / SCORES_FILE).write_text(json.dumps(scores, indent=2))
        (draft / "README.md").write_text(_card(run, found), encoding="utf-8")
        deliver(draft, target)
    drop_other_weights(run, pupil)
    return target


def already_delivered(run: Run, folder: str | Path) -> bool:
    try:
        scores = json.loads((Path(folder).expanduser() / SCORES_FILE).read_text())
        return bool(scores["seed"] == run.config.seed and scores["best"] == lesson(run)["best"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _card(run: Run, found: Json) -> str:
    best = found["best"]
    return _CARD.format(
        name=run.name,
        agent=run.config.study.entrants[0],
        family=found["family"],
        variant=found["variant"],
        attempts=len(found["attempts"]),
        before=best["fresh_untrained"][best["base_model"]],
        temperature=run.config.eval.temperature,
        scores_file=SCORES_FILE,
        **best,
    )
