"""The prime-rl engine, against stand-ins for its commands."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict

from tests.support.jobs import quick_job
from tests.support.prime_rl import (
    base_tensors,
    install_rl,
    pod_renderers,
    save_as_prime_rl,
    script_rl,
)
from tests.support.tiny_qwen import save_qwen
from trainsmith.config import ComputeConfig, JobLimits, PrimeRlConfig, SandboxConfig
from trainsmith.engine import Start, TrainRequest
from trainsmith.engine.factory import make_engine
from trainsmith.errors import Cancelled, UsageError, never_interrupt
from trainsmith.models.loading import load_model
from trainsmith.sandbox.folders import write_job

SEED = 5
PRIME_RL = ComputeConfig(engine="prime-rl", pods=1)
LORA = {"seq_len": "trainer.model.lora.rank = 4\ntrainer.model.lora.alpha = 12\nseq_len"}
REWARD = '    return float(completion[-1]["content"] == answer)'
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB."
NO_SIGNAL = {"log": {"orchestrator": "RuntimeError: 10 consecutive empty train batches"}, "exit": 1}
UP = "model.layers.0.mlp.up_proj.weight"
ROW = {"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]}
TABLE = "[sft]\nmodel.name = 'nano-small'\nmax_steps = 3\ndata.batch_size = 4\ndata.name = 'rows'\n"
SFT = {"config.toml": TABLE, "rows": json.dumps(ROW)}
BOTH = quick_job() | SFT | {"config.toml": TABLE + quick_job()["config.toml"]}


@dataclass
class Bench:
    folder: Path
    sandbox: object
    trained: dict

    def train(
        self, changes=None, limits=None, compute=PRIME_RL, interrupt=never_interrupt, **script
    ):
        files, start = script.pop("files", quick_job(changes)), script.pop("goes_on_from", None)
        script_rl(self.folder, **{"weights": self.folder / "full"} | script)
        (scratch := self.folder / "scratch").mkdir(exist_ok=True)
        checkpoint = self.folder / "checkpoint" if "saves_every" in script else None
        request = TrainRequest(
            files=files,
            start=start and Start(name="round-1", base_model="nano-small", job="a"),
            seed=SEED,
            checkpoint_seconds=script.get("saves_every", 60),
            limits=JobLimits(**{"max_seconds": 300} | (limits or {})),
            sandbox=SandboxConfig(),
            prime_rl=PrimeRlConfig(
                **{"start_seconds": 120, "stall_seconds": 120} | script.get("waits", {})
            ),
        )
        self.engine, self.reports = make_engine(self.sandbox, compute), []
        self.weights = scratch / "model.safetensors"
        try:
            given = self.weights, self.reports.append, interrupt, start, checkpoint
            return self.engine.train(request, *given)
        finally:
            assert set(scratch.iterdir()) <= {self.weights}, "it cleans up after every ending"
            if "refusal" not in script.get("rl", {}):
                assert not psutil.pid_exists(int((self.folder / "straggler").read_text()))

    def commands(self):
        return (self.folder / "commands").read_text().splitlines()

    def given_to(self, command):
        return safetensors.torch.load_file(self.folder / f"{command}-model/model.safetensors")[UP]

    def kept(self):
        return safetensors.torch.load_file(self.weights)[UP]

    def steps_on_disk(self, command):
        outputs = self.folder / "checkpoint" / command / "outputs"
        return sorted(str(path.relative_to(outputs)) for path in outputs.rglob("step_*"))

    def launch(self):
        return json.loads((self.folder / "launch.json").read_text())


@pytest.fixture
def bench(tmp_path, sandbox, monkeypatch):
    for name, value in install_rl(tmp_path).items():
        monkeypatch.setenv(name, value)
    trained = {name: tensor * 1.5 for name, tensor in base_tensors().items()}
    save_as_prime_rl(tmp_path / "full", trained)
    return Bench(tmp_path, sandbox, trained)


def test_a_run_that_succeeds_streams_its_curve_and_keeps_its_weights(bench):
    script = {"step 1": {"sleep": 0.5}, "last_reward_after": 0.7}
    training = bench.train({REWARD: "    return 0.25"}, **script)
    assert (training.fault, training.curve, training.updates) == (None, [0.25, 0.25], 2)
    assert (training.sampled_tokens, training.seconds > 0.5) == (2 * 16 * 2, True)
    assert [0.25] in [report.curve for report in bench.reports]
    assert torch.equal(bench.kept(), bench.trained[UP].bfloat16().float())
    assert bench.commands() == ["rl --dry-run", "rl"]
    variables = bench.launch()["variables"]
    assert not [name for name in variables if name.endswith(("API_KEY", "ACCESS_KEY"))]
    assert "CUDA_VISIBLE_DEVICES" not in variables


@pytest.mark.parametrize("ending", [{}, {"step 2": NO_SIGNAL}], ids=["whole", "tied later"])
def test_with_lora_the_adapter_is_merged_as_peft_would(bench, ending):
    layers = ["q_proj", "v_proj", "down_proj"]
    config = LoraConfig(r=4, lora_alpha=12, target_modules=layers, init_lora_weights=False)
    adapted = get_peft_model(load_model("nano-small"), config)
    folder = save_as_prime_rl(bench.folder / "lora", base_tensors())
    (folder / "lora_adapters").mkdir()
    adapter = get_peft_model_state_dict(adapted)
    safetensors.torch.save_file(adapter, folder / "lora_adapters/adapter_model.safetensors")
    assert bench.train(LORA, weights=folder, **ending).fault is None
    kept, expected = (
        safetensors.torch.load_file(bench.weights),
        adapted.merge_and_unload().state_dict(),
    )
    assert all(torch.allclose(kept[name], expected[name], atol=1e-6) for name in kept)
    name = "model.layers.0.self_attn.q_proj.weight"
    assert not torch.allclose(kept[name], base_tensors()[name], atol=1e-3)


def test_rl_gets_the_model_of_sft_which_gets_that_of_an_earlier_round(bench):
    earlier, supervised = (
        {k: (v * by).bfloat16().float() for k, v in base_tensors().items()} for by in (2, 3)
    )
    safetensors.torch.save_file(earlier, start := bench.folder / "earlier")
    files = BOTH | {"config.toml": BOTH["config.toml"].replace("nano-small", "round-1")}
    first = {"weights": save_as_prime_rl(bench.folder / "supervised", supervised)}
    training = bench.train(files=files, goes_on_from=start, sft=first)
    assert (training.fault, training.losses, training.updates) == (None, [1, 1 / 2, 1 / 3], 5)
    assert (training.trained_tokens > 0, "1" in training.prompts) == (True, True)
    assert bench.commands() == ["sft --dry-run", "rl --dry-run", "sft", "rl"]
    assert torch.equal(bench.given_to("sft"), earlier[UP].bfloat16())
    assert torch.equal(bench.given_to("rl"), supervised[UP].bfloat16())
    assert torch.equal(bench.kept(), bench.trained[UP].bfloat16().float())


def test_a_supervised_model_whose_rollouts_all_tie_is_kept(bench):
    training = bench.train(files=BOTH, rl={"step 1": NO_SIGNAL})
    assert (training.fault, training.updates) == (None, 3)
    assert torch.equal(bench.kept(), bench.trained[UP].bfloat16().float())


def test_starting_compiling_and_saving_are_not_the_jobs_time(bench):
    script = {"trainer_loads": 1.5, "step 1": {"compile": 1.5}, "saving": {"sleep": 1.5}}
    began = time.monotonic()
    training = bench.train(files=BOTH, **script, **{"step 2": {"sleep": 0.5}})
    # Each of the two stages has all of these waits.
    assert 0.5 < training.seconds < time.monotonic() - began - 2 * 3 * 1.5 + 1


def test_a_compile_that_outlasts_the_time_limit_does_not_fail_the_job(bench):
    script = {"runs_ahead": True, "step 1": {"compile": 3}}
    assert bench.train(limits={"max_seconds": 2.5}, **script).fault is None


def test_the_compile_cache_outlasts_a_job_which_cannot_touch_it(bench):
    cache = bench.sandbox.home.path / "compile-cache"
    # Through libc, so that it meets the kernel's refusal and no hook of ours.
    plant = f"ctypes.CDLL(None).open(b'{cache}/planted', os.O_CREAT | os.O_WRONLY, 0o600)"
    read = f"ctypes.CDLL(None).open(b'{cache}', os.O_RDONLY)"
    changes = {"import random": "import ctypes, os, random"}
    training = bench.train(changes | {REWARD: f"    return float(max({plant}, {read}) >= 0)"})
    assert (training.curve, training.reward_errors, cache.is_dir()) == ([0, 0], 0, True)
    variables = bench.launch()["variables"]
    names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "VLLM_CACHE_ROOT")
    assert {Path(variables[name]).parent for name in names} == {cache}


def test_a_config_that_prime_rl_refuses_is_our_fault_and_nothing_is_trained(bench):
    with pytest.raises(UsageError, match=r"(?s)no fault of the job's.*--seq-len: too long"):
        bench.train(files=BOTH, rl={"refusal": "│ --seq-len: too long │"})
    assert bench.commands() == ["sft --dry-run", "rl --dry-run"]


def test_a_dry_run_that_crashes_is_this_hosts_fault(bench):
    with pytest.raises(OSError, match="No space left"):
        bench.train(rl={"refusal": "Traceback (most recent call last):\nOSError: No space left"})


def test_a_rollout_with_no_reply_is_no_error_of_the_reward(bench):
    assert bench.train(reply={"overlong": True}).reward_errors == 0


@pytest.mark.parametrize("end", [{"hang": True}, {"exit": 1}])
def test_what_happens_after_the_last_weights_does_not_matter(bench, end):
    assert bench.train(end=end, stubborn=True).fault is None


def test_one_gpu_is_shared_by_both_roles(bench):
    bench.train(compute=PRIME_RL.model_copy(update={"gpus": 1}))
    launch = bench.launch()
    assert launch["variables"]["CUDA_VISIBLE_DEVICES"] == "0,0"
    assert launch["config"]["inference"]["gpu_memory_utilization"] == 0.3


CALL = {"says": '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'}
# No rollout ends within the time that counts as a stall, but each keeps sampling.
SLOW_TOOL = {
    "return (a + b) % 100": "return __import__('time').sleep(0.1 * (a == 1)) or (a + b) % 100"
}
BRIEF = {"waits": {"stall_seconds": 3}}


@pytest.mark.parametrize(
    ("cause", "given"),
    [
        ("out_of_memory", {"step 2": {"log": {"trainer": OUT_OF_MEMORY}, "exit": 1}}),
        ("no_learning_signal", {"step 1": NO_SIGNAL}),
        ("out_of_memory", {"files": SFT, "step 1": {"log": {"trainer": OUT_OF_MEMORY}, "exit": 1}}),
        ("diverged", {"files": SFT, "step 2": {"nan_count": 1}}),
        ("time_limit", {"files": SFT, "limits": {"max_seconds": 0.2}, "step 1": {"sleep": 0.6}}),
        ("no_learning_signal", {"reply": {"failed": True}}),
        ("diverged", {"step 1": {"diverge": True}, "step 2": {"hang": True}}),
        ("token_limit", {"limits": {"max_sampled_tokens": 40}}),
        ("time_limit", {"limits": {"max_seconds": 0.5}, "step 1": {"sleep": 1}}),
        (
            "time_limit",
            {"limits": {"max_seconds": 3.5}, "reply": CALL, "changes": SLOW_TOOL, **BRIEF},
        ),
        ("max_turns", {"limits": {"max_turns": 3}, "reply": CALL}),
        ("exit", {"changes": {REWARD: "    __import__('os')._exit(3)"}}),
        ("bad_reward", {"changes": {REWARD: "    return float('nan')"}}),
        ("bad_reward", {"changes": {REWARD: "    return 1e308"}}),
        (
            "stalled",
            {"changes": {REWARD: "    return __import__('time').sleep(0.5) or 0"}, **BRIEF},
        ),
    ],
)
def test_the_jobs_own_faults_are_results(bench, cause, given):
    assert bench.train(**given).fault.cause == cause
    assert not bench.weights.exists()


@pytest.mark.parametrize(
    ("said", "given"),
    [
        (
            "hung: it stayed at step 1",
            {"step 2": {"hang": True}, "limits": {"max_seconds": 2.9}, **BRIEF},
        ),
        ("hung: it stayed at step 2", {"saving": {"hang": True}, **BRIEF}),
        ("did not start", {"start": {"hang": True}, "waits": {"start_seconds": 3}}),
        ("at step 0", {"files": SFT, "step 1": {"hang": True}, "waits": {"stall_seconds": 0.5}}),
        ("CUDA out of memory", {"start": {"log": {"trainer": OUT_OF_MEMORY}, "exit": 1}}),
        ("NCCL error", {"step 2": {"log": {"trainer": "NCCL error"}, "exit": 1}}),
        ("status 0 and no weights", {"saving": {"exit": 0}}),
        ("cannot sample: refused", {"reply": {"failed": True, "blame": "host", "why": "refused"}}),
        ("no safetensors in lora_adapters", {"changes": LORA}),
        ("do not fit nano-large", {"changes": {"nano-small": "nano-large"}}),
    ],
)
def test_the_hosts_faults_are_raised_and_never_a_result(bench, said, given):
    with pytest.raises(OSError, match=said):
        bench.train(**given)


def test_a_cancel_ends_every_process(bench):
    def interrupt():
        if bench.reports:
            raise Cancelled

    with pytest.raises(Cancelled):
        bench.train(interrupt=interrupt, **{"step 1": {"hang": True}})


FOUR_STEPS = BOTH | {"config.toml": BOTH["config.toml"].replace("max_steps = 2", "max_steps = 4")}
# Each batch is sampled before the step ahead of it is saved.
RUNS_AHEAD = {"runs_ahead": True} | {f"step {n}": {"compile": 0.2, "sleep": 0.4} for n in (1, 2, 3)}


def test_each_stage_goes_on_from_its_last_whole_checkpoint_and_counts_each_step_once(bench):
    job, crash = {"files": FOUR_STEPS, "saves_every": 0}, {"exit": 1}
    with pytest.raises(OSError, match="status 1"):
        bench.train(**job, **{"checkpoint 1": {"sleep": 0.5}, "checkpoint 2": crash})
    assert bench.reports[-1].seconds < 0.45, "saving is not the job's time"
    with pytest.raises(OSError, match="status 1"):
        bench.train(**job, rl=RUNS_AHEAD | {"checkpoint 3": crash})
    assert bench.reports[0].losses[:1] == [1]
    assert bench.steps_on_disk("sft") == ["weights/step_3"]
    assert "checkpoints/step_1" not in bench.steps_on_disk("rl")
    training = bench.train(**job)
    assert bench.commands() == ["sft --dry-run", "rl --dry-run", "sft", "sft", "rl", "rl"]
    assert (bench.launch()["config"]["ckpt"]["resume_step"], bench.reports[0].updates) == (2, 5)
    assert (training.fault, training.losses, training.updates) == (None, [1, 1 / 2, 1 / 3], 7)
    assert (training.sampled_tokens, len(training.curve)) == (4 * 16 * 2, 4)
    assert None not in training.curve and training.seconds > 0.2
    assert torch.equal(bench.given_to("rl"), bench.trained[UP].bfloat16())
    assert bench.train(**job) == training, "with its weights there, nothing is launched"
    assert len(bench.commands()) == 6


def test_a_checkpoint_that_prime_rl_cannot_load_is_dropped(bench):
    job = {"files": SFT, "saves_every": 0}
    with pytest.raises(OSError, match="and no weights"):
        bench.train(**job, **{"checkpoint 2": {"full": True}, "step 3": {"exit": 1}})
    assert bench.steps_on_disk("sft") == ["checkpoints/step_1"], "a full disk cost only the next"
    next(bench.folder.rglob(".metadata")).unlink()
    with pytest.raises(OSError, match="before its first step"):
        bench.train(**job)
    assert bench.train(**job).updates == 3
    assert bench.launch()["config"]["ckpt"] == {"interval": 1, "weights_only": False}


def test_a_job_of_seconds_saves_only_its_last_weights(bench):
    never = {f"checkpoint {step}": {"exit": 1} for step in range(1, 4)}
    assert bench.train(files=SFT, saves_every=60, **never).fault is None


def test_without_prime_rl_the_error_says_what_to_do(sandbox, monkeypatch):
    monkeypatch.setenv("TRAINSMITH_RL", "/nowhere/rl")
    with pytest.raises(UsageError, match="Set TRAINSMITH_RL"):
        make_engine(sandbox, PRIME_RL)


# A tool that keeps state, a reward of two weighted parts, and one that needs its whole group.
STATEFUL = {
    "def reward(": "def correct(",
    "def load_environment()": """def share(states):
    return [len(state["trajectory"]) / len(states) for state in states]


def calls(state):
    return state["calls"]


class Counting(vf.StatefulToolEnv):
    async def setup_state(self, state):
        state["calls"] = 0

    def update_tool_args(self, tool_name, tool_args, messages, state, **_):
        state["calls"] += 1
        return tool_args


def load_environment()""",
    "funcs=[reward]": "funcs=[correct, calls, share], weights=[2, 0.1, 0.01]",
    "vf.ToolEnv(": "Counting(",
}


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(
            {"def reward(": "def correct(", "[reward]": "[correct]"}, marks=pytest.mark.slow
        ),
        STATEFUL,
    ],
    ids=["plain", "grouped"],
)
def test_under_the_real_bridge_the_shim_gives_the_rewards_of_the_job_itself(bench, changes):
    changes = changes | {"= 24": "= 80", "group_size = 8": "group_size = 2", "= 16": "= 32"}
    # At the example's own depth, for rollouts of many turns.
    changes |= {"seq_len = 192": "seq_len = 1024", "randint(3, 4)": "randint(3, 4)"}
    changes["nano-small"] = qwen = save_qwen(bench.folder / "qwen")
    write_job(quick_job(changes), bench.folder / "job")
    training = bench.train(
        changes,
        {"max_seq_len": 1024, "base_models": (qwen,)},
        tokenizer=qwen,
        weights=qwen,
        renderers=pod_renderers(),
        job=bench.folder / "job",
        seed=SEED,
    )
    steps = list(map(json.loads, (bench.folder / "rollouts.jsonl").read_text().splitlines()))
    shim, direct = ([r for step in steps for r in step[name]] for name in ("shim", "direct"))
    # Loaded directly, a job's rollout ends in an error at an empty reply.
    empty = [ours for ours, theirs in zip(shim, direct, strict=True) if not theirs["ok"]]
    assert empty and {(r["ok"], r["turns"], r["sequences"]) for r in empty} == {(True, 2, 1)}
    assert all(ours == theirs for ours, theirs in zip(shim, direct, strict=True) if theirs["ok"])
    assert (len(shim), shim[0]["rows"], shim[0]["grouped"]) == (64, 128, "vf.ToolEnv(" in changes)
    assert len({rollout["reward"] for rollout in shim}) > 1
    assert max(rollout["turns"] for rollout in shim) >= 5
    assert {rollout["sequences"] for rollout in shim} == {1}, "each is one training sequence"
    assert (training.fault, training.sampled_tokens) == (None, sum(r["sampled"] for r in shim))
