"""The pool's count of the jobs to come, for a pool of at most four pods."""

import pytest

from trainsmith.runs.messages import ExpectedJobs, LeaseRequest
from workflows.pool.demand import Demand


def request(name, rank=0, run="a"):
    return LeaseRequest(ticket="", workflow_id=name, run_id="", run=run, rank=rank)


def step(number, jobs, run="a", **more):
    name = f"{run}/s{number}"
    return ExpectedJobs(step=name, buyer=request(name, number, run), jobs=jobs, **more)


@pytest.fixture
def demand():
    demand = Demand([], 4)
    demand.expect(step(0, 3))
    return demand


def test_an_episode_counts_once_and_only_for_its_own_step(demand):
    demand.expect(step(1, 3))
    for each in (request("e0"), request("e0"), request("e1", 1), request("e2", run="b")):
        demand.heard_from(each)
    assert [each.jobs_to_come for each in Demand(demand.steps, 4).steps] == [2, 2]


def test_an_episode_with_rounds_left_is_still_expected(demand):
    demand.heard_from(request("e0").model_copy(update={"again": True}))
    assert demand.jobs_to_come == 3


@pytest.mark.parametrize(("spare", "room", "boots"), [(0, 4, 3), (2, 4, 1), (0, 2, 2), (5, 4, 0)])
def test_pods_boot_for_the_jobs_that_no_spare_pod_will_take(demand, spare, room, boots):
    assert len(demand.take_boots(spare, room)) == boots


def test_each_run_pays_for_its_own_pods(demand):
    demand.expect(step(0, 3, "b"))
    assert [buyer.run for buyer in demand.take_boots(1, 3)] == ["a", "a", "b"]
    demand.forget(lambda buyer: buyer.run == "a")
    assert [each.expected.step for each in demand.steps] == ["b/s0"]


def test_a_step_boots_at_most_one_pools_worth_ahead(demand):
    assert [len(demand.take_boots(0, 4)) for _ in range(3)] == [3, 1, 0]
    assert not demand.will_boot


def test_a_step_that_is_short_of_money_keeps_its_pods_and_boots_none(demand):
    demand.heard_from(request("e0"))
    demand.expect(step(0, 3, boot_ahead=False))
    assert (demand.jobs_to_come, demand.take_boots(0, 4)) == (2, [])


def test_a_withdrawn_step_is_not_waited_for(demand):
    assert demand.will_boot
    demand.expect(step(0, 0))
    assert (demand.jobs_to_come, demand.will_boot) == (0, False)
