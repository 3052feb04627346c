"""The default run, twice with one seed: once undisturbed, and once killed in mid-step.

On 2 x86-64 cores with seed 0, 70 of the 80 episodes were `trained` and 10 `job_failed`; 59 passed
the probe at once and 21 at the second attempt. The two updates moved the log-probability of an
episode above its group's mean by +0.124 and +0.150, and of one below by -0.107 and -0.151. The
sampler's and the trainer's log-probability of a token differed by at most 5.9e-6.

The kill comes when 20 episodes have ended. None of the 111 turns and 19 jobs that had finished was
done again, 2 that were under way began again, and the run ended as the undisturbed one did.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.command import started
from tests.support.evidence import finished_work, logprob_shift, work_begun
from trainsmith.runs.run import Run, open_run

EPISODES_BEFORE_THE_KILL = 20


def main() -> None:
    """Print what the run learned, and what the kill cost."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="0")
    arguments = ("run", "--seed", parser.parse_args().seed)
    with tempfile.TemporaryDirectory() as folder:
        with started(home := Path(folder, "undisturbed"), *arguments) as command:
            command.finish()
        undisturbed = open_run("nano", home)
        _show_learning(undisturbed)
        _kill_and_resume(Path(folder, "killed"), arguments, undisturbed)


def _show_learning(run: Run) -> None:
    print(f"outcomes: {dict(Counter(result.outcome for result in run.episodes()))}")
    passed = Counter((r.attempts, r.validation) for r in run.episodes() if r.validation)
    for (attempts, validation), episodes in sorted(passed.items()):
        print(f"passed on attempt {attempts}: {episodes} episodes, validation {validation:.2f}")
    for step in range(run.steps_done):
        update, shift = run.update(step).read(), logprob_shift(run, step)
        print(
            f"update {step}: adapter changed {update.updated}; log-probability "
            f"{shift.above_average:+.3f} above average, {shift.below_average:+.3f} below; "
            f"largest sampler-trainer gap {update.max_logprob_gap:.1e}"
        )


def _kill_and_resume(home: Path, arguments: tuple[str, ...], undisturbed: Run) -> None:
    with started(home, *arguments) as command:
        results = "store/runs/*/steps/*/*/result.json"
        command.wait_until(lambda: len(list(home.glob(results))) >= EPISODES_BEFORE_THE_KILL)
        command.kill_all()
    finished, before = finished_work(open_run("nano", home)), work_begun(home)
    with started(home, *arguments) as command:
        command.finish()
    run, after = open_run("nano", home), work_begun(home) - before
    print(f"finished at the kill: {dict(Counter(kind for kind, _ in finished))}")
    print(f"of those, done again: {len(finished & set(after))}")
    print(f"under way at the kill, and begun again: {len((set(before) - finished) & set(after))}")
    print(f"same episodes as the undisturbed run: {run.episodes() == undisturbed.episodes()}")
    last = run.steps_done
    print(f"same adapter: {run.checkpoint(last) == undisturbed.checkpoint(last)}")


if __name__ == "__main__":
    main()
