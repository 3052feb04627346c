"""`trainsmith check` and `render`: look at a job without training it."""

import json
import sys

from trainsmith.engine.prime_rl.render import render
from trainsmith.jobs.config import no_sft, parse_job_config
from trainsmith.jobs.files import read_job
from trainsmith.jobs.probe import check_job
from trainsmith.sandbox.folders import CONFIG
from trainsmith.settings import resolve
from trainsmith.types import Problem, Verdict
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
from trainsmith_cli.output.text import plain


def check_command(
    job: JobFolder,
    family: OptionalFamily = None,
    variant: Variant = 0,
    config_file: ConfigOption = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    as_json: JsonObject = False,
) -> int:
    """Probe a job. Exits 0 if it is valid and 1 if it is not."""
    config = resolve(chosen_settings(config_file, overrides, preset, seed))
    task = chosen_task(family, variant, config) if family is not None else None
    verdict = check_job(read_job(job, config.agent), config, task, seed=config.seed or 0)
    if as_json:
        print(json.dumps({"valid": verdict.valid, **verdict.model_dump()}))
    else:
        print(verdict_text(verdict))
    return 0 if verdict.valid else 1


def verdict_text(verdict: Verdict) -> str:
    """The probe's findings, ending with whether the job is valid."""
    conclusion = f"The job is {'valid' if verdict.valid else 'invalid'}."
    return plain("\n".join([*verdict.lines(), conclusion]))


def render_command(
    folder: JobFolder,
    config_file: ConfigOption = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
) -> int:
    """Print the whole prime-rl config that a job is trained with. Exits 1 if there is none."""
    config = resolve(chosen_settings(config_file, overrides, preset, seed))
    files = read_job(folder, config.agent)
    job, problems = parse_job_config(files.get(CONFIG, ""), config.job)
    if job is None:
        print(plain("\n".join(map(str, problems))), file=sys.stderr)
        return 1
    if job.sft or job.rl is None:
        print(Problem.of(no_sft()), file=sys.stderr)
        return 1
    print(render(job.rl, config.compute.gpus, config.seed or 0), end="")
    return 0
