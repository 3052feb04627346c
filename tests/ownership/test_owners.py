"""Who may rent and delete a run's pods, and what the commands say of them."""

import asyncio
import errno
import json
import shutil
import signal

import pytest
from temporalio.client import WorkflowFailureError

from tests.support.command import started, trainsmith
from tests.support.renting import RENTED, Controller, as_flags, ledger_total
from tests.support.waiting import eventually
from trainsmith import open_run
from trainsmith.store.folder import FolderStore
from trainsmith_cli.main import main

PAID = ("run", "--name=a", *as_flags(RENTED | {"tasks.group_size": 2, "compute.pods": 1}))
TINY = ("--seed=1", "--set=eval.items=2", "--set=compute.pods=1", "--set=agent.max_turns=1")
FREE = ("eval", "--against=untrained,unchanged", "--tasks=2", *TINY)
TWO_PODS = {"compute.pods": 2, "runpod.watchdog_seconds": 600}

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def controller(client, home, runpod):
    runpod.jobs_may_end = False
    return Controller(client, home)


@pytest.fixture
def command(server, monkeypatch, capsys):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    async def run(*words):
        assert await asyncio.wait_for(asyncio.to_thread(main, words), 90) == 0
        return capsys.readouterr().out

    return run


def state(home):
    return json.loads(trainsmith(home, "status", "a", "--json").stdout)["state"]


@pytest.mark.slow
def test_after_ctrl_c_only_a_command_that_names_the_run_rents_for_it(runpod, home):
    runpod.jobs_may_end = False
    with started(home.path, *PAID) as paid:
        paid.wait_until(lambda: runpod.training)
        paid.process.send_signal(signal.SIGINT)
        paid.finish(status=130)
    bought = len(runpod.pods)
    with started(home.path, *FREE) as free:
        free.wait_until(lambda: "Starting" in free.output)
        meanwhile = state(home.path)
        free.finish()
    assert (len(runpod.pods), runpod.existing, meanwhile) == (bought, [], "interrupted")
    assert "a costs money, and waits for its own command" in free.output
    runpod.jobs_may_end = True
    with started(home.path, "resume", "a") as paid:
        paid.finish()
    assert ("infra_failed" in paid.output, runpod.existing) == (False, [])


@pytest.mark.slow
def test_a_free_command_of_another_home_leaves_a_paid_run_alone(
    runpod, home, bucket, server, client, tmp_path
):
    runpod.jobs_may_end = False
    shared = {"TEMPORAL_ADDRESS": server.address, "TRAINSMITH_STORE": bucket}
    with started(home.path, *PAID, **shared) as paid:
        paid.wait_until(lambda: runpod.training)
        training, begun = set(runpod.training), runpod.jobs_begun.total()
        with started(tmp_path / "other", *FREE, **shared) as free:
            free.finish()
        assert (runpod.training, runpod.jobs_begun.total()) == (training, begun)

        with started(tmp_path / "third", *FREE, TEMPORAL_ADDRESS=server.address) as stranger:
            stranger.finish(status=2)
        assert "serves another store in this Temporal namespace" in stranger.output
        runpod.jobs_may_end = True
        paid.finish()
    assert (set(runpod.jobs_begun.values()), runpod.existing) == ({1}, [])


@pytest.mark.parametrize("words", [["pause", "a", "--wait"], ["cancel", "a"], ["pods", "--reap"]])
async def test_with_no_live_worker_a_command_deletes_the_pods_itself(
    controller, runpod, home, bucket, command, monkeypatch, words
):
    monkeypatch.setenv("TRAINSMITH_STORE", bucket)
    async with controller.serving():
        await controller.start(episodes=2, **TWO_PODS)
        await eventually(lambda: len(runpod.training) == 2)
    await command(*words)
    assert (runpod.existing, ledger_total(home.store)[1]) == ([], {})
    ended = {"pause": "paused", "cancel": "cancelled", "pods": "running"}[words[0]]
    assert open_run("a").state == ended


async def test_a_worker_that_was_just_killed_elsewhere_is_not_waited_for(
    controller, runpod, home, command, monkeypatch
):
    monkeypatch.setattr("workers.stopping._ANSWER_SECONDS", 1)
    async with controller.serving():
        await controller.start(episodes=2, **TWO_PODS)
        await eventually(lambda: len(runpod.training) == 2)
        (key,) = home.store.keys("present")
        record = json.loads(home.store.get(key)) | {"home": "another"}
    del record["checksum"]
    home.store.put(key, json.dumps(record).encode())
    assert "a is paused" in await command("pause", "a")
    assert runpod.existing == []


@pytest.mark.parametrize("harm", ["removed", "damaged"])
async def test_one_runs_bad_record_costs_no_other_its_pod(controller, runpod, home, command, harm):
    async with controller.serving():
        for name, pods in (("a", 2), ("b", 4)):
            handle = await controller.start(name, 2, **TWO_PODS | {"compute.pods": 4})
            await eventually(lambda pods=pods: len(runpod.training) == pods)
        holds = ledger_total(home.store)[1].values()
        own = {hold.meter.pod_id for hold in holds if hold.run == "b"}
        if harm == "removed":
            shutil.rmtree(home.path / "store/runs/a")
        else:
            home.store.put("runs/a/run.json", b"{")
        await eventually(lambda: runpod.training == own, seconds=30)
        await command("pods", "--reap")
        assert own <= {pod.id for pod in runpod.existing}
        runpod.jobs_may_end = True
        assert (await handle.result())["state"] == "finished"
        await eventually(lambda: not runpod.existing, seconds=30)
    assert set(runpod.jobs_begun.values()) == {1}


@pytest.mark.parametrize("harm", ["its folder", "the ledger"])
async def test_pods_are_deleted_whatever_has_become_of_the_records(
    controller, runpod, home, command, harm
):
    async with controller.serving():
        await controller.start(episodes=2, **TWO_PODS)
        await eventually(lambda: len(runpod.training) == 2)
    if harm == "its folder":
        shutil.rmtree(home.path / "store/runs/a")
        await command("cancel", "a")
    else:
        for key in home.store.keys("ledger"):
            home.store.put(key, b"{")
        assert (await asyncio.to_thread(trainsmith, home.path, "pods", "--reap")).returncode == 0
    assert runpod.existing == []


async def test_delete_ends_a_run_first(controller, runpod, home, command):
    async with controller.serving():
        handle = await controller.start(episodes=2, **TWO_PODS)
        await eventually(lambda: len(runpod.training) == 2)
        await command("delete", "a")
        assert (runpod.existing, (await handle.result())["state"]) == ([], "cancelled")
    assert home.store.keys("runs") == []


async def test_a_pod_that_was_deleted_on_a_full_disk_is_not_said_to_be_billing(
    controller, runpod, command, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with controller.serving():
        await controller.start(episodes=2, **TWO_PODS)
        await eventually(lambda: len(runpod.training) == 2)
    monkeypatch.setattr(FolderStore, "put_if_absent", full)
    assert "0 pods of this store" in await command("pods", "--reap", "--all")


async def test_no_pool_is_bought_until_a_pod_has_ended_itself(controller, runpod, home):
    class Everyone:
        def __contains__(self, _):
            return True

    controller.proven, runpod.jobs_may_end, allowed = False, True, runpod.forbidden
    runpod.forbidden = dict.fromkeys(allowed, Everyone())
    async with controller.serving():
        with pytest.raises(WorkflowFailureError) as failure:
            await (await controller.start(episodes=4)).result()
        assert "could NOT end itself" in failure.value.cause.message
        assert (runpod.most_pods, runpod.existing, runpod.jobs_begun) == (1, [], {})

        runpod.forbidden, refused = allowed, len(runpod.pods)
        for name in "ab":
            await (await controller.start(name, episodes=4)).result()
        await eventually(lambda: not ledger_total(home.store)[1])
    trial, *pool = list(runpod.pods.values())[refused:]
    assert (trial.ended_by, {pod.ended_by for pod in pool}) == ("its watchdog", {"the controller"})
    assert trial.ended < min(pod.created for pod in pool)
    assert ledger_total(home.store)[0] >= 0.98 * runpod.bill()
