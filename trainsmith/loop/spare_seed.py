"""Hands the seed that `baseline` drew to the next run that would draw one, with its baselines.

It is as random as a new one. It serves one run at most, so no agent has been trained on its items.
"""

from trainsmith.config import RunConfig
from trainsmith.runs.records import Marker, SpareSeed
from trainsmith.store import Slot, Store
from trainsmith.tasks.loading import data_task
from trainsmith.utils.seeds import digest


def with_seed(store: Store, config: RunConfig) -> RunConfig:
    """Return the config with a seed: its own, or else the spare one, or else a random one."""
    slot, study = Slot(store, "seeds/spare.json", SpareSeed), config.study
    # A data task's baselines depend on no seed.
    families = [name for name in config.tasks.families if not data_task(name)]
    if study.kind == "baseline":
        drawn = config.with_seed()
        if config.seed is None and families:
            slot.write(SpareSeed(seed=drawn.chosen_seed, families=families))
        return drawn
    if spare := slot.find():
        # An `eval` is scored on other editions.
        gains = study.kind != "eval" and not study.live_check and {*families} & {*spare.families}
        wanted = config.seed == spare.seed or (config.seed is None and gains)
        if wanted and Slot(store, f"seeds/{digest(spare.seed)}.json", Marker).claim(Marker()):
            return config.model_copy(update={"seed": spare.seed})
    return config.with_seed()
