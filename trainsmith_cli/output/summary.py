"""The few lines that `run` ends with: what happened, what to expect, and what to do next."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged
from trainsmith.settings import differences, resolve
from trainsmith.store.home import Home
from trainsmith.utils.words import number
from trainsmith_cli.output.status import detail_lines, state_lines, status_fields
from trainsmith_cli.output.text import duration, plain

# What docs/results.md measured with the nano preset's default settings.
ENOUGH_STEPS, MEASURED_STEPS, MEASURED_REWARD = 12, 30, 0.87
# Settings that do not change what the agent learns in a step.
_NEUTRAL_KEYS = (
    *("name", "seed", "steps", "compute.pods", "held_out.", "tracking.", "checkpoints."),
    *("budget.", "retry.", "sandbox.without"),
)


def run_summary(run: Run, home: Home, report: Path, seconds: float | None, no_workers: bool) -> str:
    """Sum up a training run that has finished or paused. `seconds` is how long it was followed."""
    fields = status_fields(run, home)
    too_short = run.state == "finished" and _is_short_default_run(run)
    lines = [*state_lines(run, fields), "", *_result_lines(run)]
    for each in fields["findings"]["sft"]:
        lines.append(
            f"On {each['family']} the fixed sft job earns {number(each['reward'])}, and the agent "
            f"{number(each['agent_reward'])} in its latest steps."
        )
    if too_short:
        lines += [
            "",
            "This run has too few steps to show what the agent can learn. In two longer runs with",
            f"these settings, most of the gain came within {ENOUGH_STEPS} steps, and the reward "
            f"was {MEASURED_REWARD} after {MEASURED_STEPS}.",
        ]
    lines += ["", *detail_lines(run, fields)]
    if seconds is not None:
        lines.append(f"Time: {duration(seconds)}")
    if report.exists():
        lines.append(f"Report: {report}")
    lines.append(f"Results by step: {_command_line(home, 'status', run.name)}")
    if too_short:
        extend = ["resume", run.name, "--steps", str(ENOUGH_STEPS), *["--no-workers"] * no_workers]
        # A resume does not inherit this, and a host that needed it would refuse to go on.
        if without := run.config.sandbox.without:
            extend += ["--set", f"sandbox.without={','.join(without)}"]
        lines.append(f"Next: {_command_line(home, *extend)}")
    elif run.state == "finished":
        lines.append(f"Next: {_command_line(home, 'episodes', run.name)}")
    return plain("\n".join(lines))


def _is_short_default_run(run: Run) -> bool:
    """Whether the measured figures apply to the run, and it stopped before most of their gain."""
    changed = differences(resolve({"preset": "nano"}), run.config)
    return run.steps_done < ENOUGH_STEPS and all(key.startswith(_NEUTRAL_KEYS) for key in changed)


def _result_lines(run: Run) -> Iterator[str]:
    if not run.steps_done:
        yield "No step has finished yet."
        return
    first, last = run.results(0), run.results(run.steps_done - 1)
    before, reward = (mean(result.reward for result in results) for results in (first, last))
    if reward is None:
        yield "No episode of the last step got a reward."
        return
    earlier = f", and {number(before)} in the first" if run.steps_done > 1 else ""
    yield f"The agent's mean reward was {number(reward)} in the last step{earlier}."
    if (to_beat := unchanged(run.config.reward, last)) is not None:
        verdict = "beats" if reward > to_beat else "does not beat"
        yield f"That {verdict} a job that changes nothing, which earns up to {number(to_beat)}."
    if trained := [result for result in last if result.post is not None]:
        yield (
            f"The models that it trained in the last step score "
            f"{number(mean(result.post for result in trained))}, and the best untrained ones "
            f"{number(mean(result.best_pre for result in trained))}."
        )


def _command_line(home: Home, *words: str) -> str:
    """A line that works when pasted, also after `make run`, which leaves us off the PATH."""
    script, on_path = Path(sys.argv[0]), shutil.which("trainsmith")
    if script.name != "trainsmith":
        program = [sys.executable, "-m", "trainsmith_cli"]
    elif on_path and script.resolve() == Path(on_path).resolve():
        program = ["trainsmith"]
    else:
        program = [sys.argv[0]]
    # The variable may have been set for this one command only.
    moved = os.environ.get("TRAINSMITH_HOME")
    prefix = f"TRAINSMITH_HOME={shlex.quote(str(home.path))} " if moved else ""
    return prefix + shlex.join([*program, *words])
