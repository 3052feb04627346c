"""The real run, steps and pool on stand-in pods, with times of a second or so."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from itertools import product

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner

from tests.support.stand_ins import StandIns, Times, serving
from tests.support.waiting import eventually
from trainsmith.loop.plans import plan_of
from trainsmith.runs import messages as refs
from trainsmith.runs.run import open_run
from workers import workflow_setup
from workflows import steps as overlap

SMALL = {"tasks.per_step": 1, "tasks.group_size": 2, "tasks.variants": 1, "compute.pods": 4}
OVERLAP = {"agent.overlap": True, "steps": 4}


class Watched(StandIns):
    """Work waits for as long as it is in `held`, and fails once if it is in `broke`."""

    def __init__(self, home, client):
        super().__init__(home, Times())
        self.client, self.refused = client, set()
        self.unmeasured, self.unmeasured_grades = set(), 0
        self.seen, self.held, self.broke = [], set(), set()

    async def meet(self, what):
        self.seen.append(what)
        while what in self.held:
            activity.heartbeat()
            await asyncio.sleep(0.05)
        if what in self.refused:
            raise ApplicationError("no such model", type="UsageError", non_retryable=True)
        if what in self.broke:
            self.broke.remove(what)
            raise ApplicationError("no money", type="OverBudget", non_retryable=True)

    def forget_baselines(self, *families):
        for key in self.home.store.keys("baselines"):
            self.home.store.delete(key)
        self.unmeasured = set(product(families, ("nano-small", "nano-large")))

    @activity.defn
    async def boot_pod(self, pod: refs.PodRef) -> None:
        if "boot" in self.held:
            await self.meet("boot")
        await super().boot_pod(pod)

    @activity.defn
    async def agent_turn(self, ref: refs.TurnRef) -> refs.TurnReport:
        await self.meet(f"turn {ref.episode}")
        return await super().agent_turn(ref)

    @activity.defn
    async def train_job(self, ref: refs.LeasedEpisode) -> bool:
        await self.meet(f"job {ref.episode}")
        return True

    @activity.defn
    async def score_baseline(self, ref: refs.LeasedBaseline) -> None:
        await self.meet(f"baseline {ref.baseline.family} {ref.baseline.model}")
        self.unmeasured.discard((ref.baseline.family, ref.baseline.model))

    @activity.defn
    async def grade_episode(self, ref: refs.EpisodeRef) -> refs.EpisodeSummary:
        if self.unmeasured:
            family = open_run("run", self.home.path).episode(ref.episode).assignment.family
            if family in dict(self.unmeasured):
                self.unmeasured_grades += 1
                raise ApplicationError("not yet", type="Unmeasured", non_retryable=True)
        self.seen.append(f"grade {ref.episode}")
        return await super().grade_episode(ref)

    @activity.defn
    async def update_agent(self, ref: refs.StepRef) -> refs.StepSummary:
        await self.meet(f"update {ref.step}")
        return await super().update_agent(ref)

    @property
    def updates(self):
        return [int(what[-1]) for what in self.seen if what.startswith("update")]


@pytest.fixture
def playing(client, home, monkeypatch):
    monkeypatch.setitem(workflow_setup.OPTIONS, "workflow_runner", UnsandboxedWorkflowRunner())

    @asynccontextmanager
    async def play(settings, held=(), broke=()):
        work = Watched(home, client)
        work.held, work.broke = set(held), set(broke)
        async with serving(client, work), asyncio.timeout(120):
            yield await work.start(client, SMALL | settings), work

    return play


async def running_steps(client):
    steps = [client.get_workflow_handle(f"run/s00{step}") for step in (0, 1)]
    return [step.id for step in steps if (await step.describe()).status.name == "RUNNING"]


@pytest.mark.parametrize(("schedule", "pods"), [("planned", 2), ("first-come", 0)])
async def test_pods_boot_while_the_agent_writes(playing, schedule, pods):
    turns = {"turn s000-g00-e00", "turn s000-g00-e01"}
    async with playing({"steps": 1, "compute.schedule": schedule}, turns) as (handle, work):
        await eventually(lambda: turns <= set(work.seen) and len(work.billing) == pods)
        await asyncio.sleep(0.5)
        assert work.boots == pods
        work.held.clear()
        await handle.result()


async def test_an_episode_begins_at_once_and_waits_only_for_its_own_baselines(playing, home):
    held = {"baseline multi_hop nano-large", "update 0"}
    async with playing(
        {"steps": 2, "tasks.per_step": 2, "tasks.families": ["calc_chain", "multi_hop"]}, held
    ) as (handle, work):
        await eventually(lambda: "update 0" in work.seen)
        work.forget_baselines("calc_chain", "multi_hop")
        work.held.remove("update 0")
        await eventually(lambda: {"grade s001-g00-e01", "job s001-g01-e00"} <= set(work.seen))
        assert "grade s001-g01-e00" not in work.seen
        work.held.clear()
        await handle.result()
        assert work.seen.count("grade s001-g01-e00") == work.seen.count("job s001-g01-e00") == 1


async def test_with_one_pod_a_job_goes_before_the_baseline_of_its_grade(playing, home):
    teach = {"study.kind": "teach", "study.entrants": ["sft"], "agent.train": False, "steps": 1}
    one = {"tasks.families": ["ledger"], "tasks.group_size": 1, "compute.pods": 1}
    async with playing(teach | one, {"boot"}) as (handle, work):
        work.forget_baselines("ledger")
        pool = work.client.get_workflow_handle(plan_of(open_run("run", home.path)).pool_id)
        await eventually(lambda: "boot" in work.seen)
        while len((await pool.query("state"))["waiting"]) < 3:
            await asyncio.sleep(0.05)
        work.held.clear()
        await handle.result()
    assert [what.split()[0] for what in work.seen if what != "boot"] == [
        *("turn", "job", "baseline", "baseline", "grade", "update")
    ]


async def test_a_baseline_that_fails_halts_the_episodes_that_wait_for_it(playing, home):
    held = {"update 0", failing := "baseline ledger nano-large"}
    async with playing({"steps": 2, "tasks.families": ["ledger"]}, held) as (handle, work):
        await eventually(lambda: "update 0" in work.seen)
        work.forget_baselines("ledger")
        work.held.remove("update 0")
        await eventually(lambda: work.unmeasured_grades == 2)
        work.refused.add(failing)
        work.held.clear()
        with pytest.raises(WorkflowFailureError):
            await handle.result()
    assert open_run("run", home.path).current_status().error == "no such model"
    assert "grade s001-g00-e00" not in work.seen


async def test_a_pod_goes_once_no_job_is_left_for_it_and_the_next_step_boots_again(playing):
    writing, later = "turn s000-g00-e02", {f"turn s001-g00-e0{each}" for each in range(3)}
    held = {"job s000-g00-e00", "job s000-g00-e01", writing, *later}
    async with playing({"steps": 2, "tasks.group_size": 3}, held) as (handle, work):
        await eventually(lambda: {"job s000-g00-e00", "job s000-g00-e01"} <= set(work.seen))
        work.held.remove("job s000-g00-e01")
        await eventually(lambda: len(work.billing) == 2)
        await asyncio.sleep(0.5)
        assert len(work.billing) == 2, "one is kept for the job that is still being written"
        work.held.remove(writing)
        await eventually(lambda: len(work.billing) == 1)
        work.held.remove("job s000-g00-e00")
        await eventually(lambda: later <= set(work.seen) and len(work.billing) == 3)
        work.held.clear()
        await handle.result()
    assert (work.billing, work.boots) == ({}, 6)


async def test_a_step_that_is_short_of_money_keeps_its_pod_from_job_to_job(playing):
    first, second = "turn s000-g00-e00", "turn s000-g00-e01"
    async with playing({"steps": 1}, {"job s000-g00-e00"}, {first, second}) as (handle, work):
        await eventually(lambda: not work.broke)
        work.held.add(second)
        await eventually(lambda: "job s000-g00-e00" in work.seen)
        boots = work.boots
        work.held.remove("job s000-g00-e00")
        await asyncio.sleep(1)
        work.held.clear()
        await handle.result()
    assert (work.seen.count(second), work.boots) == (2, boots)


async def test_no_pod_is_kept_for_a_terminated_step(playing):
    turns = {"turn s000-g00-e00", "turn s000-g00-e01"}
    async with playing({"steps": 1, "runpod.poll_seconds": 0.5}, turns) as (handle, work):
        await eventually(lambda: turns <= set(work.seen) and len(work.billing) == 2)
        await handle.terminate()
        await eventually(lambda: not work.billing)
        work.held.clear()
    assert work.boots == 2


async def test_two_steps_overlap_and_close_in_order(playing, client, monkeypatch):
    monkeypatch.setattr(overlap, "STEPS_PER_EXECUTION", 3)
    settings = OVERLAP | {"held_out.every": 1, "held_out.episodes": 1}
    async with playing(settings, {"job s000-g00-e00"}) as (handle, work):
        await eventually(lambda: {"job s001-g00-e00", "job s001-g00-e01"} <= set(work.seen))
        await asyncio.sleep(0.5)
        assert not [
            what for what in work.seen if what.startswith(("update", "turn h001", "turn s002"))
        ]
        work.held.clear()
        assert (await handle.result())["steps_done"] == 4
    assert work.updates == [0, 1, 2, 3]
    replayer = workflow_setup.replayer()
    await replayer.replay_workflows(client.list_workflows().map_histories())


async def test_a_pause_lets_the_jobs_of_both_steps_finish(playing, client):
    jobs = {"job s000-g00-e00", "job s001-g00-e00"}
    async with playing(OVERLAP | {"steps": 2}, jobs) as (handle, work):
        await eventually(lambda: jobs <= set(work.seen))
        await handle.signal("pause")
        await asyncio.sleep(0.5)
        work.held.remove("job s000-g00-e00")

        async def the_first_has_ended():
            return "run/s000" not in await running_steps(client)

        await eventually(the_first_has_ended, seconds=60)
        await asyncio.sleep(0.5)
        assert (open_run("run").state, await running_steps(client)) == ("running", ["run/s001"])
        work.held.clear()
        await eventually(lambda: open_run("run").state == "paused" and not work.billing)
        assert work.updates == []
        await handle.signal("resume")
        await handle.result()
    assert work.updates == [0, 1]


async def test_a_cancel_stops_both_steps(playing, client):
    jobs = {"job s000-g00-e00", "job s001-g00-e00"}
    async with playing(OVERLAP | {"retry.heartbeat_seconds": 2}, jobs) as (handle, work):
        await eventually(lambda: jobs <= set(work.seen))
        await handle.signal("cancel")
        assert (await handle.result())["state"] == "cancelled"
    assert (await running_steps(client), work.updates, work.billing) == ([], [], {})


@pytest.mark.parametrize("short", ["turn s000-g00-e00", "turn s001-g00-e00"])
async def test_a_step_that_is_refused_money_is_finished_alone(playing, short):
    async with playing(OVERLAP | {"steps": 3}, broke={short}) as (handle, work):
        assert (await handle.result())["state"] == "finished"
    assert (work.updates, Counter(work.seen)[short], work.billing) == ([0, 1, 2], 2, {})
