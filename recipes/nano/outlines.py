"""One outline of `environment.py` for each family. `{0}` and so on are the task's tool names."""

from typing import Any

from trainsmith.tasks import Task

_FRAME = """import random
import verifiers as vf
from datasets import Dataset

{tools_and_rows}
def reward(completion, answer):
    return {reward}

def load_environment():
    rows = Dataset.from_list([make_row() for _ in range(64)])
{ending}"""

_STATELESS = """\
    return vf.ToolEnv(dataset=rows, tools=[{tools}], rubric=vf.Rubric([reward]), max_turns=6)
"""

_STATEFUL = """\
    env = Books(dataset=rows, rubric=vf.Rubric([reward]), max_turns=6)
    for tool in [{tools}]:
        env.add_tool(tool, args_to_skip=['books'])
    return env
"""

_CALC_CHAIN = """def {0}(a: int, b: int):
    return (a + b) % 100

def {1}(a: int, b: int):
    return (a - b) % 100

def {2}(a: int, b: int):
    return (a * b) % 100

def make_row():
    value = random.randint(1, 99)
    question = f'{opening} {{value}}'
    for n in random.sample(range(2, 20), random.randint({depth})):
        word, tool = random.choice([('plus', {0}), ('minus', {1}), ('times', {2})])
        question += f', {{word}} {{n}}'
        value = tool(value, n)
    return dict(question=question + '.', answer=str(value))
"""

_MULTI_HOP = """PEOPLE = 'Ada Ben Cleo Dev Eli Fay Gus Hana'.split()
RELATIONS = 'boss friend mentor rival cousin'.split()

def {0}(person: str, relation: str):
    return random.Random(person + relation).choice(PEOPLE)

def make_row():
    value = random.choice(PEOPLE)
    question = f'{opening} {{value}}'
    for relation in random.sample(RELATIONS, random.randint({depth})):
        question += "'s " + relation
        value = {0}(value, relation)
    return dict(question=question + '{closing}', answer=value)
"""

_STRING_PIPELINE = """def {0}(text: str):
    return text[::-1]

def {1}(text: str):
    return text[1:] + text[:1]

def {2}(text: str):
    return text[1::-1] + text[2:]

def {3}(text: str):
    return text.translate(str.maketrans('abcde', 'bcdea'))

def make_row():
    value = ''.join(random.choices('abcde', k=3))
    question = f'{opening} [{{value}}]'
    for tool in random.sample([{0}, {1}, {2}, {3}], random.randint({depth})):
        question += ', then ' + tool.__name__
        value = tool(value)
    return dict(question=question + '.', answer=value)
"""

_LEDGER = """BOOKS = dict(Ada=41, Ben=57, Cleo=35, Dev=62)

def {0}(account: str, amount: int, books):
    books[account] = books.get(account, 0) + amount
    return books[account]

def {1}(account: str, amount: int, books):
    return {0}(account, -amount, books)

class Books(vf.StatefulToolEnv):
    def update_tool_args(self, name, args, messages, state):
        return dict(args, books=state.setdefault('books', dict(BOOKS)))

def make_row():
    account, value = random.choice(list(BOOKS.items()))
    question = f'{opening} {{account}}'
    for n in random.sample(range(2, 10), random.randint({depth})):
        word, sign = random.choice([('gain', 1), ('lose', -1)])
        question += f', {{word}} {{n}}'
        value += sign * n
    return dict(question=question + '.', answer=str(value))
"""

_DISPATCH = """HUBS = 'Oslo Rome Lima Kyiv Doha Riga Bern Suva'.split()
DIRECTIONS = 'north east south west'.split()

def {0}(hub: str, direction: str):
    return 'blocked' if direction == 'west' and hub < 'R' else {1}(hub, direction)

def {1}(hub: str, direction: str):
    return random.Random(hub + direction).choice(HUBS)

def make_row():
    value = random.choice(HUBS)
    question = f'{opening} {{value}}'
    for direction in random.sample(DIRECTIONS, random.randint({depth})):
        question += ', then ' + direction
        value = {1}(value, direction)
    return dict(question=question + '.', answer=value)
"""

_TRIAGE = """SERVICES = 'auth billing cart search mail media orders stock'.split()
PEOPLE = 'Ada Ben Cleo Dev Eli Fay Gus Hana'.split()

def {0}(incident: int):
    return random.Random(incident).choice(SERVICES)

def {1}(service: str):
    return random.Random(service).choice(SERVICES)

def {2}(service: str, incident: int):
    return random.Random(service + str(incident)).randrange(10, 100)

def {3}(deploy: int):
    return random.Random(deploy).choice(PEOPLE)

def make_row():
    n = random.randrange(10, 100)
    source = {1}({0}(n))
    deploy = {2}(source, n)
    facts = dict(service={0}(n), source=source, deploy=deploy, author={3}(deploy))
    word = list(facts)[random.randint({depth}) - 1]
    return dict(question=f'{opening} {{word}} of incident {{n}}.', answer=str(facts[word]))
"""

_OUTLINES = {
    "calc_chain": (_CALC_CHAIN, _STATELESS),
    "multi_hop": (_MULTI_HOP, _STATELESS),
    "string_pipeline": (_STRING_PIPELINE, _STATELESS),
    "ledger": (_LEDGER, _STATEFUL),
    "dispatch": (_DISPATCH, _STATELESS),
    "triage": (_TRIAGE, _STATELESS),
}


def environment(family: str, task: Task, depth: str, reward: str) -> str:
    """The text of `environment.py` for one task."""
    body, ending = _OUTLINES[family]
    names = [tool.name for tool in task.tools]
    worded: Any = task
    opening, closing = worded.wording if family == "multi_hop" else (worded.opening, ".")
    return _FRAME.format(
        tools_and_rows=body.format(*names, opening=opening, closing=closing, depth=depth),
        reward=reward,
        ending=ending.format(tools=", ".join(names)),
    )
