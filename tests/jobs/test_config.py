import re

import pytest

from tests.support.jobs import CONFIG, replaced
from trainsmith.config import JobLimits
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.files import template_files
from trainsmith.jobs.stages import RlConfig, SftConfig

LAST_LINE = 9
SCHEDULER = "trainer.scheduler"


def problems(text):
    return [str(problem) for problem in parse_job_config(text, JobLimits())[1]]


def test_tables_and_dotted_keys_are_the_same():
    tables = CONFIG.replace("trainer.optim.lr = 5e-4\n", "") + "[prime_rl.trainer.optim]\nlr = 5e-4"
    job, found = parse_job_config(tables, JobLimits())
    assert (job, found) == parse_job_config(CONFIG, JobLimits())
    assert (job.rl.lr, job.base_model, job.rl.lora_rank) == (5e-4, "nano-large", None)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("group_size = 8", "group_size = 1", ":7: bad_value: orchestrator.group_size"),
        ("orchestrator.group_size = 8\n", "", "missing_key: orchestrator.group_size"),
        ("group_size = 8", "group_size = 5", ":6: bad_value: orchestrator.batch_size"),
        ("5e-4", "0", ":5: bad_value: trainer.optim.lr"),
        ("5e-4", "inf", ":5: bad_value: trainer.optim.lr"),
        ("5e-4", '"fast"', ":5: bad_value: trainer.optim.lr"),
        ("max_steps = 6\n", "", "missing_key: max_steps"),
        ("max_steps = 6", "max_steps = 0", ":2: bad_value: max_steps"),
        ("max_steps = 6", "max_steps = -1", ":2: bad_value: max_steps"),
        ("max_steps = 6", "max_steps = 21", ":2: over_limit: max_steps"),
        ("seq_len = 192", "seq_len = -1", ":3: bad_value: seq_len"),
        ("seq_len = 192\n", "", "the default of 2048 is over the limit"),
        ("= 32", "= 128", ":6: over_limit: orchestrator.batch_size"),
        ("= 24", "= 200", ":8: bad_value: orchestrator.train.sampling.max_completion_tokens"),
        ("nano-large", "/some/folder", ":4: over_limit: model.name"),
        ("max_steps = 6", "max_steps = ", ":2: bad_toml"),
        ("[prime_rl]\n", "", "keys belong under [prime_rl]"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(old, new, expected):
    assert any(expected in problem for problem in problems(replaced(CONFIG, {old: new})))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("orchestrator.train.sampling.temperature = 0", "bad_value"),
        ("orchestrator.train.sampling.top_p = 0.9", "not allowed"),
        ("orchestrator.rollouts_per_example = 8", "not allowed"),
        ("orchestrator.token_batch_size = 512", "set orchestrator.batch_size"),
        ("orchestrator.max_inflight_episodes = 1", "not allowed"),
        ("orchestrator.optim.lr = 1e-4", "no effect in prime-rl; set trainer.optim.lr"),
        ("orchestrator.env.agent.max_turns = 3", "pass max_turns in environment.py"),
        ("orchestrator.train.source = [{legacy = {id = 'org/name'}}]", "always environment.py"),
        ("trainer.seq_len = 64", "set seq_len once"),
        ("trainer.optim.weight_decy = 0", "Did you mean trainer.optim.weight_decay"),
        ("trainer.loss.import_path = 'os.system'", "not allowed"),
        ("trainer.model.lora.rank = 1024", "bad_value"),
        ("inference.gpu_memory_utilization = 3.0", "sets this itself"),
        ("inference.model.max_model_len = 8", "sets this itself"),
        ("weight_broadcast.type = 'nccl'", "sets this itself"),
        ("clean_output_dir = true", "not allowed"),
        ("env_vars.CUDA_VISIBLE_DEVICES = '0'", "not allowed"),
        ("slurm = {}", "not allowed"),
        (f"{SCHEDULER}.type = 'linear'", "must be 1 to max_steps"),
        (f"{SCHEDULER}.type = 'cosine'", "must be below max_steps"),
        (f"{SCHEDULER}.warmup_steps = 1", "does not take this"),
    ],
)
def test_what_prime_rl_would_accept_or_ignore_is_refused(line, expected):
    (problem,) = problems(CONFIG + line)
    assert problem.startswith(f"config.toml:{LAST_LINE}: ")
    assert expected in problem


def test_the_instructions_list_exactly_the_allowed_keys():
    parts = template_files()["INSTRUCTIONS.md"].split("### Supervised training")
    rl, sft = (re.findall(r"^\| `([\w.]+)`", part, re.MULTILINE) for part in parts)
    assert sorted(rl) == sorted(RlConfig.toml_keys().values())
    shared = [key.removeprefix("trainer.") for key in rl if re.match(r"trainer\.(?!loss)", key)]
    assert sorted(sft + shared) == sorted(SftConfig.toml_keys().values())


def test_a_number_in_quotes_is_that_number():
    quoted = re.sub(r"= (\d\S*)", r'= "\1"', CONFIG)
    assert quoted.count('"') == 14
    assert parse_job_config(quoted, JobLimits()) == parse_job_config(CONFIG, JobLimits())
