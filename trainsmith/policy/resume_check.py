"""Checks that a policy which resumes from a saved state takes the step that a live one would.

A run rests on this after every crash. Tinker has been reported to return cold optimizer state.
"""

from collections.abc import Callable
from dataclasses import dataclass

from trainsmith.errors import never_interrupt
from trainsmith.models.sequences import Prompt, Trajectory
from trainsmith.policy import Policy
from trainsmith.runs.records import Checkpoint

_EPISODES, _TOKENS = 4, 32
# A resume passes if its error is under this share of a cold optimizer's.
_TOLERANCE = 0.25


@dataclass(frozen=True)
class ResumeCheck:
    """How far a resumed policy ends from one that was never interrupted.

    Each field is a mean difference in logprob. `weights_only` resumed without its optimizer's
    state.
    """

    resumed: float
    weights_only: float

    @property
    def passed(self) -> bool:
        """Whether the optimizer's state was evidently restored."""
        return self.resumed < _TOLERANCE * self.weights_only


def check_resume(new_policy: Callable[[], Policy]) -> ResumeCheck:
    """Run the check, with four tiny updates. Every checkpoint that it makes is discarded."""
    policy, made = new_policy(), list[Checkpoint]()

    def noted(checkpoint: Checkpoint) -> Checkpoint:
        made.append(checkpoint)
        return checkpoint

    def step(trainer: Policy, parent: Checkpoint, batch: list[Trajectory]) -> Checkpoint:
        return noted(trainer.update(parent, batch, never_interrupt).checkpoint)

    try:
        start = noted(policy.initialise())
        parent = step(policy, start, sample_batch(policy, start))
        batch = sample_batch(policy, parent, first_seed=_EPISODES)
        live, resumed = step(policy, parent, batch), step(new_policy(), parent, batch)
        cold = step(policy, noted(policy.copy(parent, False, never_interrupt)), batch)
        expected, *others = (
            [logprob for row in policy.logprobs(end, batch) for logprob in row]
            for end in (live, resumed, cold)
        )
    finally:
        for checkpoint in made:
            policy.discard(checkpoint, never_interrupt)
    gaps = ([abs(a - b) for a, b in zip(expected, other, strict=True)] for other in others)
    return ResumeCheck(*(sum(gap) / len(gap) for gap in gaps))


def sample_batch(policy: Policy, checkpoint: Checkpoint, first_seed: int = 0) -> list[Trajectory]:
    """A batch of short replies, of which every second one has a positive advantage."""
    prompt, batch = policy.chat.prompt([{"role": "user", "content": "Tell a story."}], []), []
    for seed in range(first_seed, first_seed + _EPISODES):
        reply = policy.sample(checkpoint, Prompt(0, prompt, _TOKENS, seed), never_interrupt)
        trajectory = Trajectory(tokens=list(prompt), advantage=1 if seed % 2 else -1)
        trajectory.add_sampled(reply.tokens, reply.logprobs)
        batch.append(trajectory)
    return batch
