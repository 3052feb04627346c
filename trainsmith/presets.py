"""Each preset, as the settings in which it differs from the defaults."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "nano": {},
    "smol": {
        "tasks.per_step": 2,
        "tasks.group_size": 4,
        "agent.model": "smol-agent",
        "agent.max_turns": 30,
        "agent.max_context_tokens": 32_768,
        "agent.max_turn_tokens": 8192,
        "agent.lr": 4e-5,
        "agent.output_lr": 4e-5,
        "agent.device": "auto",
        "job.base_models": (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "HuggingFaceTB/SmolLM2-360M-Instruct",
        ),
        "job.max_steps": 50,
        "job.max_seq_len": 1024,
        "job.max_sampled_tokens": 200_000,
        # About half a minute on two cores, so that a step of eight jobs takes minutes.
        "job.max_trained_tokens": 6000,
        "eval.max_turn_tokens": 48,
        "eval.max_context_tokens": 1024,
        "eval.batch_size": 25,
        "fixed_job.steps": 8,
        "fixed_job.lr": 3e-4,
        "fixed_job.batch_size": 16,
        "fixed_job.group_size": 4,
        "fixed_job.lora_rank": 8,
        "sandbox.train_cpu_seconds": 120,
        "compute.device": "auto",
        # Each holds a model and its activations, which is gigabytes.
        "compute.pods": 1,
        "compute.threads": 0,
    },
    "cloud": {
        "steps": 10,
        "tasks.level": "full",
        "tasks.min_group_share": 0.5,
        "agent.policy": "tinker",
        "agent.model": "Qwen/Qwen3.6-35B-A3B",
        "agent.thinking": True,
        "agent.lr": 4e-5,
        "agent.max_turns": 30,
        "agent.max_context_tokens": 65_536,
        # Thinking and a whole file share one reply.
        "agent.max_turn_tokens": 16_384,
        "checkpoints.keep_last": 2,
        "checkpoints.keep_every": 5,
        "job.base_models": ("Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B"),
        "job.max_steps": 50,
        "job.max_batch_size": 128,
        "job.max_seq_len": 4096,
        "job.max_turns": 16,
        "job.max_sampled_tokens": 3_000_000,
        "job.max_seconds": 1800,
        "reward.speed_in": "seconds",
        "eval.max_turn_tokens": 256,
        "eval.max_context_tokens": 4096,
        "eval.batch_size": 50,
        "fixed_job.steps": 30,
        "fixed_job.lr": 3e-6,
        "fixed_job.batch_size": 64,
        "sandbox.memory_mb": 2048,
        "sandbox.probe_cpu_seconds": 30,
        "sandbox.train_cpu_seconds": 900,
        "compute.provider": "runpod",
        "compute.engine": "prime-rl",
        "compute.device": "cuda",
        "compute.pods": 16,
        "compute.threads": 4,
        # Long enough to bridge an update and the next step's first turns.
        "compute.idle_seconds": 600,
        # The image is many gigabytes.
        "compute.boot_seconds": 1500,
        # A step's samples are paid for, and a worker that is taken for dead loses them.
        "retry.heartbeat_seconds": 60,
        "breaker.failed_share": 0.25,
    },
}

# What a bundled agent needs, whatever its preset gives an agent that the user names.
AGENTS: dict[str, dict[str, Any]] = {
    "smol-agent": {
        "agent.max_turns": 4,
        "agent.max_context_tokens": 8192,
        "agent.max_turn_tokens": 160,
        "agent.lr": 2e-4,
        "agent.output_lr": 2e-4,
    },
}

# `teach` trains a few models and keeps one, so under `smol` it can afford far more for each.
ONE_MODEL: dict[str, Any] = {"job.max_trained_tokens": 400_000}
# That model's replies are the task's answers, for which the eval always makes room. More would
# only let the untrained model ramble, for minutes.
SFT_ON_DATA: dict[str, Any] = {"eval.max_turn_tokens": 24}


def preset_settings(preset: str, agent: object = None) -> dict[str, Any]:
    """`agent` is the model that the user chose, if any."""
    return PRESETS[preset] | AGENTS.get(str(agent or PRESETS[preset].get("agent.model")), {})
