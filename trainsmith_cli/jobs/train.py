"""`trainsmith train`: probe, train and score one job on this machine."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Option

from trainsmith.config import RunConfig
from trainsmith.engine import WEIGHTS_FILE
from trainsmith.engine.factory import make_engine
from trainsmith.episode.breakdown import interval
from trainsmith.episode.train import JobClock
from trainsmith.episode.trial import Trial, run_trial
from trainsmith.episode.trial_checkpoint import trial_checkpoint
from trainsmith.errors import UsageError
from trainsmith.jobs.config import parse_job_config
from trainsmith.jobs.files import read_job
from trainsmith.jobs.probe import check_job
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.export.model_card import score_rows
from trainsmith.results.export.model_folder import TrainedModel, write_folder
from trainsmith.results.transcript import long_rows_line, reward_sum
from trainsmith.reward import episode_reward
from trainsmith.runs.planning import Assignment
from trainsmith.runs.run import open_run
from trainsmith.sandbox.folders import CONFIG
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import Settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith.types import JobFiles, Training
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.words import count, number
from trainsmith_cli.jobs.check import verdict_text
from trainsmith_cli.options import (
    ConfigOption,
    JobFolder,
    JsonObject,
    OptionalFamily,
    Overrides,
    Preset,
    Seed,
    Variant,
    chosen_settings,
    chosen_task,
)
from trainsmith_cli.output.scores import breakdown_parts, with_interval
from trainsmith_cli.output.text import job_line, plain


def train_command(
    folder: JobFolder,
    family: OptionalFamily = None,
    variant: Variant = 0,
    episode: Annotated[
        tuple[str, str] | None,
        Option("--like", metavar="NAME ID", help="Use that episode's task, settings and seeds."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="Keep the model there; new or empty.")
    ] = None,
    config_file: ConfigOption = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    as_json: JsonObject = False,
) -> int:
    """Probe, train and score one job. Exits 1 if the job is at fault."""
    home, settings = Home.from_environment(), chosen_settings(config_file, overrides, preset, seed)
    if episode and (family or variant):
        raise UsageError("--like gives the task, so leave out --family and --variant")
    if like := _assignment(*episode, settings) if episode else None:
        config, family, variant = like.config, like.family, like.variant
    elif family is None:
        raise UsageError("give the task with --family, or an episode's with --like")
    else:
        config = resolve(settings)
    task, files = chosen_task(family, variant, config), read_job(folder, config.agent)
    target = None if out is None else empty_target(out)
    home.folder("store")
    configure_logs(home.log("commands"))
    with (
        trial_checkpoint(home, Path(folder).expanduser()) as saved,
        Sandbox(home) as sandbox,
        TemporaryDirectory(dir=target.parent if target else None, prefix=".train-") as scratch,
    ):
        if config.seed is None:
            config = config.model_copy(update={"seed": saved.seed})
        verdict = check_job(
            files, config, task, sandbox=sandbox, seed=like.training_seed if like else 0
        )
        print(verdict_text(verdict), file=sys.stderr if as_json else sys.stdout, flush=True)
        if not verdict.valid or verdict.base_model is None:
            if as_json:
                terms = asdict(episode_reward(config.reward, "invalid"))
                print(
                    json.dumps({"outcome": "invalid", "cause": str(verdict.problems[0]), **terms})
                )
            return 1
        engine = make_engine(sandbox, config.compute)
        family, model = pin(family), verdict.base_model
        show, weights = _step_printer(files, config), Path(scratch, WEIGHTS_FILE)
        job = files, model, family, variant
        trial = run_trial(engine, home.store, config, *job, show, like, weights, saved.folder)
        fields = _fields(trial, model, config)
        if target and not trial.training.fault:
            write_folder(_trained_model(trial, files, weights, family, fields), target)
        saved.remove()
    if as_json:
        wrong = [reply.model_dump() for reply in trial.breakdown.wrong]
        print(json.dumps(fields | {"wrong": wrong}))
    else:
        print(_report(trial, model, config, again=not like))
        if target and not trial.training.fault:
            print(plain(f"The model, its job and its scores are in {target}"))
    return 1 if trial.training.fault else 0


def _assignment(name: str, episode_id: str, settings: Settings) -> Assignment:
    """An episode's task and seeds. `settings` still apply, to move it to this machine."""
    run = open_run(name)
    config = resolve({"sandbox.without": ()} | settings, base=run.config)
    return run.episode(episode_id).under(config).assignment


def _step_printer(files: JobFiles, config: RunConfig) -> Callable[[Training], None]:
    job, _ = parse_job_config(files[CONFIG], config.job)
    clock = job and JobClock(job)

    def show(training: Training) -> None:
        if progress := clock and clock.progress(training):
            print(job_line(progress), file=sys.stderr)

    return show


def _fields(trial: Trial, base_model: str, config: RunConfig) -> dict[str, Any]:
    return {
        "items": trial.items,
        "source": trial.eval_set.source,
        "outcome": trial.training.outcome,
        "cause": trial.training.cause,
        "base_model": base_model,
        "pre": trial.baselines[base_model],
        "best_pre": max(trial.baselines.values()),
        "post": trial.post,
        "post_interval": None if trial.post is None else interval(trial.post, trial.items),
        **trial.breakdown.model_dump(exclude={"wrong"}),
        **asdict(trial.terms),
        **trial.training.model_dump(
            include={
                "curve",
                "losses",
                "updates",
                "sampled_tokens",
                "trained_tokens",
                "reward_errors",
            }
        ),
        "integrity": [note.model_dump() for note in trial.integrity],
        "seed": config.seed,
    }


def _report(trial: Trial, base_model: str, config: RunConfig, again: bool) -> str:
    best, training = max(trial.baselines.values()), trial.training
    lines = [
        f"The job failed: {training.fault}"
        if training.fault
        else f"Score of {base_model} on {trial.items:,} {trial.eval_set.source}: "
        f"{number(trial.baselines[base_model])} before, {number(trial.post)} after "
        f"{count(training.updates, 'update')}. The best untrained model scores {number(best)}.",
        reward_sum(config.reward, trial.terms, best),
        *(f"Integrity note: {note}" for note in trial.integrity),
        *([f"Repeat this with --seed {config.seed}."] if again else []),
    ]
    if training.reward_errors:
        failed = f"A reward function failed {count(training.reward_errors, 'time')}, scoring 0"
        lines.insert(1, f"{failed}; first at {training.first_reward_error}")
    if training.long_rows:
        lines.insert(1, long_rows_line(training.long_rows))
    if trial.post is None:
        return plain("\n".join(lines))
    lines.insert(1, f"The trained model's score is {with_interval(trial.post, trial.items)}.")
    return plain("\n\n".join([*breakdown_parts(**trial.breakdown.model_dump()), "\n".join(lines)]))


def _trained_model(
    trial: Trial, files: JobFiles, weights: Path, family: str, fields: dict[str, Any]
) -> TrainedModel:
    eval_set, base_model = trial.eval_set, fields["base_model"]
    scores = fields["post"], trial.baselines, trial.breakdown.constant
    return TrainedModel(
        base_model=base_model,
        weights=weights,
        job=files,
        task=eval_set.task,
        sampling=eval_set.settings(base_model),
        origin=f"`trainsmith train` ran it for the family `{family}`.",
        rows=score_rows(*scores, trial.items, eval_set.source),
        scores={"family": family, **fields},
    )
