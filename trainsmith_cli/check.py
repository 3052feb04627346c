"""`trainsmith check`."""

import json
from argparse import Namespace

from trainsmith.jobs.files import read_job
from trainsmith.jobs.probe import check_job
from trainsmith.types import Verdict
from trainsmith_cli.settings import chosen_config, chosen_task
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    config = chosen_config(arguments)
    task = chosen_task(arguments, config) if arguments.family is not None else None
    verdict = check_job(read_job(arguments.job, config.agent), config, task, seed=config.seed or 0)
    if arguments.json:
        print(json.dumps({"valid": verdict.valid, **verdict.model_dump()}))
    else:
        print(describe(verdict))
    return 0 if verdict.valid else 1


def describe(verdict: Verdict) -> str:
    conclusion = f"The job is {'valid' if verdict.valid else 'invalid'}."
    return plain("\n".join([*verdict.lines(), conclusion]))
