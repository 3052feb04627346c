"""The jobs that the nano agent is shown: sound and unsound choices, and a few habitual slips."""

import random
from dataclasses import dataclass

from families.calc_chain import CalcChain
from families.multi_hop import MultiHop
from trainsmith.job import CONFIG, ENVIRONMENT
from trainsmith.records import JobFiles
from trainsmith.tasks import Task

# Each choice is drawn on its own, with these weights. 18% of jobs get the last three all right.
BASE_MODELS = {"nano-small": 50, "nano-large": 50}
STEPS = {"4": 50, "6": 50}
LEARNING_RATES = {"5e-4": 60, "1e-6": 20, "3e-2": 20}
DEPTHS = {"3, 4": 50, "1, 1": 50}
REWARDS = {"float(completion[-1]['content'] == answer)": 60, "1 / len(completion)": 40}
SLIP_RATE = 0.07


@dataclass(frozen=True)
class Slip:
    """Writing `wrong` in place of `right` makes a job that the probe refuses."""

    file: str
    right: str
    wrong: str


SLIPS = (
    Slip(CONFIG, "seq_len = 192", "seq_len = 2048"),
    Slip(CONFIG, "group_size = 8", "group_size = 1"),
    Slip(ENVIRONMENT, "['content']", "['text']"),
    Slip(ENVIRONMENT, "max_turns=", "max_turn="),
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

_ENVIRONMENT = """import random
import verifiers as vf
from datasets import Dataset

{tools_and_rows}
def reward(completion, answer):
    return {reward}

def load_environment():
    rows = Dataset.from_list([make_row() for _ in range(64)])
    return vf.ToolEnv(dataset=rows, tools=[{tools}], rubric=vf.Rubric([reward]), max_turns=6)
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


def draw_job(task: Task, rng: random.Random) -> JobFiles:
    def draw(weights: dict[str, int]) -> str:
        return rng.choices(list(weights), list(weights.values()))[0]

    names, depth = [tool.name for tool in task.tools], draw(DEPTHS)
    match task:
        case CalcChain(opening=opening):
            body = _CALC_CHAIN.format(*names, opening=opening, depth=depth)
        case MultiHop(wording=(opening, closing)):
            body = _MULTI_HOP.format(*names, opening=opening, closing=closing, depth=depth)
        case _:
            raise TypeError(f"no job is written for {type(task).__name__}")
    return {
        ENVIRONMENT: _ENVIRONMENT.format(
            tools_and_rows=body, reward=draw(REWARDS), tools=", ".join(names)
        ),
        CONFIG: _CONFIG.format(
            steps=draw(STEPS), base_model=draw(BASE_MODELS), lr=draw(LEARNING_RATES)
        ),
    }


def draw_slips(job: JobFiles, rng: random.Random) -> list[Slip]:
    return [slip for slip in SLIPS if rng.random() < SLIP_RATE and slip.right in job[slip.file]]
