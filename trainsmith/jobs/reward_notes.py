"""What the rewards of the probe's scripted rollouts say of a job.

A script cannot know the right calls or every format, so each note says only what was seen.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trainsmith.jobs.environment import Outline
from trainsmith.jobs.scripts import BARE, BOXED, TAGGED, Script
from trainsmith.sandbox.guest import LONGEST_ANSWER
from trainsmith.types import Problem

# What shows that a prompt asks for a form.
_SIGNS = {"<answer>": TAGGED, "\\boxed": BOXED}


@dataclass(frozen=True)
class ScoredRow:
    """A row's answer, and the reward of each script that played it without an error."""

    answer: str
    rewards: list[tuple[Script, float]]

    @property
    def tied(self) -> bool:
        """Whether all of its scripts scored the same."""
        return len({reward for _, reward in self.rewards}) < 2

    @property
    def answered(self) -> bool:
        """Whether a script gave its whole answer."""
        given = any(script.right for script, _ in self.rewards)
        return given and 0 < len(self.answer) < LONGEST_ANSWER

    def prefers_right(self, form: str) -> bool:
        """Whether the right answer beat a wrong one, both in that form."""
        scores = {script.right: reward for script, reward in self.rewards if script.form == form}
        return len(scores) == 2 and scores[True] > scores[False]

    @property
    def scores_calls(self) -> bool:
        """Whether a reply of calls alone scored differently from an empty one."""
        empty = {reward for script, reward in self.rewards if script == Script([], "")}
        return any(script.calls and reward not in empty for script, reward in self.rewards)


def reward_notes(
    outline: Outline, rows: list[ScoredRow], prompts: Iterable[str], interactive: bool
) -> Iterator[Problem]:
    """Notes on a reward that a model may never earn.

    An environment is `interactive` if it offers tools or replies to the model.
    """
    if all(row.tied for row in rows):
        yield outline.problem("tied_rewards", _tie_message(rows, interactive))
    elif any(row.answered and row.prefers_right(BARE) for row in rows):
        asked = [sign for sign in _SIGNS if any(sign in text for text in prompts)]
        if asked and not any(row.prefers_right(_SIGNS[sign]) for row in rows for sign in asked):
            message = (
                f"the prompt mentions {asked[0]}, but in that form the right answer scored no "
                "more than a wrong one. The bare answer did score more."
            )
            yield outline.problem("answer_format", message)


def _tie_message(rows: list[ScoredRow], interactive: bool) -> str:
    earned = any(reward for row in rows for _, reward in row.rewards)
    seen = (
        "all scripted rollouts of a row got the same reward"
        if earned
        else "no scripted rollout earned a reward"
    )
    if not any(row.answered for row in rows):
        seen += ". That may be fine, since the scripts could not take the answer from the rows"
    elif interactive:
        seen += (
            ", though some gave the row's answer. That is fine if the reward needs the right "
            "calls or moves, which a script cannot know"
        )
    else:
        seen += ", though some gave the row's answer, bare and in common formats"
    return f"{seen}. If the model's rollouts tie too, it learns nothing."
