"""A run on a server, a bucket, a runner and workers that share no folder, as `deploy/` has them."""

import signal
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.command import started
from tests.support.loopback import files_with_keys
from tests.support.workers import events
from trainsmith import open_run
from workers.queues import SLOTS

TOKEN = {"TRAINSMITH_RUNNER_TOKEN": "dummy-runner-0123456789"}
SIZE = 24
SETTINGS = ("steps=1", "tasks.per_step=3", "tasks.group_size=8", "eval.items=20", "compute.pods=1")
RUN = ("run", "--seed=1", *(f"--set={setting}" for setting in SETTINGS))


@pytest.mark.timeout(1200)
def test_it_finishes_while_workers_come_and_go(server, bucket, tmp_path, monkeypatch):
    def start(name, *words, **variables):
        (own := tmp_path / name).mkdir()
        monkeypatch.chdir(own)
        folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME"), str(own))
        return running.enter_context(started(own / "home", *words, **folders, **variables))

    def worker(name, queue, **variables):
        return start(name, "worker", f"--queue={queue}", **shared, **variables)

    def turns(command, event):
        return [each for each in events(command, event) if each["activity"] == "agent_turn"]

    shared = {"TEMPORAL_ADDRESS": server.address, "TRAINSMITH_STORE": bucket}
    with ExitStack() as running:
        runner = start("runner", "runner", "--listen=0", **TOKEN)
        workers = {queue: worker(queue, queue) for queue in SLOTS if queue != "pool"}
        runner.wait_until(lambda: events(runner, "runner_started"))
        url = "http://{host}:{port}".format(**events(runner, "runner_started")[0])
        workers["pool"] = worker("pool", "pool", TRAINSMITH_RUNNERS=url, **TOKEN)
        client, first = start("client", *RUN, "--no-workers", **shared), workers["agent"]

        # Held still while the second starts, or it would finish the step's turns before then.
        client.wait_until(lambda: turns(first, "activity_finished"))
        workers["trainsmith"].process.suspend()
        second = worker("second agent", "agent")
        second.wait_until(lambda: events(second, "worker_started"))
        workers["trainsmith"].process.resume()
        client.wait_until(lambda: turns(second, "activity_finished"))
        client.wait_until(
            lambda: len(turns(first, "activity_started")) > len(turns(first, "activity_finished"))
        )
        first.process.send_signal(signal.SIGTERM)
        first.finish()
        client.finish()

    ends = [len(turns(each, "activity_finished")) for each in (first, second)]
    (drain,) = events(first, "worker_draining")
    after = [t for t in turns(first, "activity_finished") if t["timestamp"] > drain["timestamp"]]
    print(f"Turns of the two agent workers: {ends}. The first ended {len(after)} as it drained.")
    assert ends == [len(turns(each, "activity_started")) for each in (first, second)]
    begun = Counter(
        (each["episode"], each["turn"])
        for w in (first, second)
        for each in events(w, "turn_sampling")
    )
    assert set(begun.values()) == {1}
    assert {
        (t["run"], t["step"], t["episode"][:5]) for t in turns(second, "activity_finished")
    } == {("nano", 0, "s000-")}
    assert events(runner, "training_finished")
    assert not list(tmp_path.glob("*/home/store/*"))
    assert files_with_keys(tmp_path) == []

    with started(tmp_path / "alone", *RUN) as alone:
        alone.finish()
    expected = open_run("nano", tmp_path / "alone")
    episodes, adapter = expected.episodes(), expected.checkpoint(1)
    monkeypatch.setenv("TRAINSMITH_STORE", bucket)
    run = open_run("nano")
    assert (run.state, len(episodes), sum(ends)) == (
        "finished",
        SIZE,
        sum(e.turns for e in episodes),
    )
    assert (run.episodes(), run.checkpoint(1)) == (episodes, adapter)
