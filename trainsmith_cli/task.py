"""`trainsmith task`."""

import sys
from argparse import Namespace

from trainsmith.config import RunConfig
from trainsmith.episode.agent.prompt import task_spec
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.fixed_jobs import sft_job, sound_job
from trainsmith.errors import UsageError
from trainsmith.jobs.sft_job import has_starting_job
from trainsmith.results.export.adapter import empty_target
from trainsmith.sandbox.folders import write_job
from trainsmith.tasks.copies import pin
from trainsmith_cli.settings import chosen_config, chosen_task
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    config = chosen_config(arguments)
    spec = task_spec(chosen_task(arguments, config), arguments.variant, config)
    if arguments.job is not None:
        _write_job(arguments, config.with_seed())
    elif arguments.model is not None:
        raise UsageError("--model chooses the base model of the job that --job writes")
    print(plain(spec))
    return 0


def _write_job(arguments: Namespace, config: RunConfig) -> None:
    """The `sft` job for a data task, and otherwise the sound one."""
    models, exam = (
        config.job.base_models,
        eval_set_for(config, pin(arguments.family), arguments.variant),
    )
    supervised = has_starting_job(exam.task, config)
    if (model := arguments.model or models[0 if supervised else -1]) not in models:
        raise UsageError(f"--model must be one of job.base_models: {', '.join(models)}")
    job = (sft_job if supervised else sound_job)(config, exam, model, config.chosen_seed)
    write_job(job, empty_target(arguments.job))
    rows = "" if supervised else f" Its rows avoid the hidden items of --seed {config.seed}."
    print(plain(f"Wrote {arguments.job}.{rows}"), file=sys.stderr)
