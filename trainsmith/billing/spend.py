"""What a run has spent on its agent, from token counts and the configured prices."""

import uuid

from trainsmith.config import RunConfig
from trainsmith.records import Tokens, TrainingPass
from trainsmith.runs import Run
from trainsmith.store import Slot, Store


def cost(config: RunConfig, tokens: Tokens) -> float | None:
    """In US dollars. None if a price is unknown."""
    if config.agent.policy != "tinker":
        return 0.0 if config.agent.policy == "local" else None
    prices = config.tinker
    prefill, cached = prices.prefill_price, prices.cached_prefill_price
    if prefill is None or prices.sample_price is None or prices.train_price is None:
        return None
    return (
        (tokens.prefill - tokens.cached) * prefill
        + tokens.cached * (prefill if cached is None else cached)
        + tokens.sampled * prices.sample_price
        + tokens.trained * prices.train_price
    ) / 1e6


def record_pass(store: Store, run_folder: str, tokens: int) -> None:
    key = f"{run_folder}/passes/{uuid.uuid4().hex}.json"
    Slot(store, key, TrainingPass).write(TrainingPass(tokens=tokens))


def agent_spend(run: Run) -> float | None:
    """With the steps under way, and with updates that were computed and not adopted."""
    if run.config.agent.policy != "tinker":
        return cost(run.config, Tokens())
    steps_done, tokens = run.steps_done, Tokens()
    for step in range(steps_done):
        if diagnostics := run.update(step).read().diagnostics:
            tokens += diagnostics.tokens
    begun = range(run.steps_begun)
    held_out = (episode for step in begun for episode in run.held_out(step))
    for episode in (*(each for step in begun[steps_done:] for each in run.step(step)), *held_out):
        tokens += episode.usage().tokens
    passes = (Slot(run.store, key, TrainingPass) for key in run.store.keys(f"{run.folder}/passes"))
    trained = sum(slot.read().tokens for slot in passes)
    return cost(run.config, tokens.model_copy(update={"trained": trained}))
