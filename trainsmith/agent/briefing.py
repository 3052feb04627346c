"""What the agent is told: the task spec at the start, and the probe's verdicts later."""

from trainsmith.chat import Message
from trainsmith.config import RunConfig
from trainsmith.episodes import TurnSlots
from trainsmith.records import Verdict
from trainsmith.tasks import Task, dev_examples

SYSTEM_PROMPT = (
    "Write a training job that teaches a small model the task. INSTRUCTIONS.md explains how. "
    "Fill in environment.py and config.toml, then call submit_job."
)


def task_spec(task: Task, variant: int, config: RunConfig) -> str:
    limits = config.job
    lines = [
        f"Task: {task.description}",
        "Tools in the eval:",
        *(f"{tool.signature()}: {tool.description}" for tool in task.tools),
        "Examples:",
        *(f"{item.question} Answer: {item.answer}" for item in dev_examples(task, variant)),
        f"Base models: {', '.join(limits.base_models)}",
        f"Limits: max_steps {limits.max_steps}, batch_size {limits.max_batch_size}, "
        f"seq_len {limits.max_seq_len}, max_turns {limits.max_turns}, "
        f"rows {limits.max_dataset_rows}, sampled tokens {limits.max_sampled_tokens}"
        + (f", seconds of training {limits.max_seconds:g}" if limits.max_seconds else ""),
        f"You have {config.agent.max_turns} turns and {config.agent.max_attempts} attempts.",
    ]
    return "\n".join(lines)


def opening_messages(task: Task, variant: int, config: RunConfig) -> list[Message]:
    return [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": task_spec(task, variant, config)},
    ]


def answers_to(turn: TurnSlots) -> list[Message]:
    applied = turn.applied.read()
    return applied.replies + ([verdict_message(turn.verdict.read())] if applied.submitted else [])


def verdict_message(verdict: Verdict) -> Message:
    headline = "The job passed." if verdict.valid else "The job failed the check:"
    return {"role": "tool", "content": "\n".join([headline, *verdict.lines()])}
