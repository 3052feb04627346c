"""Which settings a workflow's input may choose. Whoever reaches Temporal can send one.

Where keys go, how code is confined, which paths are read and what may be spent is for the operator
to say: on the command line, or ahead of time with `trainsmith allow`.
"""

from collections.abc import Mapping
from typing import Any

from trainsmith.billing.budget import allowance, draw_on_allowance
from trainsmith.billing.prices import cost
from trainsmith.config import RunConfig, SandboxLayer
from trainsmith.errors import UsageError
from trainsmith.loop.setup import create_or_resume, run_name
from trainsmith.models.loading import is_bundled
from trainsmith.runs.records import Tokens
from trainsmith.runs.run import Run, record_slot
from trainsmith.settings import Settings, preset_values, resolve
from trainsmith.store import Slot, Store
from trainsmith.tasks.copies import look_in
from trainsmith.types import Record
from trainsmith.utils.toml import flatten


def _keys(**sections: str) -> frozenset[str]:
    return frozenset(f"{name}.{key}" for name, keys in sections.items() for key in keys.split())


# Spelt out, so that a new key is in neither set until somebody has thought about it.
OPEN_KEYS = {"preset", "name", "steps", "seed"} | _keys(
    tasks="families allow_held_out level variants per_step group_size min_group_share share_twins",
    held_out="every families episodes",
    study="kind entrants variant live_check",
    fixed_job="steps lr batch_size group_size lora_rank",
    agent="policy train chat_format thinking device threads lora_rank lora_alpha lr output_lr "
    "overlap clip max_kl temperature max_turns max_attempts max_context_tokens max_turn_tokens "
    "rounds max_files max_file_bytes",
    start="run checkpoint optimizer",
    job="max_steps max_batch_size max_seq_len max_turns max_sampled_tokens max_trained_tokens "
    "max_dataset_rows max_seconds",
    eval="items temperature max_turn_tokens max_context_tokens spare_turns batch_size",
    reward="validation_weight quality_weight speed_weight attempt_decay post_weight uplift_weight "
    "no_submission speed_in",
    compute="provider engine pods gpus device threads schedule lease_seconds idle_seconds "
    "boot_seconds",
    prime_rl="start_seconds stall_seconds",
    retry="heartbeat_seconds attempts patience_seconds",
    breaker="failed_share tied_share tied_steps",
)
OPERATOR_KEYS = _keys(
    agent="model tokenizer",
    job="base_models",
    checkpoints="keep_last keep_every job_seconds",
    tinker="prefill_price cached_prefill_price sample_price train_price",
    endpoint="url key_variable api extra_fields prefill_price cached_prefill_price sample_price",
    sandbox="memory_mb probe_cpu_seconds train_cpu_seconds stall_seconds output_bytes without",
    runpod="gpu_types max_gpu_price cloud data_centers image registry min_cuda disk_gb disk_price "
    "eval_seconds watchdog_seconds poll_seconds max_boot_failures",
    budget="usd",
    tracking="wandb tensorboard",
)
_MODEL_KEYS = ("agent.model", "agent.tokenizer", "job.base_models")
_CAP, _WITHOUT = "budget.usd", "sandbox.without"


class Allowed(Record):
    """The operator's settings for runs that a workflow's input creates."""

    settings: Settings = {}


def allowed_slot(store: Store) -> Slot[Allowed]:
    """Return the place in the store of what `trainsmith allow` has set."""
    return Slot(store, "allowed.json", Allowed)


def allowed_settings(store: Store) -> Settings:
    """Return the settings that the operator has allowed, if any."""
    return (allowed_slot(store).find() or Allowed()).settings


def allowed_weakening(run: Run) -> set[SandboxLayer]:
    """Return the sandbox layers that the run lacks and that the operator still lets it lack."""
    asked = set(run.config.sandbox.without)
    return asked and asked & set(allowed_settings(run.store).get(_WITHOUT, ()))


def open_from_input(store: Store, settings: object, default_name: str) -> Run:
    """Create or resume a run from a workflow's input, refusing what only the operator may set."""
    if not isinstance(settings, Mapping):
        raise UsageError('the input must be a JSON object of settings, such as {"steps": 3}')
    look_in(store)
    given, allowed = flatten(settings), allowed_settings(store)
    record = record_slot(store, name := run_name(given, default_name)).find()
    if record:
        chosen: Settings = {_WITHOUT: sorted(allowed_weakening(Run(store, name)))}
        own = flatten(record.config.model_dump(mode="json")) | chosen
    else:
        chosen = dict(allowed)
        own = preset_values(allowed | given) | allowed
    for key, value in given.items():
        # Another preset would start a failed run afresh, without the operator's settings.
        is_open = key in OPEN_KEYS and not (record and key == "preset")
        if is_open or key == _CAP or key not in own or _only_bundled_models(key, value):
            chosen[key] = value
        elif value != own[key]:
            raise UsageError(
                f"{key}: a workflow's input cannot choose this. The operator sets it with "
                "`trainsmith allow` for new runs, and with `trainsmith resume` for one that exists"
            )
    if not record and (config := resolve(chosen)).budget.usd is None and _costs_money(config):
        if not (left := allowance(store)):
            draw_on_allowance(store, 0)
        chosen[_CAP] = left

    def approve(old: RunConfig | None, new: RunConfig) -> None:
        agent = new.agent
        if agent.policy == "local" and not is_bundled(agent.model):
            known = (old.agent.policy, old.agent.model) if old else None
            if known != ("local", agent.model) and agent.model != allowed.get("agent.model"):
                raise UsageError(f"agent.policy: nobody has allowed {agent.model} on this machine")
        had = old.budget.usd if old and _costs_money(old) else 0
        if _costs_money(new) and (new.budget.usd is None or new.budget.usd > (had or 0)):
            draw_on_allowance(store, (new.budget.usd or 0) - (had or 0))

    return create_or_resume(store, chosen, name, approve)


def _costs_money(config: RunConfig) -> bool:
    """An endpoint whose prices the operator has set to 0 does not."""
    free_agent = cost(config, Tokens(prefill=2, cached=1, sampled=1, trained=1)) == 0
    return config.is_paid and not (free_agent and config.compute.provider == "local")


def _only_bundled_models(key: str, value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return key in _MODEL_KEYS and all(isinstance(n, str) and is_bundled(n) for n in names)
