"""Runners keep a job's checkpoint for as long as it may be wanted, and go on from it."""

import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.chaos.verdict import lost_steps, repeated_steps
from tests.support.command import logged, started
from tests.support.loopback import serving
from tests.support.renting import RENTED, skip_the_trial
from tests.support.resumed_jobs import LORA, request_for, rl_job, sft_job
from trainsmith.compute import boot_pod, connect, delete_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.compute.runpod.provider import RunpodCompute
from trainsmith.config import ComputeConfig
from trainsmith.engine import CHECKPOINT_FILE
from trainsmith.errors import Cancelled, PodBroken, PodLost, UsageError, never_interrupt
from trainsmith.loop.setup import create_or_resume
from trainsmith.runner.client import RunnerClient
from trainsmith.runner.jobs import Jobs
from trainsmith.runner.server import make_app
from trainsmith.runs.messages import Lease
from trainsmith.types import Pod, Problem, Training

pytestmark = pytest.mark.usefixtures("_plain_logs")

JOB = "a" * 32


def train(runner, request, job=JOB, interrupt=never_interrupt):
    return runner.train(job, request, lambda _: None, interrupt)


def left(home):
    return sorted(path.name for path in home.glob("jobs/*"))


def wait_for(condition, training):
    while not condition():
        assert not training.done(), training.result()
        time.sleep(0.002)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "kills"),
    [(sft_job(200, LORA), (20, 70, 120)), (rl_job(30), (4, 11, 18))],
    ids=["supervised", "rl"],
)
def test_a_job_whose_runner_is_killed_three_times_ends_with_the_same_weights(home, files, kills):
    @contextmanager
    def new_pod():
        boot_pod(compute, home.store, name := uuid.uuid4().hex, ComputeConfig(), never_interrupt)
        try:
            with connect(home.store, Lease(pod=name, number=1)) as runner:
                yield runner, compute._children[name]
        finally:
            delete_pod(compute, home.store, name)

    def steps():
        return [event["step"] for event in logged(home.path, "training_step")]

    compute, request = LocalCompute(home), request_for(files)
    for step in kills:
        with new_pod() as (runner, process), ThreadPoolExecutor() as threads:
            wait_for(lambda: step in steps(), training := threads.submit(train, runner, request))  # noqa: B023
            process.kill()
            assert isinstance(training.exception(), PodLost)
    with new_pod() as (runner, _):
        resumed = train(runner, request), runner.weights(JOB)
        repeated = repeated_steps(home.path)
        assert len(repeated) == len(logged(home.path, "training_resumed")) == 3
        assert max(each.steps for each in repeated) <= 1
        assert left(home.path) == [JOB]
        undisturbed = request.model_copy(update={"checkpoint_seconds": 600})
        assert resumed == (train(runner, undisturbed, "b" * 32), runner.weights("b" * 32))


@pytest.mark.slow
def test_a_rented_pod_whose_runner_is_killed_goes_on_with_its_job(home, runpod):
    runpod.real = True
    settings = RENTED | {"runpod.watchdog_seconds": 120}
    run = skip_the_trial(create_or_resume(home.store, settings, "a"))
    RunpodCompute(run, "pool@a").boot("pod-a")
    pod = runpod.existing[0].inside
    request = request_for(sft_job(200), {"base_models": ("nano-small",)})
    with (
        connect(home.store, Lease(pod="pod-a", number=1)) as runner,
        ThreadPoolExecutor() as threads,
    ):
        training = threads.submit(train, runner, request)
        wait_for(lambda: '"step": 20, "event": "training_step"' in pod.log(), training)
        pod.runner().kill()
        assert training.result().updates == 200
    assert (pod.log().count("training_resumed"), len(runpod.existing)) == (1, 1)


@pytest.mark.slow
def test_a_job_goes_on_after_ctrl_c_and_after_a_kill_of_everything(tmp_path):
    def saved():
        return len(logged(tmp_path, "checkpoint_saved"))

    # The agent's jobs would end while the command is stopping.
    settings = "fixed_job.steps=40 job.max_steps=40 job.max_sampled_tokens=999999 eval.items=20"
    settings += " checkpoints.job_seconds=0 compute.pods=1"
    run = ("teach", "sound", "--family=calc_chain", "--seed=1", f"--out={tmp_path / 'model'}")
    run += tuple(f"--set={each}" for each in settings.split())
    with started(tmp_path, *run) as command:
        command.wait_until(lambda: saved() >= 2, pause=0.01)
        command.process.send_signal(signal.SIGINT)
        command.finish(status=130)
    before = saved()
    with started(tmp_path, *run) as command:
        command.wait_until(lambda: saved() > before, pause=0.01)
        command.kill_all()
    with started(tmp_path, *run) as command:
        command.finish()
    assert len(logged(tmp_path, "training_resumed")) == 2
    assert (list(lost_steps(tmp_path)), left(tmp_path)) == ([], [])


class Scripted:
    """Each try saves a checkpoint or not, and then ends in the next of the given ways."""

    def __init__(self, *tries):
        self.left, self.found = list(tries), []

    def train(self, request, weights, report, interrupt, start, checkpoint):
        (saves, ending), file = self.left.pop(0), checkpoint / CHECKPOINT_FILE
        self.found.append(file.exists())
        checkpoint.mkdir(exist_ok=True)
        if saves:
            file.touch()
            os.utime(file, (1, len(self.found)))
        while ending == "never":
            interrupt()
            time.sleep(0.01)
        if isinstance(ending, Exception):
            raise ending
        weights.touch()
        return ending

    def forget(self):
        pass


@contextmanager
def rented(engine, folder):
    (folder / "jobs").mkdir(exist_ok=True)
    jobs = Jobs(engine, folder / "jobs", folder, ("nano-small", "nano-large"))
    with serving(make_app(jobs, "token")) as url:
        pod = Pod(name="pod-a", url=url, token="token", rented_for=0.6)
        yield lambda lease=1: RunnerClient(pod, lease)
        jobs.stop()


CRASH, REQUEST = OSError("prime-rl ended with status 1"), request_for(sft_job(1))


@pytest.mark.parametrize("fault", [None, Problem(cause="diverged", message="")])
def test_a_rented_pod_goes_on_from_its_own_checkpoint_and_then_removes_it(tmp_path, fault):
    engine = Scripted((True, CRASH), (True, CRASH), (False, Training(fault=fault)))
    with rented(engine, tmp_path) as client, client() as runner:
        assert train(runner, REQUEST).fault == fault
    assert (engine.found, left(tmp_path)) == ([False, True, True], [JOB])


@pytest.mark.parametrize(
    ("tries", "raised"),
    [
        ([(False, CRASH)], PodBroken),
        ([(True, CRASH), (False, CRASH)], PodBroken),
        ([(True, CRASH)] * 4, PodBroken),
        ([(True, UsageError("no"))], UsageError),
    ],
)
def test_a_pod_that_gets_no_further_or_keeps_breaking_is_given_up(tmp_path, tries, raised):
    engine = Scripted(*tries, (False, Training()))
    with rented(engine, tmp_path) as client, client() as runner, pytest.raises(raised):
        train(runner, REQUEST)
    assert len(engine.left) == 1
    assert any((tmp_path / "jobs").iterdir()) == (raised is PodBroken)


def test_a_new_lease_keeps_the_checkpoint_and_a_discard_removes_it(tmp_path):
    def leave_at(tries):
        if len(engine.found) == tries:
            raise Cancelled

    engine = Scripted((True, "never"), (False, "never"))
    with rented(engine, tmp_path) as client:
        for lease in (1, 2):
            with client(lease) as runner, pytest.raises(Cancelled):
                train(runner, REQUEST, interrupt=lambda: leave_at(lease))  # noqa: B023
        with client(2) as runner:
            runner.discard(JOB)
    assert (engine.found, left(tmp_path)) == ([False, True], [])


def test_a_checkpoint_that_nobody_came_back_for_goes_in_time(tmp_path):
    for name, days in (("old", 15), ("recent", 13)):
        (folder := tmp_path / f"jobs/{name}.checkpoint").mkdir(parents=True)
        os.utime(folder, (0, time.time() - days * 86_400))
    jobs = Jobs(Scripted((False, Training())), tmp_path / "jobs", tmp_path)
    with (
        serving(make_app(jobs, "token")) as url,
        RunnerClient(Pod(name="pod-a", url=url, token="token")) as runner,
    ):
        train(runner, REQUEST)
    assert left(tmp_path) == [JOB, "recent.checkpoint"]
