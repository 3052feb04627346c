import verifiers as vf
from datasets import Dataset

# Tools go here: plain functions with typed parameters and a docstring.


def make_rows() -> list[dict[str, str]]:
    """Training rows, each with a "question" and an "answer"."""
    raise NotImplementedError("write the training data")


def reward(completion: vf.Messages, answer: str) -> float:
    """The score of one rollout."""
    raise NotImplementedError("write the reward")


def load_environment() -> vf.Environment:
    return vf.ToolEnv(
        dataset=Dataset.from_list(make_rows()),
        tools=[],
        rubric=vf.Rubric(funcs=[reward]),
        max_turns=2,
    )
