"""Plays a run's steps without Temporal or jobs: real turns, and the rewards that a test names."""

from trainsmith.episode.agent.turns import TokenAgent, take_turn
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.grade import grade
from trainsmith.errors import never_interrupt
from trainsmith.loop.checkpoints import retain
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.update import update_agent
from trainsmith.loop.warm_start import start_agent
from trainsmith.policy.factory import open_policy
from trainsmith.runs.records import OpeningPrompt
from trainsmith.types import Score, Verdict

SHORT = {"tasks.per_step": 1, "tasks.group_size": 2, "agent.max_turn_tokens": 24, "steps": 9}
STRANGE = [{"role": "user", "content": "Tell a story."}]


def give_baselines(run, episode):
    eval_set = eval_set_for(run.config, episode.assignment.family, episode.assignment.variant)
    for model in run.config.job.base_models:
        eval_set.baseline(run.store, model).commit(Score(score=0.25, items=1))


class Stepper:
    def __init__(self, home, name="a", settings=None):
        self.run = create_or_resume(home.store, {"seed": 1, **SHORT, **(settings or {})}, name)
        self.policy = open_policy(self.run)
        start_agent(self.run, self.policy, never_interrupt)
        retain(self.run, self.policy, never_interrupt)

    def play(self, rewards, turns=1):
        """A reward of None is an episode lost to the infrastructure."""
        run, agent = self.run, TokenAgent(self.policy)
        for episode, reward in zip(run.step(run.steps_done), rewards, strict=True):
            give_baselines(run, episode)
            # On a real prompt short replies are often the same, and their gradients cancel.
            baselines = dict.fromkeys(run.config.job.base_models, 0.25)
            episode.prompt.commit(OpeningPrompt(messages=STRANGE, baselines=baselines))
            for turn in range(turns):
                if take_turn(run, episode, turn, agent, never_interrupt) == "submitted":
                    episode.turn(turn).verdict.commit(Verdict())
            lost = grade(episode, infra_failure="lost")
            rewarded = lost.model_copy(update={"outcome": "trained", "reward": reward})
            episode.result.commit(lost if reward is None else rewarded)

    def step(self, rewards, turns=1):
        self.play(rewards, turns)
        update = update_agent(self.run, self.run.steps_done, self.policy, never_interrupt)
        retain(self.run, self.policy, never_interrupt)
        return update
