"""Small jobs for tests, changed by replacing text."""

from tests.support.example_jobs import example_job

ENVIRONMENT = '''\
import verifiers as vf
from datasets import Dataset

def add(a: int, b: int) -> int:
    """Return the sum."""
    return a + b

def reward(completion, answer):
    return float(completion[-1]["content"] == answer)

def load_environment():
    rows = [{"question": f"Start with {n}, plus 2.", "answer": str(n + 2)} for n in range(8)]
    rubric = vf.Rubric(funcs=[reward])
    return vf.ToolEnv(dataset=Dataset.from_list(rows), tools=[add], rubric=rubric, max_turns=4)
'''
TOOL_BODY, TOOL_LINE = "return a + b", 6
REWARD_BODY, REWARD_LINE = 'return float(completion[-1]["content"] == answer)', 9
CONSTRUCTOR_LINE = 14

DEEP_HOPS = """\
from dataclasses import replace

from trainsmith import Family, load_family

hops = load_family("multi_hop").task
family = Family("deep", lambda variant, level: replace(hops(variant, level), depth=(4, 4)))
"""

CONFIG = example_job("calc_chain")["config.toml"]
QUICK = {"max_steps = 6": "max_steps = 2", "nano-large": "nano-small", "= 32": "= 16"}
# Shallow enough for the weaker model to be right half of the time, so that its groups seldom tie.
QUICK["randint(3, 4)"] = "randint(2, 2)"


def replaced(text, changes):
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def job(changes=None, config=None):
    return {
        "environment.py": replaced(ENVIRONMENT, changes or {}),
        "config.toml": replaced(CONFIG, config or {}),
    }


def quick_job(changes=None):
    """Really trains, in about a second."""
    return example_job("calc_chain", QUICK | (changes or {}))
