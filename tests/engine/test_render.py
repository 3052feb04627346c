"""Every job config that the probe accepts becomes one that prime-rl can run."""

import json
import math
import shutil
import tomllib
from functools import cache
from pathlib import Path

import pytest
import tomli_w
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.support.contracts import PRIME_RL_SCHEMA, contract
from tests.support.example_jobs import EXAMPLES
from trainsmith import load_config
from trainsmith.engine.prime_rl import IMAGE
from trainsmith.engine.prime_rl.render import SHIM_MODULE, render_rl, with_checkpoints
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.stages import RlConfig
from trainsmith.utils.toml import flatten, nest
from trainsmith_cli.main import main

KEYS = RlConfig.toml_keys()
LIMITS = load_config(overrides=["preset=cloud"]).job


def mostly(sound, *edges):
    """With values at the bounds and past them, so that the probe's check decides what passes."""
    return st.integers(0, 24).flatmap(lambda roll: sound if roll != 7 else st.sampled_from(edges))


def reals(low, high):
    return mostly(st.floats(low, high), 0, -1, 1, 2, 1e4, math.inf, math.nan)


def whole(low, high):
    return mostly(st.integers(low, high), 0, -1, 1, 513, 10**6)


REQUIRED = {
    "base_model": st.sampled_from(LIMITS.base_models),
    "max_steps": whole(1, 50),
    "group_size": mostly(st.sampled_from([2, 4, 8, 16]), 0, 1, 3),
}
OPTIONAL = {
    "seq_len": whole(1, 4096),
    "batch_size": mostly(st.integers(1, 8).map(lambda n: 16 * n), 0, 2, 17),
    "max_off_policy_steps": whole(0, 64),
    "temperature": reals(0.01, 2),
    "max_completion_tokens": whole(1, 600),
    "optimizer": mostly(st.sampled_from(["adamw", "sgd"]), "muon"),
    "lr": reals(1e-9, 1),
    "loss": mostly(st.just("default"), "custom"),
    **dict.fromkeys(("weight_decay", "kl_tau", "adv_tau", "mask_low", "mask_high"), reals(0, 1)),
    "max_norm": reals(1e-3, 1000),
}
RAMP = {"warmup_steps": whole(0, 12), "min_lr": reals(0, 1e-9)}
SCHEDULES = st.one_of(
    st.fixed_dictionaries({}, optional={"scheduler": st.just("constant")}),
    st.fixed_dictionaries({"scheduler": st.just("cosine")}, optional=RAMP),
    st.fixed_dictionaries(
        {"scheduler": st.just("linear")}, optional=RAMP | {"decay_steps": whole(0, 12)}
    ),
)
LORA = {"lora_rank": whole(1, 512), "lora_alpha": reals(0.1, 4096), "lora_dropout": reals(0, 0.9)}
ADAPTERS = st.just({}) | st.fixed_dictionaries({}, optional=LORA)


@st.composite
def rendered_jobs(draw):
    """What the job's author wrote, and the whole config."""
    chosen = (
        draw(st.fixed_dictionaries(REQUIRED, optional=OPTIONAL)) | draw(SCHEDULES) | draw(ADAPTERS)
    )
    written = {KEYS[name]: value for name, value in chosen.items()}
    job, _ = parse_job_config(tomli_w.dumps({"prime_rl": nest(written)}), LIMITS)
    assume(job)
    return written, render_rl(
        job.rl, draw(st.sampled_from([1, 2])), draw(st.integers(0, 2**53 - 1))
    )


many = settings(max_examples=200, suppress_health_check=list(HealthCheck))


@cache
def schema():
    return Draft202012Validator(contract(PRIME_RL_SCHEMA))


def test_the_property_tests_try_every_key():
    assert {*REQUIRED, *OPTIONAL, *RAMP, *LORA, "scheduler", "decay_steps"} == set(KEYS)


def test_it_passes_prime_rls_schema():
    validator = schema()

    @many
    @given(rendered_jobs())
    def check(case):
        validator.validate(config := tomllib.loads(case[1]))
        validator.validate(tomllib.loads(with_checkpoints(case[1], step=3)))
        assert not validator.is_valid(config | {"rollouts_per_example": 8})

    check()


@many
@given(rendered_jobs())
def test_it_keeps_the_rules_that_the_schema_does_not_state(case):
    written, config = case[0], flatten(tomllib.loads(case[1]))
    one_step_decay = written.get("trainer.scheduler.decay_steps") == 1
    kept = {key: v for key, v in written.items() if not (one_step_decay and "scheduler" in key)}
    assert (kept | {"model.name": "model"}).items() <= config.items()
    steps, length = config["max_steps"], config["seq_len"]
    batch, group = config["orchestrator.batch_size"], config["orchestrator.group_size"]
    assert (group >= 2, batch % group, steps >= 1, length >= 1) == (True, 0, True, True)
    assert config["orchestrator.train.sampling.temperature"] > 0
    assert 0 < config["trainer.optim.lr"] < math.inf
    assert config.get("orchestrator.train.sampling.max_completion_tokens", 0) <= length
    assert config["inference.model.max_model_len"] >= length
    assert 0 < config["inference.gpu_memory_utilization"] < 1
    assert config["inference.server.host"] == "127.0.0.1"
    assert config["orchestrator.renderer.name"]
    assert {f"trainer.{table}.type" for table in ("optim", "loss", "scheduler")} <= config.keys()

    # Set once, at the top, where they cannot disagree with a sub-table.
    shared = [key for key in config if key.endswith(("seq_len", "max_steps", "model.name"))]
    assert sorted(shared) == ["max_steps", "model.name", "seq_len"]
    assert [key for key in config if "env_vars" in key] == ["trainer.env_vars.TORCH_TRACE"]
    refused = ("token_batch_size", "inflight", "orchestrator.optim", "eval", "interval")
    assert not [key for key in config if any(word in key for word in refused)]

    (source,) = config["orchestrator.train.source"]
    assert (source["legacy"], source["name"] != "agg") == ({"id": SHIM_MODULE}, True)
    assert not {"group_size", "env"} & source.keys()
    assert any(key.startswith("ckpt") for key in config), "or no weights are saved"

    rank = config.get("trainer.model.lora.rank")
    assert (
        bool(rank) == any("lora" in key for key in written) == any("lora" in key for key in config)
    )
    assert bool(rank) == config.get("trainer.ckpt.weights.save_adapter_separately", False)
    assert ((rank or 1) <= 512, config["weight_broadcast.type"]) == (True, "filesystem")

    warmup, decay = (config.get(f"trainer.scheduler.{key}_steps") for key in ("warmup", "decay"))
    match config["trainer.scheduler.type"]:
        case "linear":
            assert (0 < warmup + decay <= steps, decay != 1) == (True, True)
        case "cosine":
            assert (warmup < steps, decay) == (True, None)
        case _:
            assert (warmup, decay) == (None, None)


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--preset=cloud"], 1)])
def test_the_command_prints_the_config_or_the_problems(capsys, flags, status):
    assert main(["render", str(EXAMPLES / "calc_chain"), *flags]) == status
    printed, errors = capsys.readouterr()
    assert tomllib.loads(printed).get("max_steps") == (None if status else 6)
    assert ("config.toml:4: over_limit: model.name" in errors) == bool(status)


def test_the_command_prints_the_config_of_a_supervised_stage(capsys, tmp_path):
    row = {"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]}
    table = (
        "[sft]\nmodel.name = 'nano-large'\nmax_steps = 3\ndata.batch_size = 8\ndata.name = 'r'\n"
    )
    shutil.copytree(EXAMPLES / "calc_chain", job := tmp_path / "job")
    assert main(["render", str(job), "--sft"]) == 1
    assert "there is no [sft] table" in capsys.readouterr().err
    (job / "r").write_text(json.dumps(row))
    (job / "config.toml").write_text(table + (job / "config.toml").read_text())
    assert main(["render", str(job), "--sft"]) == 0
    assert tomllib.loads(capsys.readouterr().out)["data"] == {
        "type": "sft",
        "name": "rows",
        "seed": 0,
        "shuffle": False,
        "batch_size": 1,
        "seq_len": 256,
    }


def test_our_own_image_is_built_on_the_same_prime_rl():
    assert f"\nFROM {IMAGE}\n" in (Path(__file__).parents[2] / "deploy/pod.Dockerfile").read_text()
