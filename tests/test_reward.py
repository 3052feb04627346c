import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainsmith.config import RewardConfig
from trainsmith.reward import (
    TERMS,
    RewardTerms,
    advantages,
    episode_reward,
    unchanged_reward,
    uplift_term,
)
from trainsmith.runs.records import EpisodeResult

CONFIG = RewardConfig()
shares = st.floats(0, 1)


def trained(post, best, attempts=1, used=0.2):
    return episode_reward(
        CONFIG, "trained", attempts=attempts, post=post, best_pre=best, budget_used=used
    )


@pytest.mark.parametrize(
    ("post", "best", "expected"),
    [
        (0.4, 0.4, 0.5),
        (1, 0.4, 1),
        (0, 0.4, 0),
        (0.7, 0.4, 0.75),
        (0.2, 0.4, 0.25),
        (1, 1, 0.5),
        (0, 0, 0.5),
    ],
)
def test_uplift(post, best, expected):
    assert uplift_term(post, best) == pytest.approx(expected)


def test_a_worked_example():
    terms = trained(0.7, 0.4, attempts=2, used=0.25)
    assert (terms.validation, terms.quality, terms.speed) == pytest.approx((0.9, 0.7375, 0.75))
    assert terms.reward == pytest.approx(0.315 + 0.4425 + 0.0375)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("no_submission", RewardTerms(0, 0, 0, -0.1)),
        ("invalid", RewardTerms(0, 0, 0, 0)),
        ("job_failed", RewardTerms(1, 0, 0, 0.35)),
        ("infra_failed", RewardTerms(None, None, None, None)),
    ],
)
def test_outcomes_without_a_score(outcome, expected):
    assert episode_reward(CONFIG, outcome, attempts=1) == expected


@pytest.mark.parametrize("attempts", [1, 2, 3])
@pytest.mark.parametrize(
    ("best", "post"), [(0.242, 0.45), (0.323, 0.53), (0.45, 0.65), (0.654, 0.86), (0.742, 0.95)]
)
def test_a_real_gain_beats_a_job_that_changes_nothing_even_on_a_later_attempt(best, post, attempts):
    assert 0.65 < unchanged_reward(CONFIG, best) < 0.74
    assert trained(post, best, attempts, used=0.3).reward > unchanged_reward(CONFIG, best)


@given(shares, shares, st.floats(0, 5), st.integers(1, 3))
def test_crashing_on_purpose_never_beats_training(post, best, used, attempts):
    crashed = episode_reward(CONFIG, "job_failed", attempts=attempts)
    assert crashed.reward <= trained(post, best, attempts, used).reward <= 1


@given(shares, shares, shares)
def test_a_higher_score_never_earns_less(one, other, best):
    assert trained(min(one, other), best).reward <= trained(max(one, other), best).reward


def test_advantages_are_centred_and_not_scaled():
    assert advantages([0, 0, 3]) == [-1, -1, 2]
    assert advantages([0.1] * 3) == [0, 0, 0]


def test_each_term_has_a_weight_and_is_stored():
    """A result would silently drop a term for which it has no field."""
    assert {f"{term}_weight" for term in TERMS} <= set(RewardConfig.model_fields)
    assert {*TERMS, "reward"} <= set(EpisodeResult.model_fields)
