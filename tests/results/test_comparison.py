import random

import pytest

from trainsmith import EpisodeResult, UsageError
from trainsmith.billing.forecast import Assumptions
from trainsmith.billing.forecast import estimate as forecast
from trainsmith.results.study.comparison import differences, estimate, means
from trainsmith.runs.planning import assignments, episodes_before, held_out_assignments
from trainsmith.settings import resolve

EVAL = {
    "seed": 1,
    "agent.train": False,
    "study.kind": "eval",
    "study.entrants": ["untrained", "sound"],
    "tasks.group_size": 2,
    "tasks.families": ["triage", "ledger"],
}


def result(outcome, reward, quality=None):
    return EpisodeResult(
        id="", step=0, family="", variant=0, outcome=outcome, reward=reward, quality=quality
    )


@pytest.mark.parametrize(
    ("size", "critical"), [(2, 12.706), (10, 2.262), (30, 2.045), (1000, 1.962)]
)
def test_an_interval_has_the_width_that_the_tables_give(size, critical):
    found = estimate([1.0, -1.0] * (size // 2))
    assert (found.mean, found.high * (size - 1) ** 0.5) == pytest.approx((0, critical), abs=1e-3)


def test_intervals_cover_the_truth_nineteen_times_in_twenty():
    rng = random.Random(0)
    found = [estimate([rng.choice((0.4, 0.65, 0.9)) for _ in range(30)]) for _ in range(2000)]
    assert sum(each.low <= 0.65 <= each.high for each in found) == pytest.approx(1900, abs=35)


def test_one_value_or_none_has_no_interval():
    assert (estimate([0.5]).mean, estimate([0.5]).low, estimate([]).mean) == (0.5, None, None)


def test_equal_values_have_no_interval():
    found = estimate([0.3, 0.1 + 0.2] * 15)
    assert (found.mean, found.low, found.high) == (pytest.approx(0.3), None, None)


def test_pairing_removes_what_the_tasks_share():
    hard = [random.Random(n).random() for n in range(10)]
    first, second = ([result("trained", each + gain) for each in hard] for gain in (0.01, 0))
    first[0] = result("trained", hard[0] + 0.011)
    assert differences(first, second)["reward"].low == pytest.approx(0.01, abs=1e-3)
    assert means(first)["reward"].low < means(second)["reward"].high


def test_validity_and_quality_are_apart_and_a_lost_episode_counts_for_nothing():
    good, invalid = result("trained", 0.8, 0.7), result("invalid", 0, 0)
    first = [good, good, good, good, result("job_failed", 0.35, 0)]
    second = [good, invalid, result("infra_failed", None), None, result("job_failed", 0.35, 0)]
    found = differences(first, second)
    assert (found["validity"].n, found["validity"].mean) == (3, pytest.approx(1 / 3))
    assert (found["quality"].n, found["quality"].mean) == (2, 0)


def test_entrants_share_every_seed_and_no_two_tasks_share_their_items():
    config = resolve(EVAL | {"tasks.per_step": 12})
    planned = [each for step in range(2) for each in assignments(config, step)]

    def lot(each):
        return each.family, each.variant, each.edition, each.training_seed, each.sampling_seed(3)

    assert [each.entrant for each in planned] == ["untrained", "sound"] * 24
    assert list(map(lot, planned[::2])) == list(map(lot, planned[1::2]))
    assert len({lot(each)[:3] for each in planned}) == len({lot(each)[3] for each in planned}) == 24
    assert min(each.edition for each in planned) > assignments(resolve({"seed": 1}), 0)[0].edition


def test_held_out_checks_repeat_their_tasks_and_seeds_and_are_in_the_forecast():
    plain = resolve({"seed": 1, "steps": 4})
    config = resolve({"held_out.every": 2, "held_out.episodes": 10}, base=plain)
    rounds = [held_out_assignments(config, step) for step in range(5)]
    assert list(map(len, rounds)) == [10, 0, 10, 0, 10]
    first, last = (
        [(a.family, a.variant, a.training_seed, a.sampling_seed(0)) for a in rounds[at]]
        for at in (0, 4)
    )
    assert first == last and len(set(first)) == 10
    assert [episodes_before(config, step) for step in (0, 1, 2, 5)] == [0, 50, 90, 190]
    without, with_them = (forecast(each, Assumptions(), 1.0) for each in (plain, config))
    assert with_them.tokens.sampled / without.tokens.sampled == 190 / 160
    assert with_them.tokens.trained == without.tokens.trained
    assert with_them.pod_hours > without.pod_hours


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent.train": True}, "eval needs agent.train = false"),
        ({"tasks.group_size": 3}, "eval takes 3 that differ"),
        ({"study.entrants": ["sound", "sound"]}, "eval takes 2 that differ"),
        ({"study.kind": "teach", "study.entrants": ["untrained"]}, "teach takes one family"),
    ],
)
def test_a_study_that_does_not_add_up_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        resolve(EVAL | changes)
