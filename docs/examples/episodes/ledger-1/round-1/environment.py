import json
import random

import verifiers as vf
from datasets import Dataset

NAMES = ["Ada", "Cleo", "Dev", "Fay", "Gus", "Hana", "Ivo", "Jun", "Kai", "Max", "Nia"]
SEED = 1
P_FOUR = 0.6


def _check(account, amount, book):
    if not isinstance(account, str) or account not in book:
        return "Error: no such account"
    if type(amount) is not int or amount <= 0:
        return "Error: bad amount"
    return None


def deposit(account: str, amount: int, book: dict) -> str:
    """Add to the account. Return its balance."""
    err = _check(account, amount, book)
    if err:
        return err
    book[account] += amount
    return str(book[account])


def withdraw(account: str, amount: int, book: dict) -> str:
    """Take from the account. Return its balance, or declined."""
    err = _check(account, amount, book)
    if err:
        return err
    if amount > book[account]:
        return "declined"
    book[account] -= amount
    return str(book[account])


class Env(vf.StatefulToolEnv):
    async def setup_state(self, state):
        state["book"] = {state["info"]["name"]: state["info"]["start"]}
        return state

    def update_tool_args(self, tool_name, tool_args, messages, state, **kwargs):
        return {**tool_args, "book": state["book"]}


def make_row(rng):
    while True:
        name, start = rng.choice(NAMES), rng.randint(30, 70)
        n = 4 if rng.random() < P_FOUR else 3
        ops = [a * rng.choice([1, -1]) for a in rng.sample(range(2, 10), n)]
        if all(start + sum(ops[: i + 1]) >= 0 for i in range(n)):
            break
    text = ", ".join(f"gain {a}" if a > 0 else f"lose {-a}" for a in ops)
    return {
        "question": f"Post to {name}, {text}.",
        "answer": str(start + sum(ops)),
        "info": json.dumps({"name": name, "start": start, "ops": ops}),
    }


def reward(completion, answer, info) -> float:
    want = [
        ("deposit" if a > 0 else "withdraw", {"account": info["name"], "amount": abs(a)})
        for a in info["ops"]
    ]
    got = []
    for m in completion or []:
        for c in m.get("tool_calls") or []:
            try:
                got.append((c.name, json.loads(c.arguments)))
            except Exception:
                got.append((None, None))
    k = 0
    while k < min(len(got), len(want)) and got[k] == want[k]:
        k += 1
    score = 0.3 * k / max(len(want), len(got))
    last = completion[-1] if completion else {}
    if got == want and last.get("role") == "assistant" and not last.get("tool_calls"):
        score += 0.1
        if (last.get("content") or "").strip() == answer:
            score += 0.6
    return score


def load_environment():
    rng = random.Random(SEED)
    rows = Dataset.from_list([make_row(rng) for _ in range(1500)])
    env = Env(dataset=rows, rubric=vf.Rubric(funcs=[reward]), max_turns=6)
    env.add_tool(deposit, args_to_skip=["book"])
    env.add_tool(withdraw, args_to_skip=["book"])
    return env
