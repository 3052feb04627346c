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
    try:
        return world[person][relation]
    except (KeyError, TypeError):
        return "Error: unknown person or relation"


class Env(vf.StatefulToolEnv):
    def update_tool_args(self, tool_name, tool_args, messages, state, **kwargs):
        return {**tool_args, "world": state["info"]["world"]}


def make_row():
    world = {p: {r: random.choice(NAMES) for r in RELS} for p in NAMES}
    rels = random.sample(RELS, random.choice([3, 4]))
    start = cur = random.choice(NAMES)
    path = []
    for r in rels:
        path.append({"person": cur, "relation": r})
        cur = world[cur][r]
    q = "Who is " + "'s ".join([start, *rels]) + "?"
    return {"question": q, "answer": cur, "info": json.dumps({"world": world, "path": path})}


def reward(completion, answer, info) -> float:
    calls = []
    for m in completion or []:
        for c in m.get("tool_calls") or []:
            try:
                calls.append(json.loads(c.arguments) if c.name == "lookup" else None)
            except Exception:
                calls.append(None)
    path = info["path"]
    good = 0
    for a, b in zip(calls, path, strict=False):
        if a != b:
            break
        good += 1
    last = completion[-1] if completion else {}
    right = (
        last.get("role") == "assistant"
        and not last.get("tool_calls")
        and (last.get("content") or "").strip() == answer
    )
    return 0.3 * good / len(path) + 0.7 * float(right and calls == path)


def load_environment():
    rows = Dataset.from_list([make_row() for _ in range(800)])
    env = Env(dataset=rows, rubric=vf.Rubric(funcs=[reward]), max_turns=5)
    env.add_tool(lookup, args_to_skip=["world"])
    return env
