import random

import verifiers as vf
from datasets import Dataset


def add(a: int, b: int) -> int:
    """Return the sum."""
    return (a + b) % 100


def subtract(a: int, b: int) -> int:
    """Return the difference."""
    return (a - b) % 100


def multiply(a: int, b: int) -> int:
    """Return the product."""
    return (a * b) % 100


STEPS = {"plus": add, "minus": subtract, "times": multiply}


def make_row() -> dict[str, str]:
    value = random.randint(1, 99)
    question = f"Start with {value}"
    for operand in random.sample(range(2, 20), random.randint(3, 4)):
        word = random.choice(list(STEPS))
        question += f", {word} {operand}"
        value = STEPS[word](value, operand)
    return {"question": question + ".", "answer": str(value)}


def reward(completion: vf.Messages, answer: str) -> float:
    return float(completion[-1]["content"] == answer)


def load_environment() -> vf.Environment:
    rows = Dataset.from_list([make_row() for _ in range(128)])
    rubric = vf.Rubric(funcs=[reward])
    return vf.ToolEnv(dataset=rows, tools=[add, subtract, multiply], rubric=rubric, max_turns=6)
