"""The jobs that the nano agent is shown: sound and unsound choices, and a few common mistakes.

Each choice is drawn on its own, without regard to the family or to any score. So the agent can
write a sound job, and cannot tell which one pays until it is trained.
"""

import random
from dataclasses import dataclass

from recipes.nano import outlines
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.tasks.loading import load_family
from trainsmith.types import JobFiles

# Each choice is drawn on its own, with these weights. 18% of jobs get the last three all right.
BASE_MODELS = {"nano-small": 50, "nano-large": 50}
STEPS = {"3": 50, "4": 50}
LEARNING_RATES = {"5e-4": 60, "1e-6": 20, "3e-2": 20}
DEPTHS = {"3, 4": 50, "1, 1": 50}
REWARDS = {"float(completion[-1]['content'] == answer)": 60, "1 / len(completion)": 40}
MISTAKE_RATE = 0.07


@dataclass(frozen=True)
class Mistake:
    """Writing `wrong` in place of `right` makes a job that the probe refuses."""

    file: str
    right: str
    wrong: str


MISTAKES = (
    Mistake(CONFIG, "seq_len = 192", "seq_len = 2048"),
    Mistake(CONFIG, "group_size = 8", "group_size = 1"),
    Mistake(ENVIRONMENT, "['content']", "['text']"),
    Mistake(ENVIRONMENT, "max_turns=", "max_turn="),
)

_CONFIG = """[prime_rl]
max_steps = {steps}
seq_len = 192
model.name = '{base_model}'
trainer.optim.lr = {lr}
orchestrator.batch_size = 32
orchestrator.group_size = 8
orchestrator.train.sampling.max_completion_tokens = 24
"""


@dataclass(frozen=True)
class Choices:
    """What differs between jobs. The defaults are those of a sound one."""

    base_model: str = "nano-large"
    steps: str = "4"
    lr: str = "5e-4"
    depth: str = "3, 4"
    reward: str = "float(completion[-1]['content'] == answer)"


def draw_choices(rng: random.Random) -> Choices:
    """Draw a job's choices. Every family gets the same mix, the held-out one too."""
    options = (BASE_MODELS, STEPS, LEARNING_RATES, DEPTHS, REWARDS)
    return Choices(*(rng.choices(list(each), list(each.values()))[0] for each in options))


def write_job(family: str, variant: int, choices: Choices) -> JobFiles:
    """The files of a job with these choices."""
    task = load_family(family).task(variant, "small")
    return {
        ENVIRONMENT: outlines.environment(family, task, choices.depth, choices.reward),
        CONFIG: _CONFIG.format(steps=choices.steps, base_model=choices.base_model, lr=choices.lr),
    }


def draw_mistakes(job: JobFiles, rng: random.Random) -> list[Mistake]:
    """Draw the mistakes to make in a job, which are usually none."""
    return [
        mistake
        for mistake in MISTAKES
        if rng.random() < MISTAKE_RATE and mistake.right in job[mistake.file]
    ]
