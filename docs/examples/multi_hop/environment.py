import random

import verifiers as vf
from datasets import Dataset

PEOPLE = ["Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana"]
RELATIONS = ["boss", "friend", "mentor", "rival", "cousin"]
WORLD = {(p, r): random.choice(PEOPLE) for p in PEOPLE for r in RELATIONS}


def lookup(person: str, relation: str) -> str:
    """Return the relation of a person."""
    return WORLD.get((person, relation), "unknown")


def make_row() -> dict[str, str]:
    value = random.choice(PEOPLE)
    question = f"Who is {value}"
    for relation in random.sample(RELATIONS, random.randint(3, 4)):
        question += f"'s {relation}"
        value = lookup(value, relation)
    return {"question": question + "?", "answer": value}


def reward(completion: vf.Messages, answer: str) -> float:
    return float(completion[-1]["content"] == answer)


def load_environment() -> vf.Environment:
    rows = Dataset.from_list([make_row() for _ in range(128)])
    rubric = vf.Rubric(funcs=[reward])
    return vf.ToolEnv(dataset=rows, tools=[lookup], rubric=rubric, max_turns=6)
