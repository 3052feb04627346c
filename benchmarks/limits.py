"""Passes each stated limit tenfold, under a cap on memory, and times the refusal.

There are 17 limits, and each process has 2 GB of address space. On 2 cores the slowest refusal, of
too many questions, takes 3.2 s, and all but three take under 1 s. Limits within a job are timed on
a warm sandbox, as a worker has it. Starting one takes 8 s.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import trainsmith
from tests.support.example_jobs import example_job
from tests.support.limits import (
    CAP_BYTES,
    MOST_SECONDS,
    commands,
    jobs,
    others,
    runner_without_jobs,
)
from trainsmith.jobs.probe import check_job
from trainsmith.sandbox.host import Sandbox


def main() -> int:
    """Print each refusal's time. Fails if one is missing or slow."""
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    refused = True
    with tempfile.TemporaryDirectory() as name, Sandbox() as sandbox, runner_without_jobs() as url:

        def command(*arguments: str) -> str:
            done = trainsmith(Path(name, "home"), *arguments)
            return done.stdout + done.stderr if done.returncode else ""

        began = time.monotonic()
        check_job(example_job("calc_chain"), sandbox=sandbox)
        print(f"starting the sandbox, with a first probe: {time.monotonic() - began:.1f} s")
        for case in (*commands(Path(name), command), *jobs(sandbox), *others(url)):
            began = time.monotonic()
            said, seconds = case.attempt(), time.monotonic() - began
            refused &= case.words in said and seconds <= MOST_SECONDS
            outcome = "refused" if case.words in said else f"NOT REFUSED ({said[:200]!r})"
            print(f"{case.limit}: {outcome} in {seconds:.2f} s")
    return int(not refused)


if __name__ == "__main__":
    sys.exit(main())
