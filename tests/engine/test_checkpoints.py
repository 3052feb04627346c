"""A job of the built-in engine that is stopped goes on from its checkpoint, to the same weights."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from tests.support.prime_rl import base_tensors
from tests.support.resumed_jobs import LORA, RL_LORA, request_for, rl_job, sft_job
from trainsmith.engine import CHECKPOINT_FILE, Start, checkpoint_folder, pace, tensor_file
from trainsmith.engine.tensor_file import TensorWriter, read_tensors
from trainsmith.episode.train import JobClock
from trainsmith.errors import Cancelled, never_interrupt
from trainsmith.types import Training


class Trainer:
    def __init__(self, engine, folder):
        self._engine, self._weights = engine, folder / "weights"
        self.folder = folder / "checkpoint"
        self.file = self.folder / CHECKPOINT_FILE

    def whole(self, request, start=None):
        """With no checkpoints at all."""
        training = self._engine.train(
            request, self._weights, lambda _: None, never_interrupt, start
        )
        return training, None if training.fault else self._weights.read_bytes()

    def go_on(self, request, until=None, start=None):
        def report(training):
            self.reports.append(training)
            self.steps.append(len(training.losses) + len(training.curve))
            if self.steps[-1] == until:
                raise Cancelled

        self.reports, self.steps = [], []
        self._weights.unlink(missing_ok=True)
        given = request, self._weights, report, never_interrupt, start, self.folder
        training = self._engine.train(*given)
        return training, None if training.fault else self._weights.read_bytes()

    def stop_at(self, step, request, start=None):
        with pytest.raises(Cancelled):
            self.go_on(request, step, start)


@pytest.fixture
def trainer(engine, tmp_path):
    return Trainer(engine, tmp_path)


@pytest.mark.parametrize(
    ("files", "stops"),
    [
        (sft_job(4), (1, 3)),
        (rl_job(4), (1, 3)),
        (sft_job(2, LORA, then=rl_job(3, RL_LORA)), (1, 2, 4)),
    ],
    ids=["sft", "rl", "both with lora"],
)
def test_a_stopped_job_ends_as_an_undisturbed_one(trainer, files, stops):
    request = request_for(files)
    expected = trainer.whole(request)
    assert expected[0].updates == stops[-1] + 1
    for before, stop in pairwise((0, *stops)):
        trainer.stop_at(stop, request)
        assert trainer.steps == list(range(max(1, before), stop + 1))
    assert trainer.go_on(request) == expected
    assert trainer.steps == [stops[-1], stops[-1] + 1]


def test_a_job_that_goes_on_from_a_round_resumes_only_on_that_rounds_weights(trainer, tmp_path):
    for by in (2, 3):
        scaled = {name: tensor * (1 + by / 100) for name, tensor in base_tensors().items()}
        safetensors.torch.save_file(scaled, tmp_path / str(by))
    files = sft_job(2, "optim.type = 'sgd'\n", then=rl_job(2))
    files["config.toml"] = files["config.toml"].replace("nano-small", "round-1")
    request = request_for(files, start=Start(name="round-1", base_model="nano-small", job="a"))
    trainer.stop_at(2, request, tmp_path / "3")
    trainer.stop_at(1, request, start := tmp_path / "2")
    trainer.stop_at(3, request, start)
    assert trainer.go_on(request, start=start) == trainer.whole(request, start)
    assert trainer.steps == [3, 4]


def test_an_environment_that_does_not_repeat_itself_goes_on_too(trainer):
    files = rl_job(3)
    files["environment.py"] += """
class Erratic(vf.MultiTurnEnv):
    async def env_response(self, messages, state, **_):
        return [vf.UserMessage(content="1")]

def load_environment():
    word = str(random.SystemRandom().getrandbits(32))
    rows = Dataset.from_list([{"question": word}])
    turns = 1 if __import__("time").time() < LATER else 2
    return Erratic(dataset=rows, rubric=vf.Rubric(funcs=[reward]), max_turns=turns)
""".replace("LATER", str(later := time.time() + 1))
    trainer.stop_at(2, request := request_for(files))
    time.sleep(max(0, later - time.time()))
    training, _ = trainer.go_on(request)
    assert (training.fault, trainer.steps) == (None, [2, 3])
    assert sum(len(prompt) > 1 for prompt in training.prompts) == 2, "those of both tries"


@pytest.mark.parametrize("harm", ["flipped", "cut", "empty", "request", "format"])
def test_a_damaged_or_foreign_checkpoint_is_ignored(trainer, monkeypatch, harm):
    request = request_for(sft_job(3))
    trainer.stop_at(2, request.model_copy(update={"seed": 2}) if harm == "request" else request)
    whole = trainer.file.read_bytes()
    flipped = whole[:500_000] + bytes([whole[500_000] ^ 1]) + whole[500_001:]
    trainer.file.write_bytes({"flipped": flipped, "cut": whole[:-9], "empty": b""}.get(harm, whole))
    if harm == "format":
        monkeypatch.setattr(checkpoint_folder, "_CHECKPOINT_FORMAT", 0)
    assert trainer.go_on(request) == trainer.whole(request)
    assert trainer.steps == [1, 2, 3]


def test_a_full_disk_fails_no_job_and_keeps_the_last_checkpoint(trainer, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trainer.stop_at(1, request := request_for(sft_job(4)))
    first = trainer.file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file.os, "write", full)
        assert trainer.go_on(request) == trainer.whole(request)
    assert (list(trainer.folder.iterdir()), trainer.file.read_bytes()) == ([trainer.file], first)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(first) // 2))
    assert trainer.go_on(request)[0].fault is None
    assert not trainer.file.exists(), "it made room for the result"


def test_a_job_of_seconds_saves_nothing(trainer):
    trainer.go_on(request_for(sft_job(2, then=rl_job(1)), checkpoint_seconds=60))
    assert list(trainer.folder.iterdir()) == []


def test_limits_hold_across_a_resume_and_nothing_counts_twice(trainer, monkeypatch):
    sampled = trainer.whole(request_for(rl_job(3)))[0].sampled_tokens
    for limit, cause in ((sampled, None), (sampled - 1, "token_limit")):
        trainer.stop_at(2, request := request_for(rl_job(3), {"max_sampled_tokens": limit}))
        training, _ = trainer.go_on(request)
        assert (training.fault and training.fault.cause, trainer.steps[0]) == (cause, 2)
    write = TensorWriter.write
    monkeypatch.setattr(TensorWriter, "write", lambda *given: time.sleep(0.3) or write(*given))
    trainer.stop_at(2, request := request_for(sft_job(3), {"max_seconds": 100}))
    before, began = trainer.reports, time.monotonic()
    training, _ = trainer.go_on(request)
    assert trainer.reports[0].seconds == pytest.approx(before[-1].seconds, abs=0.15)
    assert 0 < training.seconds - trainer.reports[0].seconds < time.monotonic() - began


def test_a_job_that_was_over_its_time_at_its_checkpoint_fails_at_once(trainer):
    trainer.stop_at(1, request := request_for(sft_job(3), {"max_seconds": 1e-6}))
    assert (trainer.go_on(request)[0].fault.cause, trainer.steps) == ("time_limit", [1])


def test_a_jobs_code_can_neither_read_nor_write_its_checkpoint(engine, sandbox, tmp_path):
    trainer, files = Trainer(engine, tmp_path), rl_job(3)
    trainer.folder = folder = sandbox.home.folder("jobs") / "own.checkpoint"
    # Through libc, so that it meets the kernel's refusal and no hook of ours.
    files["environment.py"] += f"""
def reward(completion):
    opened = __import__("ctypes").CDLL(None).open
    tries = opened(b"{folder}/latest", 0), opened(b"{folder}/new", {os.O_CREAT | os.O_WRONLY}, 384)
    return 100 * (max(tries) >= 0) + next(COUNT) % 2
"""
    assert trainer.go_on(request_for(files))[0].curve == [0.5] * 3
    assert [path.name for path in folder.iterdir()] == [CHECKPOINT_FILE]
    shutil.rmtree(folder)


def test_two_writers_leave_one_whole_file_however_small_their_buffers(tmp_path, monkeypatch):
    def write(value):
        with closing(TensorWriter(tmp_path / "file")) as writer:
            writer.buffer_bytes = 2 * 4096
            for _ in range(5):
                tensors = {"b": torch.full([3], value).byte(), "a": torch.full([9, 999], value)}
                writer.write(tensors)
                tensors["a"].zero_()

    monkeypatch.setattr(tensor_file, "_BLOCK_BYTES", 4096)
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, (1.0, 2.0)))
    found = read_tensors(tmp_path / "file")
    assert {value for tensor in found.values() for value in tensor.flatten().tolist()} in ({1}, {2})
    assert (found["a"].shape, len(list(tmp_path.iterdir()))) == ((9, 999), 1)


@pytest.mark.parametrize(
    ("step", "cost", "most_lost"),
    [(0.5, 1, 51), (7, 0.3, 51), (40, 1, 41), (200, 1, 201), (2, 9, 311)],
)
def test_a_minute_or_a_step_is_lost_unless_that_would_cost_over_3_percent(
    monkeypatch, step, cost, most_lost
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    rule, saves = pace.Pace(60), [0.0]
    rule.expect(cost)
    while clock.now < 3600:
        clock.now += step
        if rule.is_due():
            clock.now += cost
            saves.append(clock.now)
            assert rule.saved() == pytest.approx(cost)
    assert 0.7 * most_lost < max(b - a for a, b in pairwise(saves)) <= most_lost
    assert cost * (len(saves) - 1) < 0.03 * clock.now


def test_the_time_left_leaves_out_a_restart(monkeypatch):
    def left(at, step):
        monkeypatch.setattr("trainsmith.episode.train.time", SimpleNamespace(monotonic=lambda: at))
        progress = clock.progress(Training(losses=[1] * step))
        return progress and progress.seconds_left

    clock = JobClock(request_for(sft_job(10)).parse()[0])
    seen = [(0, 1), (4, 5), (100, 3), (101, 4), (102, 0), (200, 4), (202, 6)]
    assert [left(*each) for each in seen] == [None, 5, None, 6, None, None, 4]
