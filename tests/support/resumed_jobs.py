"""Small jobs whose weights come out otherwise if a resume forgets anything."""

import json

from trainsmith.config import JobLimits, SandboxConfig
from trainsmith.engine import TrainRequest

LORA = "model.lora = {rank = 2, dropout = 0.2}\n"
RL_LORA = f"trainer.{LORA}"
# Its rewards rest on a counter, on module-level draws, and on all that the model has said.
_ENVIRONMENT = """\
import itertools
import random

import numpy
import verifiers as vf
from datasets import Dataset

COUNT, SAID = itertools.count(), []

def add(a: int, b: int) -> int:
    '''Return the sum.'''
    return a + b + random.randrange(3)

def reward(completion):
    SAID.append(len(str(completion[0]["content"])) + len(completion))
    return (next(COUNT) % 3 + sum(SAID) % 5) * random.random() + numpy.random.rand()

def load_environment():
    rows = [{"question": f"Start with {n}, plus 2."} for n in range(5)]
    rubric = vf.Rubric(funcs=[reward])
    return vf.ToolEnv(dataset=Dataset.from_list(rows), tools=[add], rubric=rubric, max_turns=2)
"""


def rl_job(steps, more=""):
    config = (
        f"[prime_rl]\nmodel.name = 'nano-small'\nmax_steps = {steps}\nseq_len = 192\n"
        "trainer.optim.lr = 1e-4\norchestrator.batch_size = 4\norchestrator.group_size = 2\n"
        f"orchestrator.train.sampling.max_completion_tokens = 12\n{more}"
    )
    return {"config.toml": config, "environment.py": _ENVIRONMENT}


def sft_job(steps, more="", then=None):
    said = [[("user", f"Start with {n}."), ("assistant", str(n % 7))] for n in range(7)]
    rows = [{"messages": [{"role": role, "content": text} for role, text in row]} for row in said]
    config = (
        f"[sft]\nmodel.name = 'nano-small'\nmax_steps = {steps}\ndata.name = 'rows.jsonl'\n"
        f"data.batch_size = 4\noptim.lr = 1e-4\n{more}{then['config.toml'] if then else ''}"
    )
    return (then or {}) | {"config.toml": config, "rows.jsonl": "\n".join(map(json.dumps, rows))}


def request_for(files, limits=None, **more):
    """It saves every step, unless told otherwise."""
    limits, more = JobLimits(**{"max_steps": 99} | (limits or {})), {"checkpoint_seconds": 0} | more
    return TrainRequest(files=files, seed=1, limits=limits, sandbox=SandboxConfig(), **more)
