"""Four pods that boot in 5 minutes, and steps of two jobs. Times are in minutes."""

import pytest

from trainsmith.runs.messages import ExpectedJobs, Experience, LeaseRequest, PooledPod
from workflows.pool.demand import Foresight


def request(name, step, size=0):
    return LeaseRequest(ticket=name, workflow_id=name, run_id="", run="a", rank=step, size=size)


def outlook(step, next_jobs=2, **more):
    return ExpectedJobs(buyer=request("step", step), jobs=2, next_jobs=next_jobs, **more)


def leased(holder, at):
    return PooledPod(name=holder.ticket, due=0, holder=holder, leased_at=at)


@pytest.fixture
def taught():
    """Step 1 opens at 50. Step 0 took 8 to its jobs, 2 for each unit of size, and 2 to update."""
    foresight = Foresight(Experience(), 4)
    foresight.announced(outlook(0), 0)
    assert foresight.wanted([], 0) == {"a": 2}, "with nothing to go by, they are wanted at once"
    foresight.booted(5)
    jobs = request("short", 0, 5), request("long", 0, 20)
    for job in jobs:
        foresight.asked(job, 8)
    for job in jobs:
        foresight.freed(leased(job, 8), True, 8 + 2 * job.size)
    foresight.announced(outlook(1), 50)
    # As across continue-as-new.
    return Foresight(Experience.model_validate_json(foresight.experience().model_dump_json()), 4)


def test_pods_boot_just_in_time_for_a_steps_first_jobs(taught):
    assert (taught.wanted([], 50), taught.next_boot([], 50)) == ({"a": 0}, 53)
    assert taught.wanted([], 53) == {"a": 2}


def test_the_next_steps_pods_are_wanted_only_as_the_last_job_ends(taught):
    last = request("long", 1, 15)
    for job in (request("short", 1, 1), last, last, request("of another step", 0)):
        taught.asked(job, 51)
    pods = [leased(last, 51)]
    # It ends at 81, and the next step asks 2 + 1 later.
    assert (taught.wanted(pods, 60), taught.next_boot(pods, 60)) == ({"a": 0}, 79)
    assert taught.wanted(pods, 79) == {"a": 0}, "a job that has not ended is given more time"
    taught.freed(pods[0], True, 85)
    assert taught.wanted([], 85) == {"a": 2}


def test_a_pod_is_kept_for_an_episode_that_is_still_writing(taught):
    taught.asked(job := request("long", 1, 15), 58)
    assert taught.wanted([leased(job, 58)], 60) == {"a": 1}
    taught.forgone(job, 60)
    assert taught.wanted([leased(job, 58)], 60) == {"a": 1}, "that one has been counted"
    taught.forgone(request("invalid", 1), 61)
    assert taught.wanted([leased(job, 58)], 61) == {"a": 0}


def test_with_overlap_the_next_step_comes_after_the_older_ones_last_job(taught):
    taught.announced(outlook(2, overlapping=True), 60)
    for name in "ab":
        taught.asked(request(name, 2), 61)
    older, newer = (leased(request("long", step, 15), 61) for step in (1, 2))
    assert [taught.wanted(pods, 62)["a"] for pods in ([older, newer], [newer])] == [0, 2]


def test_a_step_boots_only_so_many_ahead_and_none_once_pods_went_unused(taught):
    assert [len(taught.take_boots("a", 3)) for _ in range(4)] == [3, 3, 2, 0]
    taught.announced(outlook(2), 99)
    taught.stop_booting()
    assert (taught.take_boots("a", 1), taught.next_boot([], 0)) == ([], None)


def test_a_withdrawn_outlook_leaves_nothing_to_prepare_for(taught):
    taught.announced(ExpectedJobs(buyer=request("step", 0)), 51)
    assert (taught.wanted([], 99), taught.knows_enough) == ({}, False)
