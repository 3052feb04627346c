import pytest

from tests.support.scripted import SUBMIT, ScriptedPolicy, call
from tests.support.steps import give_baselines
from trainsmith.episode.agent.turns import TokenAgent, take_turn
from trainsmith.episode.grade import grade
from trainsmith.errors import never_interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.types import Problem, Verdict


class Playing:
    def __init__(self, home, script, **settings):
        settings = {"seed": 1, "tasks.per_step": 1, "tasks.group_size": 2, **settings}
        self.run = run = create_or_resume(home.store, settings, "test")
        self.policy = ScriptedPolicy(run.config, [script, []])
        self.episode = run.step(0)[0]
        run.first_checkpoint.commit(self.policy.initialise())
        give_baselines(run, self.episode)

    def turn(self, number):
        return take_turn(self.run, self.episode, number, TokenAgent(self.policy), never_interrupt)


def test_each_prompt_is_the_last_one_with_tokens_appended(home):
    playing = Playing(home, [call("list_files"), SUBMIT, "Oh."])
    assert [playing.turn(0), playing.turn(1)] == ["continued", "submitted"]
    problem = Problem(cause="oops", message="mend it.", file="environment.py", line=3)
    playing.episode.turn(1).verdict.commit(Verdict(problems=[problem]))
    playing.turn(2)
    whole = playing.episode.trajectory(3)
    for number, prompt in enumerate(playing.policy.prompts):
        sampled = playing.episode.turn(number).sampled.read().tokens
        assert whole.tokens[: len(prompt.tokens) + len(sampled)] == prompt.tokens + sampled
    text = playing.policy.chat.text
    assert "environment.py:3: oops: mend it." in text(whole.tokens)
    chosen = text([whole.tokens[position] for position in whole.sampled])
    assert chosen == f"{call('list_files')}<|end|>{SUBMIT}<|end|>Oh."


def test_a_retry_uses_the_stored_tokens(home):
    playing = Playing(home, [call("write_file", path="a", content="b")])
    playing.turn(0)
    applied = playing.episode.turn(0).applied
    first = applied.read()
    applied.delete()
    assert [playing.turn(0), playing.turn(0)] == ["continued"] * 2
    assert applied.read() == first
    assert len(playing.policy.prompts) == 1


def test_a_full_context_ends_the_episode(home):
    playing = Playing(
        home, [call("read_file", path="INSTRUCTIONS.md")], **{"agent.max_context_tokens": 600}
    )
    assert [playing.turn(0), playing.turn(1)] == ["continued", "out_of_context"]
    result = grade(playing.episode)
    assert (result.outcome, result.cause, result.turns) == ("no_submission", "out of context", 1)
    assert (result.reward, result.post) == pytest.approx((-0.1, None))


def test_a_turn_that_is_cut_off_is_closed_before_the_next(home):
    playing = Playing(home, [call("list_files")], **{"agent.max_turn_tokens": 3})
    playing.turn(0)
    playing.turn(1)
    told = playing.policy.chat.text(playing.episode.turn(1).sampled.read().prompt)
    assert told.startswith("<|end|><|tool|>Error: the reply was cut off")
