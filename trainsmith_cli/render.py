"""`trainsmith render`."""

import sys
from argparse import Namespace

from trainsmith.engine.prime_rl.render import render
from trainsmith.jobs.config import no_sft, parse_job_config
from trainsmith.jobs.files import read_job
from trainsmith.sandbox.folders import CONFIG
from trainsmith.types import Problem
from trainsmith_cli.settings import chosen_config
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    config = chosen_config(arguments)
    files = read_job(arguments.job, config.agent)
    job, problems = parse_job_config(files.get(CONFIG, ""), config.job)
    if job is None:
        print(plain("\n".join(map(str, problems))), file=sys.stderr)
        return 1
    if job.sft or job.rl is None:
        print(Problem.of(no_sft()), file=sys.stderr)
        return 1
    print(render(job.rl, config.compute.gpus, config.seed or 0), end="")
    return 0
