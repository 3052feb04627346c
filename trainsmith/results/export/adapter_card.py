"""The adapter's model card. It may be published, so it holds no seed, path or transcript."""

from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import ModelCardData

from trainsmith.config import AgentConfig
from trainsmith.models.loading import BASE_FOLDER, TINKER_FOLDER, is_bundled, locate
from trainsmith.policy.formats import hub_name
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged


def base_name(agent: AgentConfig) -> str:
    """The public name of the model that the agent's adapter applies to."""
    return _short(hub_name(agent))


def model_card(run: Run, steps: int) -> str:
    """The README of the adapter after that many steps."""
    config, agent = run.config, run.config.agent
    base = base_name(agent)
    on_hub = not Path(locate(hub_name(agent))).is_dir()
    header = ModelCardData(
        base_model=base if on_hub else None,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", "reinforcement-learning", "grpo", "trainsmith"],
    )
    links = [*((origin.run, origin.steps) for origin in run.lineage), (run.name, steps)]
    chain = (f"`{name}` ({done} step{'' if done == 1 else 's'})" for name, done in links)
    source = (
        f'ADAPTER + "/{BASE_FOLDER}"'
        if is_bundled(agent.model)
        else ascii(base if on_hub else f"path/to/{base}")
    )
    trainer, tinker_note = f"with torch and peft (the output layer at {agent.output_lr:g})", ""
    if agent.policy == "tinker":
        trainer = "on Tinker"
        tinker_note = f"\n`{TINKER_FOLDER}/` holds the same adapter in Tinker's own layout.\n"
    loss, sampler = "Importance-sampling loss", "N"
    if agent.overlap:
        loss, sampler = f"Importance-sampling loss clipped at {agent.clip:g}", "N - 1, or 0"
    warning = f"\n\n**{run.sandbox_warning}**" if run.sandbox_warning else ""
    return f"""\
---
{header.to_yaml()}
---

# {run.name}, checkpoint {steps}

A LoRA adapter for `{base}`, trained by trainsmith to write RL jobs that teach small models. It
expects trainsmith's system prompt and six tools. The code that it writes was shaped by a reward:
run it only in a sandbox.{warning}

```python
from peft import PeftModel
from transformers import AutoModelForCausalLM

ADAPTER = "path/to/this/folder"
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained({source}), ADAPTER)
```
{tinker_note}
## Training

- Lineage: {", then ".join(chain)}
- LoRA rank {agent.lora_rank}, learning rate {agent.lr:g}, trained {trainer}
- {loss}, with advantages centred within each group
- Episodes in a step: {config.tasks.per_step} x {config.tasks.group_size}
- Families: {", ".join(config.tasks.families)}, at the {config.tasks.level} level
- Models to teach: {", ".join(f"`{_short(model)}`" for model in config.job.base_models)}

## Rewards in training

Step N was sampled from checkpoint {sampler}. These are training rewards, not a held-out evaluation.
"Unchanged" is the most that a valid job earns by changing nothing.

| Step | Mean reward | Unchanged |
|---|---|---|
{"".join(_rows(run, steps))}"""


def _rows(run: Run, steps: int) -> Iterator[str]:
    for step in range(min(steps + 1, run.steps_done)):
        results = run.results(step)
        scores = mean(result.reward for result in results), unchanged(run.config.reward, results)
        cells = " | ".join("-" if score is None else f"{score:.3f}" for score in scores)
        yield f"| {step} | {cells} |\n"


def _short(model: str) -> str:
    """A folder is known by its last name alone."""
    folder = Path(locate(model))
    return folder.resolve().name if folder.is_dir() else model
