"""`trainsmith train`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from trainsmith.config import RunConfig
from trainsmith.config_loading import resolve
from trainsmith.engine import make_engine
from trainsmith.errors import UsageError
from trainsmith.home import Home
from trainsmith.job import read_job
from trainsmith.planning import Assignment
from trainsmith.probe import check_job
from trainsmith.records import Training
from trainsmith.reward import episode_reward
from trainsmith.runs import open_run
from trainsmith.sandbox.host import Sandbox
from trainsmith.tasks.copies import pin
from trainsmith.transcript import reward_sum
from trainsmith.trial import Trial, run_trial
from trainsmith_cli.check import describe
from trainsmith_cli.settings import chosen_config, chosen_settings, chosen_task
from trainsmith_cli.text import count, number, plain


def main(arguments: Namespace) -> int:
    like, home = _episode_to_follow(arguments), Home.from_environment()
    config = like.config if like else chosen_config(arguments).with_seed()
    task, files = chosen_task(arguments, config), read_job(arguments.job, config.agent)
    home.folder("store")
    with Sandbox(home) as sandbox:
        verdict = check_job(
            files, config, task, sandbox=sandbox, seed=like.training_seed if like else 0
        )
        print(describe(verdict), file=sys.stderr if arguments.json else sys.stdout, flush=True)
        if not verdict.valid or verdict.base_model is None:
            if arguments.json:
                terms = asdict(episode_reward(config.reward, "invalid"))
                print(
                    json.dumps({"outcome": "invalid", "cause": str(verdict.problems[0]), **terms})
                )
            return 1
        engine = make_engine(sandbox, config.compute)
        family, variant, model = pin(arguments.family), arguments.variant, verdict.base_model
        trial = run_trial(
            engine, home.store, config, files, model, family, variant, _show_step, like
        )
    print(
        json.dumps(_fields(trial, model, config))
        if arguments.json
        else _report(trial, model, config, again=not like)
    )
    return 1 if trial.training.fault else 0


def _episode_to_follow(arguments: Namespace) -> Assignment | None:
    """Fills in the episode's task. `--set` still applies, to move it to this machine."""
    if arguments.like is None:
        if arguments.family is None:
            raise UsageError("give the task with --family, or an episode's with --like")
        return None
    if arguments.family or arguments.variant:
        raise UsageError("--like gives the task, so leave out --family and --variant")
    run = open_run(arguments.like[0])
    config = resolve(chosen_settings(arguments), base=run.config)
    like = run.episode(arguments.like[1]).under(config).assignment
    arguments.family, arguments.variant = like.family, like.variant
    return like


def _show_step(training: Training) -> None:
    if not training.curve:
        return
    reward, tokens = number(training.curve[-1]), count(training.sampled_tokens, "token")
    print(f"step {len(training.curve)}: the job's own reward {reward}, {tokens}", file=sys.stderr)


def _fields(trial: Trial, base_model: str, config: RunConfig) -> dict[str, Any]:
    return {
        "items": trial.items,
        "outcome": trial.training.outcome,
        "cause": trial.training.cause,
        "base_model": base_model,
        "pre": trial.baselines[base_model],
        "best_pre": max(trial.baselines.values()),
        "post": trial.post,
        **asdict(trial.terms),
        **trial.training.model_dump(
            include={"curve", "updates", "sampled_tokens", "reward_errors"}
        ),
        "integrity": [note.model_dump() for note in trial.integrity],
        "seed": config.seed,
    }


def _report(trial: Trial, base_model: str, config: RunConfig, again: bool) -> str:
    best, training = max(trial.baselines.values()), trial.training
    lines = [
        f"The job failed: {training.fault}"
        if training.fault
        else f"Hidden score of {base_model} on {count(trial.items, 'item')}: "
        f"{number(trial.baselines[base_model])} before, {number(trial.post)} after "
        f"{count(training.updates, 'update')}. The best untrained model scores {number(best)}.",
        reward_sum(config.reward, trial.terms, best),
        *(f"Integrity note: {note}" for note in trial.integrity),
        *([f"Repeat this with --seed {config.seed}."] if again else []),
    ]
    if training.reward_errors:
        failed = f"A reward function failed {count(training.reward_errors, 'time')}, scoring 0"
        lines.insert(1, f"{failed}; first at {training.first_reward_error}")
    return plain("\n".join(lines))
