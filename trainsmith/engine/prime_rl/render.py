"""Writes the whole config of each prime-rl command. Paths are within the command's own folder.

Every value of the job is written out, so that nothing rests on prime-rl's defaults.

To run RL's config by hand, with no sandbox, put the job's folder on `PYTHONPATH` and change
`legacy.id` to `environment`. The model then sees verifiers' tool schemas, and not the eval's.
"""

import tomllib
from typing import Any

import tomli_w

from trainsmith.engine.prime_rl.outputs import OUTPUT_FOLDER, TRACE_FOLDER
from trainsmith.engine.prime_rl.packs import ROWS_FOLDER
from trainsmith.jobs.stages import RlConfig, SftConfig, StageConfig
from trainsmith.utils.seeds import provider_seed
from trainsmith.utils.toml import flatten, nest

SHIM_MODULE = "trainsmith_shim"
# The same for every job, since the model's path is part of the key of vLLM's compile cache.
MODEL_FOLDER = "model"
HOST = "127.0.0.1"
# The share of a GPU that inference takes, by the number of GPUs. The runner keeps a little.
INFERENCE_SHARE = {1: 0.3, 2: 0.85}

# The eval runs with thinking off too.
_RENDERER = {"name": "qwen3", "enable_thinking": False}
# It copies the optimizer's state to and from the GPU at each step, so only a shared GPU gets it.
_OFFLOAD = "model.optim_cpu_offload"


def render_sft(job: SftConfig, packs: int, length: int, model: str = MODEL_FOLDER) -> str:
    """The config of `sft`, for steps of that many `packs` of that `length`."""
    ours: dict[str, Any] = {
        "renderer": _RENDERER,
        "data.type": "sft",
        "data.name": ROWS_FOLDER,
        "data.batch_size": packs,
        "data.seq_len": length,
        # The rows are written in the job's own order.
        "data.shuffle": False,
        _OFFLOAD: False,
    }
    return _whole(job, model, "", ours)


def render_rl(job: RlConfig, gpus: int, seed: int, model: str = MODEL_FOLDER) -> str:
    """The config of `rl`."""
    source = {
        "name": "job",
        "legacy": {"id": SHIM_MODULE},
        # The shim only passes messages on, and there is one sandbox for it to talk to.
        "serve": {"pool": {"type": "static", "num_workers": 1}},
    }
    ours: dict[str, Any] = {
        # NCCL is faster, but works neither with LoRA nor on one GPU.
        "weight_broadcast.type": "filesystem",
        f"trainer.{_OFFLOAD}": gpus == 1,
        "orchestrator.renderer": _RENDERER,
        "orchestrator.train.source": [source],
        "inference.server.host": HOST,
        "inference.model.dtype": "bfloat16",
        "inference.model.max_model_len": job.seq_len,
        "inference.gpu_memory_utilization": INFERENCE_SHARE[gpus],
        "inference.seed": provider_seed(seed),
    }
    return _whole(job, model, "trainer.", ours)


def with_checkpoints(config: str, step: int) -> str:
    """A stage's config as it is under the pacer, and going on from `step` unless that is 0."""
    settings = flatten(tomllib.loads(config))
    # The monitor deletes each checkpoint, once it has recorded the next.
    del settings["ckpt.keep_last"]
    trainer = "trainer." if "trainer.ckpt.weights_only" in settings else ""
    settings |= {"ckpt.interval": 1, f"{trainer}ckpt.weights_only": False, "file_monitor": {}}
    return tomli_w.dumps(nest(settings | ({"ckpt.resume_step": step} if step else {})))


def render_inference(port: int) -> str:
    """The config of `inference` for the eval, which is the same for every model."""
    settings = {
        "model.name": MODEL_FOLDER,
        "model.dtype": "bfloat16",
        "server.host": HOST,
        "server.port": port,
        "router": "None",
        "gpu_memory_utilization": INFERENCE_SHARE[2],
        "enable_prefix_caching": True,
    }
    return tomli_w.dumps(nest(settings))


def _whole(job: StageConfig, model: str, trainer: str, ours: dict[str, Any]) -> str:
    shared: dict[str, Any] = {
        "model.name": model,
        "output_dir": OUTPUT_FOLDER,
        # With no interval, only the last step's weights are saved. See `with_checkpoints`.
        "ckpt.keep_last": 1,
        f"{trainer}ckpt.weights_only": True,
        "file_monitor": {},
        # torch notes there how long it compiles for.
        f"{trainer}env_vars.TORCH_TRACE": TRACE_FOLDER,
    }
    if job.lora_rank:
        # Without this the training would be saved nowhere: `weights/` holds the untrained base.
        shared[f"{trainer}ckpt.weights.save_adapter_separately"] = True
    return tomli_w.dumps(nest(_without_empty_decay(job).in_effect() | shared | ours))


def _without_empty_decay(job: StageConfig) -> StageConfig:
    """A decay of one step lowers no step's rate, and makes prime-rl divide by zero at the end."""
    if (job.scheduler, job.decay_steps) != ("linear", 1):
        return job
    return job.model_copy(
        update={"decay_steps": 0} if job.warmup_steps else {"scheduler": "constant"}
    )
