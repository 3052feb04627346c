"""Which step and which run the workflows book money and pod time to."""

from tests.support.policies import ON_TINKER
from tests.support.scripts import give_baselines
from trainsmith import open_run
from trainsmith.billing.budget import reserve
from trainsmith.billing.spend import spend
from trainsmith.runs.records import Tokens


async def test_a_step_that_opens_leaves_a_retrys_reservation_alone(scripted, home):
    give_baselines(home)
    settings = ON_TINKER | {"steps": 2, "tasks.families": ["calc_chain"], "agent.max_turns": 1}
    async with scripted([[], []], **settings) as (handle, _, _):
        with reserve(run := open_run("a"), Tokens(sampled=9_000_000), "a retry's turn") as bill:
            await handle.result()
            assert (spend(run).total, spend(run).reserved) == (0, 9)
            bill.tokens = Tokens(sampled=2_000_000)
    assert (spend(run).total, spend(run).reserved) == (2, 0)


async def test_under_overlap_a_baseline_is_booked_to_the_step_that_needs_it(scripted, home):
    settings = {"steps": 2, "agent.overlap": True, "agent.max_turns": 1, "eval.items": 2}
    async with scripted([[], []], **settings) as (handle, _, _):
        await handle.result()
    # Each step has a family of its own, and two base models.
    spells = [home.store.keys(f"runs/a/pool-use/{step:03}/spells") for step in range(2)]
    assert list(map(len, spells)) == [2, 2]
