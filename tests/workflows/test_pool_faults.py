"""The real workflows, provider and watchdog against a Runpod that misbehaves, with light pods."""

import asyncio
import os
import random
import time

import pytest
from temporalio.client import WorkflowFailureError

from activities.rentals import REAPER
from tests.support.fake_runpod import A40, A6000
from tests.support.renting import RENTED, Controller, ledger_total
from tests.support.waiting import eventually
from trainsmith import open_run
from trainsmith.billing.spend import spend
from trainsmith.compute.runpod.fleet import owner_of
from trainsmith.compute.runpod.provider import RunpodCompute
from trainsmith.loop.setup import create_or_resume
from trainsmith_cli.main import main
from workers.workflow_setup import replayer

SEEDS = range(int(os.environ.get("TRAINSMITH_FAULT_SEEDS") or 1))
# The ledger also counts the create and delete calls, a large share of a pod of seconds.
CALL_SECONDS = 0.5

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def controller(client, home, runpod):
    return Controller(client, home)


async def full_pool(runpod):
    await eventually(lambda: len(runpod.training) == 16, seconds=90)


async def assert_all_settled(runpod, home, call_seconds=CALL_SECONDS):
    await eventually(lambda: not ledger_total(home.store)[1], seconds=60)
    assert [pod for pod in runpod.existing if pod.ended_by != "its owner"] == []
    calls = sum(pod.cost for pod in runpod.pods.values()) * call_seconds / 3600
    assert 0.98 * runpod.bill() <= ledger_total(home.store)[0] <= 1.02 * runpod.bill() + calls


def latest_deadline(home):
    return max(hold.meter.deadline for hold in ledger_total(home.store)[1].values())


async def cause_of(handle):
    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    return failure.value.cause.message


async def test_rounds_keep_their_pods_warm_and_leave_none(controller, runpod, home):
    async with controller.serving():
        handle = await controller.start(episodes=2, **{"agent.rounds": 2, "compute.pods": 2})
        assert (await handle.result())["state"] == "finished"
        await assert_all_settled(runpod, home)
    assert [result.best_round for result in open_run("a").episodes()] == [1, 1]
    assert (len(runpod.pods), runpod.jobs_begun.total()) == (2, 2)


async def test_a_step_comes_through_every_fault_at_once(controller, runpod, home):
    foreign = [runpod.add_foreign_pod(name) for name in ("notebook", "trainsmith-0123456789-pod-a")]
    runpod.sold_out, runpod.listing_lag, runpod.jobs_may_end = {A40}, 0.7, False
    faults = {"no_capacity": 5, "429": 2, "create_500_with_pod": 2, "create_500": 1}
    faults |= {"never_boots": 2, "list_500": 2, "delete_500": 6, "proxy_502": 5, "broken_gpu": 1}
    runpod.faults.update(faults)
    async with controller.serving():
        handle = await controller.start(**{"compute.boot_seconds": 6})
        await full_pool(runpod)
        await asyncio.to_thread(runpod.lose, lost := next(iter(runpod.training)))
        await eventually(lambda: len(runpod.training - {lost}) == 16)
        runpod.jobs_may_end = True
        assert (await handle.result())["state"] == "finished"
        await assert_all_settled(runpod, home)
    assert +runpod.struck == faults
    assert (runpod.most_pods, runpod.existing) == (16, foreign)
    ours = [pod for pod in runpod.pods.values() if pod not in foreign]
    assert len({pod.body["name"] for pod in ours}) == len(ours), "no name was bought twice"
    assert {pod.body["gpu"]["id"] for pod in ours} == {A6000}
    results = open_run("a").episodes()
    assert [(r.outcome, r.reward) for r in results] == [("trained", results[0].reward)] * 18
    assert runpod.jobs_begun.total() == 18 + 2, "only the lost job and the broken one ran twice"
    assert "no space left on the host" in open_run("a").boot_failure.read().cause

    secrets = [pod.body["env"]["TRAINSMITH_RUNNER_TOKEN"] for pod in ours]
    secrets += [os.environ["RUNPOD_API_KEY"], owner_of(home.store).secret]
    async for history in controller.client.list_workflows().map_histories():
        await replayer().replay_workflow(history)
        raw = b"".join(event.SerializeToString() for event in history.events)
        assert not [secret for secret in secrets if secret.encode() in raw]


@pytest.mark.parametrize("end", ["cancel", "terminate", "terminate with the pool"])
async def test_a_run_that_is_ended_leaves_no_pod(controller, runpod, home, end):
    """The watchdogs and the idle timer are set too late to help."""
    runpod.jobs_may_end = False
    async with controller.serving():
        handle = await controller.start(**{"runpod.watchdog_seconds": 600})
        await full_pool(runpod)
        runpod.faults["delete_500"] = 5
        pool = await controller.pool()
        await (handle.cancel() if end == "cancel" else handle.terminate())
        if "pool" in end:
            await pool.terminate()
        await assert_all_settled(runpod, home)

        async def reaper_has_retired():
            schedules = await controller.client.list_schedules()
            return REAPER not in [schedule.id async for schedule in schedules]

        await eventually(reaper_has_retired, seconds=60)
    assert (runpod.most_pods, open_run("a").episodes()) == (16, [])


async def test_nothing_is_bought_for_the_requests_of_a_terminated_run(controller, runpod, home):
    runpod.odds["never_boots"] = 1
    # Another server's pod, whose pool this one's reaper cannot see.
    elsewhere = RunpodCompute(create_or_resume(home.store, RENTED, "b"), "pool/runpod@another")
    await asyncio.to_thread(elsewhere.create, "pod-b", elsewhere.run.config.compute)
    async with controller.serving():
        handle = await controller.start(**{"compute.pods": 2})
        await eventually(lambda: len(runpod.pods) == 3)
        pool = await controller.pool()
        await handle.terminate()
        await asyncio.wait_for(pool.result(), 60)
    assert (len(runpod.pods), [pod.body["name"][-5:] for pod in runpod.existing]) == (3, ["pod-b"])


async def test_a_pool_that_is_terminated_is_replaced_within_the_cap(controller, runpod, home):
    runpod.jobs_may_end = False
    async with controller.serving():
        handle = await controller.start(
            episodes=4, **{"compute.pods": 2, "compute.lease_seconds": 2}
        )
        await eventually(lambda: len(runpod.training) == 2)
        runpod.faults["delete_500"] = 6
        await (await controller.pool()).terminate()
        await eventually(lambda: len(runpod.pods) > 2)
        runpod.jobs_may_end = True
        await handle.result()
        await assert_all_settled(runpod, home)
    assert (runpod.most_pods, len(open_run("a").episodes())) == (2, 4)


async def test_with_the_controller_gone_the_pods_end_themselves(controller, runpod, home, capsys):
    runpod.jobs_may_end = False
    async with controller.serving():
        await controller.start(**{"runpod.watchdog_seconds": 8})
        await full_pool(runpod)
        # A new pod's first deadline allows for its boot.
        await eventually(lambda: latest_deadline(home) < time.time() + 8)
    # Eight may not delete themselves. Four of those may not use GraphQL, and two may not stop.
    pods = [pod.id for pod in runpod.existing]
    runpod.forbidden = {"delete": pods[:8], "graphql": pods[:4], "stop": pods[:2]}
    await eventually(lambda: sum(not pod.ended for pod in runpod.existing) == 2, seconds=40)
    endings = [runpod.pods[pod].ended_by for pod in pods]
    assert (
        endings
        == [None] * 2
        + ["its watchdog's stop"] * 2
        + ["its watchdog's GraphQL"] * 4
        + ["its watchdog"] * 8
    )

    assert await asyncio.to_thread(main, ["pods"]) == 0
    listed = capsys.readouterr().out
    assert (listed.count("overdue"), "4 pods of this store" in listed) == (4, True)
    await asyncio.sleep(3)
    assert await asyncio.to_thread(main, ["pods", "--reap"]) == 0
    total, holds = ledger_total(home.store)
    assert (runpod.existing, holds) == ([], {})
    # Nobody saw when they ended, so each is charged for all 1.5 s of its watchdog's grace.
    assert 0.98 * runpod.bill() <= total <= runpod.bill() + 16 * (1.5 + CALL_SECONDS) * 0.1


async def test_pods_that_keep_failing_stop_the_buying_and_show_their_log(controller, runpod, home):
    runpod.odds["never_boots"] = 1
    async with controller.serving():
        # With room for more, the jobs might ask for theirs before the baselines' have failed.
        settings = {"compute.boot_seconds": 1, "compute.pods": 2}
        cause = await cause_of(await controller.start(episodes=2, **settings))
        assert "3 pods in a row did not start" in cause
        assert "no space left on the host" in cause
        assert (len(runpod.pods), runpod.existing) == (3, [])

        runpod.odds, runpod.balance = {}, 0
        assert "balance is too low" in await cause_of(await controller.start(episodes=2))

        runpod.balance, runpod.sold_out = 500, {A40, A6000}
        handle = await controller.start(episodes=2, **{"retry.patience_seconds": 3})
        (wait,) = await eventually(open_run("a").waits.current)
        assert (wait.provider, "no GPU to be had" in wait.reason) == ("Runpod", True)
        assert "for longer than retry.patience_seconds" in await cause_of(handle)
    assert (len(runpod.pods), open_run("a").episodes()) == (3, [])
    total, holds = ledger_total(home.store)
    assert (spend(open_run("a")).runpod, holds) == (total, {}), "failed boots stay on its account"


async def test_a_job_that_breaks_two_pods_has_no_reward(controller, runpod):
    runpod.breaks = lambda job: job == next(iter(runpod.jobs_begun))
    async with controller.serving():
        await (await controller.start(episodes=3, **{"compute.pods": 1})).result()
    (lost,) = [result for result in open_run("a").episodes() if result.outcome != "trained"]
    assert (lost.outcome, lost.reward, "fell off the bus" in lost.cause) == (
        "infra_failed",
        None,
        True,
    )
    assert sorted(runpod.jobs_begun.values()) == [1, 1, 2]


@pytest.mark.slow
async def test_warm_pods_serve_later_steps_and_other_runs_which_each_pay(controller, runpod, home):
    runpod.jobs_may_end = False
    async with controller.serving():
        first = await controller.start("a", 2, steps=2, **{"compute.pods": 1})
        await eventually(lambda: runpod.training)
        second = await controller.start("b", 2, seed=2, **{"compute.pods": 1})
        await asyncio.sleep(2)
        runpod.jobs_may_end = True
        await asyncio.gather(first.result(), second.result())
        await assert_all_settled(runpod, home)
    # The first run to end may take its pod with it.
    assert (runpod.jobs_begun.total(), len(runpod.pods) <= 2) == (6, True)
    shares = [spend(open_run(name)).runpod for name in "ab"]
    assert (min(shares) > 0, sum(shares)) == (True, pytest.approx(ledger_total(home.store)[0]))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("steps", [1, 3], ids=["on-policy", "overlap"])
@pytest.mark.slow
async def test_under_random_faults_the_bill_stays_under_each_cap(
    controller, runpod, home, seed, steps
):
    chance = random.Random(seed)
    runpod.random.seed(seed)
    runpod.job_seconds = lambda: chance.uniform(3, 6)
    kinds = ("no_capacity", "create_500", "create_500_with_pod", "delete_500", "list_500")
    runpod.odds = {kind: chance.uniform(0, 0.3) for kind in (*kinds, "self_delete_403")}
    runpod.odds |= {"429": 0.03, "never_boots": 0.1, "proxy_502": 0.02, "broken_gpu": 0.05}
    runpod.sold_out, runpod.listing_lag = set(chance.sample([A40], chance.randint(0, 1))), 0.3
    settings = {"compute.pods": 6, "compute.boot_seconds": 3, "job.max_seconds": 8}
    settings |= {"runpod.watchdog_seconds": 6, "runpod.max_boot_failures": 9}
    settings |= {"steps": steps, "agent.overlap": steps > 1, "episodes": 12 // steps}

    async def lose_a_pod():
        await asyncio.sleep(chance.uniform(3, 10))
        await asyncio.to_thread(runpod.lose, min(await eventually(lambda: set(runpod.training))))

    cap, state, pauses = chance.uniform(3, 7), "paused", -1
    async with controller.serving():
        losing = asyncio.create_task(lose_a_pod())
        while state == "paused":
            handle = await controller.start(**settings, **{"budget.usd": cap})
            state, pauses = (await handle.result())["state"], pauses + 1
            await eventually(lambda: not ledger_total(home.store)[1])
            bill, total = runpod.bill(), ledger_total(home.store)[0]
            print(f"seed {seed}: cap {cap:.2f}, bill {bill:.3f}, ledger {total:.3f}, {state}")
            assert (bill <= cap, runpod.existing) == (True, [])
            cap += chance.uniform(4, 12)
        losing.cancel()
        await assert_all_settled(runpod, home, call_seconds=0)
    results = open_run("a").episodes()
    assert (pauses > 0, len(results), runpod.most_pods <= 6) == (True, 12, True)
    assert {r.outcome for r in results if r.reward is not None} == {"trained"}
    assert runpod.jobs_begun.total() <= 12 + 1 + runpod.struck["broken_gpu"], "no pause cost a job"
