"""Each preset, as the settings in which it differs from the defaults."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "nano": {},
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
    },
}
