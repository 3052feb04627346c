"""Creates a run, or finds the one to resume."""

import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from trainsmith.billing.budget import check_budget
from trainsmith.billing.tinker_prices import (
    Priced,
    price_from_list,
    stored_prices,
    without_listed_prices,
)
from trainsmith.compute.runpod.order import check_models
from trainsmith.config import FIXED_JOBS, SFT, BreakerConfig, RunConfig, RunpodConfig
from trainsmith.episode.eval_sets import refuse_rounds_without_rows
from trainsmith.errors import UsageError
from trainsmith.jobs.sft_job import has_starting_job, starting_job
from trainsmith.loop.spare_seed import with_seed
from trainsmith.loop.warm_start import enter, trace_lineage
from trainsmith.models.loading import adapter_base, locate
from trainsmith.runs.planning import reference_places
from trainsmith.runs.records import RunRecord
from trainsmith.runs.run import Run, record_slot
from trainsmith.sandbox.host import self_test
from trainsmith.settings import differences, resolve
from trainsmith.store import Slot, Store, check_store
from trainsmith.tasks.copies import look_in, store_copies
from trainsmith.tasks.loading import data_task
from trainsmith.utils.toml import flatten

# None of these decides what an episode or a reward means.
CHANGEABLE = (
    *("steps", "retry.heartbeat_seconds", "retry.attempts", "sandbox.without"),
    *("retry.patience_seconds", "checkpoints.keep_last", "checkpoints.keep_every"),
    "checkpoints.job_seconds",
    *("tinker.prefill_price", "tinker.cached_prefill_price", "tinker.sample_price"),
    *("tinker.train_price", "endpoint.key_variable", "endpoint.api"),
    *("endpoint.prefill_price", "endpoint.cached_prefill_price", "endpoint.sample_price"),
    *("compute.pods", "compute.lease_seconds", "compute.idle_seconds", "compute.boot_seconds"),
    *("compute.schedule", "held_out.every", "tasks.share_twins", "agent.max_kl"),
    *("tracking.wandb", "tracking.tensorboard"),
    *(f"breaker.{key}" for key in BreakerConfig.model_fields),
    *("budget.usd", "prime_rl.start_seconds", "prime_rl.stall_seconds"),
    # Another GPU type can change a job's speed, and a run that finds no stock must go on somehow.
    *(f"runpod.{key}" for key in RunpodConfig.model_fields),
)
# Only a request shows that an endpoint refuses these, so they may change until it plays a turn.
_CHANGEABLE_UNTIL_PLAYED = (
    *("agent.model", "agent.temperature", "agent.max_context_tokens", "agent.max_turn_tokens"),
    *("endpoint.url", "endpoint.extra_fields"),
)


def run_name(settings: Mapping[str, Any], default: str) -> str:
    """Return the name that `settings` give, or else `default`. An invalid name is refused."""
    given = settings.get("name")
    return str(resolve({"name": default if given is None else given}).name)


def create_or_resume(
    store: Store,
    settings: Mapping[str, Any],
    default_name: str,
    approve: Callable[[RunConfig | None, RunConfig], None] = lambda *_: None,
) -> Run:
    """Return the run that `settings` name, and create it if it is new.

    A resumed run keeps what `settings` leave out, except for a weakened sandbox. A new one
    takes any of Tinker's prices that they leave out from its list.

    `approve` is shown the old config and the new one before either is replaced, and may refuse.
    """
    look_in(store)
    chosen: dict[str, Any] = {"sandbox.without": ()} | flatten(settings)
    chosen = {key: value for key, value in chosen.items() if value is not None or key != "seed"}
    name = chosen["name"] = run_name(chosen, default_name)
    # Listed first, since a command that races with this one stores the record before the rest.
    slot, stored = record_slot(store, name), store.children(f"runs/{name}")
    record: RunRecord | None = None
    if slot.find() is None:
        if set(stored) - {"adapters"} and store.keys(f"runs/{name}"):
            raise UsageError(
                f"{store.url(f'runs/{name}')} holds part of a run, but not its record. Choose "
                f"another name, or remove the rest with `trainsmith delete {name}`"
            )
        record, priced = _new_record(store, resolve(chosen))
        approve(None, record.config)
        slot.commit(record)
    elif _failed_before_any_work(run := Run(store, name), chosen):
        # A mistyped model's name should not use up the run's name.
        same_preset = chosen.get("preset", run.config.preset) == run.config.preset
        base = without_listed_prices(run) if same_preset else None
        record, priced = _new_record(store, resolve(chosen, base=base))
        approve(run.config, record.config)
        _replace(run, record.model_copy(update={"account": run.account}))
    run = Run(store, name)
    if is_new := bool(record and record.uid == run.uid):
        priced.save(run)
    # A price that is left open means the list's, which the run has by now.
    chosen = {k: v for k, v in chosen.items() if v is not None or not k.startswith("tinker.")}
    config = resolve(chosen, base=run.config)
    if goes_on := run.state != "finished" or config != run.config:
        run.refuse_if_split_changed()
        run.refuse_if_agent_is_unclear()
    _refuse_changes(run, config)
    priced = stored_prices(run)
    if goes_on and not is_new:
        priced = price_from_list(config, priced.sources, chosen)
        config = priced.config
    _check(config, priced if goes_on else None)
    config = config.model_copy(update={"steps": max(config.steps, run.steps_done)})
    run.note_weakening({*run.config.sandbox.without, *config.sandbox.without})
    if config != run.config:
        approve(run.config, config)
        slot.write(slot.read().model_copy(update={"config": config}))
    priced.save(run)
    return Run(store, name)


def _new_record(store: Store, config: RunConfig) -> tuple[RunRecord, Priced]:
    lineage, entrants = trace_lineage(store, config), enter(store, config)
    check_store(store)
    priced = price_from_list(config)
    _check(config := priced.config, priced)
    store_copies(store, (*config.tasks.families, *config.held_out.families))
    record = RunRecord(
        config=with_seed(store, config),
        uid=uuid.uuid4().hex,
        lineage=lineage,
        entrants=entrants,
        references=reference_places(config),
        created=time.time(),
    )
    return record, priced


def _replace(run: Run, record: RunRecord) -> None:
    """Of two commands that race to do this, both go on with the first one's record."""
    slot = record_slot(run.store, run.name)
    record = Slot(run.store, f"{run.folder}/successors/{run.uid}.json", RunRecord).commit(record)
    if slot.read().uid == run.uid:
        run.first_checkpoint.delete()
        for key in run.store.keys(f"{run.folder}/steps"):
            run.store.delete(key)
        slot.write(record)
        run.status.delete()


def _check(config: RunConfig, priced: Priced | None) -> None:
    # Without a cap, that is what the user should hear of first.
    if priced and config.budget.usd:
        priced.refuse_if_unsafe()
    check_budget(config)
    check_agent(config)
    _check_data_tasks(config)
    refuse_rounds_without_rows(config)
    if config.compute.is_rented:
        check_models(config)
    self_test(config.sandbox)


def _check_data_tasks(config: RunConfig) -> None:
    """A starting job that cannot be made would otherwise fail every episode."""
    for name in config.tasks.families if config.study.kind != "baseline" else ():
        if (task := data_task(name)) and not task.shares_rows and SFT in config.study.entrants:
            raise UsageError(f"{name} has share_rows = false, so the sft job has no rows")
        starting_job(task, config)


def check_agent(config: RunConfig) -> None:
    """Refuse a bundled agent that cannot write jobs for the run's models or tasks."""
    study = config.study
    needed = study.kind == "train" or set(study.entrants) - set(FIXED_JOBS)
    if not needed:
        return
    # It raises for a model that no longer ships.
    locate(config.agent.model)
    if config.preset == "smol" and config.agent.model.startswith("nano-"):
        raise UsageError(
            "the nano agent writes jobs for the nano models alone. Name another with agent.model, "
            "and agent.policy if it is hosted"
        )
    for name in config.tasks.families if adapter_base(config.agent.model) else ():
        if not has_starting_job(data_task(name)):
            raise UsageError(
                f"{config.agent.model} can only edit the sft job that a data task starts with, and "
                f"{name} has none. Set tasks.families to files from `trainsmith family new "
                "--questions`, or name a larger agent with agent.model"
            )


def _failed_before_any_work(run: Run, chosen: Mapping[str, Any]) -> bool:
    """An unpaid agent writes beside the baselines. Its turns count unless the settings differ."""
    if run.state != "failed":
        return False
    if not (keys := run.store.keys(f"{run.folder}/steps")):
        return True
    if run.config.agent.is_paid or any(k.endswith(("-began.json", "result.json")) for k in keys):
        return False
    return bool(differences(run.config, resolve(chosen, base=run.config)).keys() - {*CHANGEABLE})


def _endpoint_never_played(run: Run) -> bool:
    if run.config.agent.policy != "openai" or run.state in {"running", "finished"}:
        return False
    episodes = (
        e for step in range(run.steps_begun) for e in (*run.step(step), *run.held_out(step))
    )
    return not (run.steps_done or any(episode.turn(0).sampled.find() for episode in episodes))


def _refuse_changes(run: Run, config: RunConfig) -> None:
    # A later step could choose another model than the one that was scored and handed back.
    if config.study.kind == "teach" and config.steps > run.config.steps:
        raise UsageError(
            f"{run.name} is a `teach`, which cannot be extended. For more tries, run `teach` with "
            "more --attempts"
        )
    changed = {k: v for k, v in differences(run.config, config).items() if k not in CHANGEABLE}
    if changed and not (
        changed.keys() <= set(_CHANGEABLE_UNTIL_PLAYED) and _endpoint_never_played(run)
    ):
        changes = [f"{key} is {old!r}, not {new!r}" for key, (old, new) in changed.items()]
        raise UsageError(
            f"the run {run.name!r} exists with other settings: {'; '.join(changes)}. "
            "Leave them as they were to resume it, or choose another name."
        )
