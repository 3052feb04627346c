import json
import random

import verifiers as vf
from datasets import Dataset

NAMES = [
    "Ada",
    "Ben",
    "Cleo",
    "Dev",
    "Eli",
    "Fay",
    "Gus",
    "Hana",
    "Ivo",
    "Jun",
    "Kai",
    "Lea",
    "Max",
    "Nia",
    "Omar",
    "Pia",
]
RELS = ["boss", "friend", "mentor", "rival", "cousin"]


def lookup(person: str, relation: str, world: dict) -> str:
    """Return the name of the person's relation."""
    if not isinstance(person, str) or person not in world:
        return "Error: unknown person"
    if not isinstance(relation, str) or relation not in RELS:
        return "Error: unknown relation"
    return world[person][relation]


class Env(vf.StatefulToolEnv):
    def update_tool_args(self, tool_name, tool_args, messages, state, **kwargs):
        return {**tool_args, "world": state["info"]["world"]}


def make_row():
    world = {n: {r: random.choice(NAMES) for r in RELS} for n in NAMES}
    rels = random.sample(RELS, random.choice([3, 4]))
    p = random.choice(NAMES)
    q = "Who is " + "'s ".join([p, *rels]) + "?"
    for r in rels:
        p = world[p][r]
    return {"question": q, "answer": p, "info": json.dumps({"world": world, "hops": len(rels)})}


def correct(completion, answer, info) -> float:
    last = completion[-1] if completion else {}
    if last.get("role") != "assistant" or last.get("tool_calls"):
        return 0.0
    calls = sum(m.get("role") == "tool" for m in completion)
    return float((last.get("content") or "").strip() == answer and calls == info["hops"])


def load_environment():
    rows = Dataset.from_list([make_row() for _ in range(600)])
    env = Env(dataset=rows, rubric=vf.Rubric(funcs=[correct]), max_turns=5)
    env.add_tool(lookup, args_to_skip=["world"])
    return env
