"""The jobs that both trainers are given, and what is noted of each run."""

from dataclasses import dataclass

from tests.support.example_jobs import example_job
from tests.support.smol import MODEL as SMOL
from trainsmith.config import JobLimits
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.types import JobFiles

LIMITS = JobLimits(base_models=("nano-large", SMOL), max_seq_len=1024)

# The scaffold's task, with tools that need no state, since TRL's plain tools can have none.
_STOCK = '''\
import random
import re

import verifiers as vf
from datasets import Dataset

GOODS = "apples bricks candles drums forks gloves hats kites lamps maps nails oars pens ropes socks"
STOCK = {goods: random.randrange(10, 100) for goods in [*GOODS.split(), "tents", "vases", "wheels"]}

def stock(goods: str) -> str:
    """Return how many are in stock."""
    return str(STOCK.get(goods, "Error: no such goods"))

def reward(completion, answer):
    return float(re.findall(r"\\w+", completion[-1]["content"] or "")[-1:] == [answer])

def load_environment():
    rows = [dict(question=f"How many {g} are in stock?", answer=str(n)) for g, n in STOCK.items()]
    rubric = vf.Rubric(funcs=[reward])
    return vf.ToolEnv(dataset=Dataset.from_list(rows), tools=[stock], rubric=rubric, max_turns=2)
'''
# The smol preset's fixed job, cut to the steps that TRL ends in a few minutes.
_SMOL_CONFIG = f"""\
[prime_rl]
max_steps = 4
seq_len = 1024
model.name = "{SMOL}"
trainer.optim.lr = 3e-4
trainer.model.lora.rank = 8
orchestrator.batch_size = 16
orchestrator.group_size = 4
orchestrator.train.sampling.max_completion_tokens = 48
"""


@dataclass(frozen=True)
class Workload:
    """One job for both trainers. `micro_batch` and `cache` are the fastest found for TRL."""

    files: JobFiles
    seeds: int
    micro_batch: int
    cache: str | None


@dataclass(frozen=True)
class Run:
    """One training run. `curve` has the mean reward of each step."""

    seconds: float
    sampled_tokens: int
    curve: list[float]


WORKLOADS = {
    "nano": Workload(example_job("calc_chain"), 5, micro_batch=16, cache=None),
    "smol": Workload({ENVIRONMENT: _STOCK, CONFIG: _SMOL_CONFIG}, 1, micro_batch=2, cache="static"),
}
