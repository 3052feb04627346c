"""Supervised training: its rows, its table, its gradient and its limits."""

import json

import pytest
import torch

from tests.support.jobs import quick_job
from trainsmith import RunConfig, check_job
from trainsmith.config import JobLimits, SandboxConfig
from trainsmith.engine import TrainRequest, grpo, sft
from trainsmith.engine.usage import JobUsage
from trainsmith.errors import Cancelled, never_interrupt
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.sft_data import Batch, ChatRow, as_trajectory
from trainsmith.jobs.sft_job import sft_config
from trainsmith.models import projections
from trainsmith.models.loading import load_chat, load_model

TABLE = """\
[sft]
model.name = "nano-small"
max_steps = 8
data.name = "rows.jsonl"
data.batch_size = 4
optim.lr = 1e-3
"""


def row(question, answer):
    return {"messages": [said("user", question), said("assistant", answer)]}


def said(role, content):
    return {"role": role, "content": content}


def lines(rows):
    return "".join(json.dumps(each) + "\n" for each in rows)


ROWS = [row(f"Start with {n}.", "even" if n % 2 == 0 else "odd") for n in range(12)]
JOB = {"config.toml": TABLE, "rows.jsonl": lines(ROWS)}


@pytest.fixture
def train(engine, tmp_path):
    def train(files, interrupt=never_interrupt, **limits):
        reports, weights = [], tmp_path / "weights.safetensors"
        request = TrainRequest(
            files=files, seed=1, limits=JobLimits(**limits), sandbox=SandboxConfig()
        )
        return engine.train(request, weights, reports.append, interrupt), reports, weights

    return train


@pytest.mark.parametrize("more", ["", "model.lora.rank = 4\n"], ids=["whole", "lora"])
def test_a_job_with_no_environment_is_valid_lowers_its_loss_and_repeats(train, more):
    files = JOB | {"config.toml": TABLE + more}
    assert check_job(files).lines() == []
    training, reports, weights = train(files)
    assert (training.fault, training.updates, training.weights_changed) == (None, 8, True)
    assert training.losses[-1] < 0.7 * training.losses[0]
    assert [len(report.losses) for report in reports] == list(range(1, 9))
    first = weights.read_bytes()
    assert train(files)[2].read_bytes() == first


def test_by_default_no_row_within_the_tasks_limit_is_left_out():
    assert parse_job_config(TABLE, JobLimits(max_seq_len=900))[0].sft.seq_len == 900


def test_the_supervised_model_is_kept_if_rl_has_nothing_to_add(train):
    rl = quick_job({'float(completion[-1]["content"] == answer)': "1.0"})
    training, _, weights = train(JOB | rl | {"config.toml": TABLE + rl["config.toml"]})
    assert (training.fault, training.updates, weights.exists()) == (None, 8, True)


def test_rl_goes_on_from_the_supervised_model(train, sandbox):
    rl = quick_job()
    table = TABLE.replace("max_steps = 8", "max_steps = 1").replace("1e-3", "1e-5")
    both = JOB | rl | {"config.toml": table + rl["config.toml"]}
    assert check_job(both, sandbox=sandbox).valid
    alone = train(rl)[2].read_bytes()
    training, _, weights = train(both)
    assert (training.fault, len(training.losses), len(training.curve)) == (None, 1, 2)
    assert weights.read_bytes() != alone


def test_only_an_untrained_model_is_rounded_to_bfloat16(train, monkeypatch):
    rl, types = quick_job(), []
    for stage in (sft, grpo):
        monkeypatch.setattr(stage, "train", lambda _, dtype, *rest: types.append(dtype))
    monkeypatch.setattr(projections, "_has_bfloat16", lambda *_: True)
    train(rl)
    train(JOB | rl | {"config.toml": TABLE + rl["config.toml"]})
    assert types == [torch.bfloat16, torch.bfloat16, torch.float32]


def test_the_loss_and_gradient_are_those_of_transformers_on_the_assistants_tokens():
    chat, ours, theirs = load_chat("nano-small"), load_model("nano-small"), load_model("nano-small")
    talk = {"messages": [*ROWS[0]["messages"], said("user", "And 5?"), said("assistant", "odd")]}
    rows = [as_trajectory(ChatRow.model_validate(each), chat) for each in (*ROWS[:3], talk)]
    assert chat.text([rows[-1].tokens[at] for at in rows[-1].sampled]).count("5") == 0
    tokens, loss = sum(len(each.sampled) for each in rows), 0
    for each in rows:
        labels = [token if at in each.sampled else -100 for at, token in enumerate(each.tokens)]
        output = theirs(torch.tensor([each.tokens]), labels=torch.tensor([labels]))
        loss += output.loss * len(each.sampled) / tokens
    loss.backward()

    plain = 'optim.type = "sgd"\noptim.weight_decay = 0\noptim.max_norm = 1000\n'
    job, usage = parse_job_config(TABLE + plain, JobLimits())[0].sft, JobUsage(JobLimits())
    sft.train(ours, torch.float32, job, [Batch(rows, [])], usage, lambda _: None, never_interrupt)
    # The tolerances allow for bfloat16.
    assert usage.losses == [pytest.approx(loss.item(), rel=0.02)]
    pairs = zip(ours.parameters(), theirs.parameters(), strict=True)
    moved = torch.cat([(before - after).flatten() for after, before in pairs]).detach()
    gradient = torch.cat([each.grad.flatten() for each in theirs.parameters()])
    # Nesterov's first step is 1.9 times the gradient.
    assert (moved / (1.9 * job.lr) - gradient).norm() < 0.1 * gradient.norm()


def test_a_job_over_the_token_limit_fails_before_any_step(train):
    training, reports, weights = train(JOB, max_trained_tokens=100)
    assert (training.fault.cause, reports, weights.exists()) == ("token_limit", [], False)


def test_long_rows_are_left_out_and_counted_and_a_job_of_them_fails(train):
    long = row("Start with 1, plus 2. " * 40, "odd")
    assert train(JOB | {"rows.jsonl": lines([*ROWS, long])})[0].long_rows == 1
    assert train(JOB | {"rows.jsonl": lines([long])})[0].fault.cause == "prompt_too_long"


def test_it_can_be_cancelled(train):
    def interrupt():
        raise Cancelled

    with pytest.raises(Cancelled):
        train(JOB, interrupt)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rows.jsonl": lines(ROWS[:2]) + "{oops\n"}, "rows.jsonl:3: bad_dataset"),
        ({"rows.jsonl": lines([{"messages": ROWS[0]["messages"][::-1]}])}, "must hold a prompt"),
        ({"rows.jsonl": "\n"}, "it has 0 rows"),
        ({"config.toml": TABLE.replace("rows.jsonl", "/etc/passwd")}, "missing_file"),
        ({"config.toml": TABLE + 'output_dir = "x"\n'}, "config.toml:7: unknown_key"),
        ({"config.toml": TABLE.replace("= 4", "= 4000")}, "config.toml:5: over_limit"),
        ({"config.toml": TABLE.replace("nano-small", "gpt2")}, "choose one of"),
    ],
)
def test_the_probe_names_what_is_wrong(change, expected):
    verdict = check_job(JOB | change)
    assert not verdict.valid and expected in "\n".join(verdict.lines())


@pytest.mark.parametrize(("rows", "steps"), [(16, 20), (400, 200), (2000, 750)])
def test_the_default_job_scales_with_the_data(rows, steps):
    files, limits = {"r": lines(ROWS[:1] * rows)}, JobLimits(max_trained_tokens=10**6)
    job, _ = parse_job_config(sft_config(files, ["r"], "nano-small", limits), limits)
    assert job.sft.max_steps == steps


def test_the_default_job_is_shortened_to_fit_a_time_limit():
    files, limits = (
        {"r": lines(ROWS[:1] * 2000)},
        JobLimits(max_seconds=90, max_trained_tokens=10**6),
    )
    job, _ = parse_job_config(sft_config(files, ["r"], "nano-small", limits), limits)
    assert 90 < job.sft.max_steps < 120


def test_the_default_job_is_as_long_as_the_limit_allows(train):
    limits = RunConfig().job.model_copy(update={"max_trained_tokens": 400})
    table = sft_config(JOB, ["rows.jsonl"], "nano-small", limits)
    training = train(JOB | {"config.toml": table}, max_trained_tokens=400)[0]
    steps = len(training.losses)
    assert training.fault is None
    longer = table.replace(f"max_steps = {steps}", f"max_steps = {steps + 1}")
    assert train(JOB | {"config.toml": longer}, max_trained_tokens=400)[0].fault
