"""Turns a job's table into the whole config of prime-rl v0.8.0.

To run that config by hand, with no sandbox, put the job's folder on `PYTHONPATH` and change
`legacy.id` to `environment`. The model then sees verifiers' tool schemas, and not the eval's.
"""

from typing import Any

import tomli_w

from trainsmith.jobs.stages import RlConfig
from trainsmith.models.loading import locate
from trainsmith.utils.seeds import provider_seed
from trainsmith.utils.toml import nest

SHIM_MODULE = "trainsmith_shim"
OUTPUT_FOLDER = "outputs"
# The share of a GPU that inference takes, by the number of GPUs. The eval's process keeps a little.
INFERENCE_SHARE = {1: 0.3, 2: 0.85}


def render(job: RlConfig, gpus: int, seed: int) -> str:
    """The text of prime-rl's config.

    Every value of the job is written out, so that nothing rests on prime-rl's defaults.
    """
    source = {
        "name": "job",
        "legacy": {"id": SHIM_MODULE},
        # The shim only passes messages on, and there is one sandbox for it to talk to.
        "serve": {"pool": {"type": "static", "num_workers": 1}},
    }
    ours: dict[str, Any] = {
        "model.name": locate(job.base_model),
        "output_dir": OUTPUT_FOLDER,
        # With no interval, only the last step is saved. A lost job starts again from its first.
        "ckpt.keep_last": 1,
        "trainer.ckpt.weights_only": True,
        "file_monitor": {},
        # NCCL is faster, but works neither with LoRA nor on one GPU.
        "weight_broadcast.type": "filesystem",
        # The eval runs with thinking off too.
        "orchestrator.renderer": {"name": "qwen3", "enable_thinking": False},
        "orchestrator.train.source": [source],
        "inference.server.host": "127.0.0.1",
        "inference.model.max_model_len": job.seq_len,
        "inference.gpu_memory_utilization": INFERENCE_SHARE[gpus],
        "inference.seed": provider_seed(seed),
    }
    if job.lora_rank:
        # Without this the training would be saved nowhere: `weights/` holds the untrained base.
        ours["trainer.ckpt.weights.save_adapter_separately"] = True
    return tomli_w.dumps(nest(_without_empty_decay(job).in_effect() | ours))


def _without_empty_decay(job: RlConfig) -> RlConfig:
    """A decay of one step lowers no step's rate, and makes prime-rl divide by zero at the end."""
    if (job.scheduler, job.decay_steps) != ("linear", 1):
        return job
    return job.model_copy(
        update={"decay_steps": 0} if job.warmup_steps else {"scheduler": "constant"}
    )
