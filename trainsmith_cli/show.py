"""`trainsmith show`."""

import shlex
import textwrap
from argparse import Namespace
from collections.abc import Iterator

from trainsmith.errors import UsageError
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.transcript import final_files, messages, result_lines, training_lines
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.reruns import version, versions
from trainsmith.runs.run import Run
from trainsmith.sandbox.folders import write_job
from trainsmith_cli.showing import shown_run
from trainsmith_cli.text import number, plain


def main(arguments: Namespace) -> int:
    run = shown_run(arguments.name)
    episode = version(run, arguments.episode, arguments.revision)
    if episode.phase() == "waiting":
        raise UsageError(
            f"{run.name} has nothing of an episode {arguments.episode}; "
            f"`trainsmith episodes {run.name}` lists the finished ones"
        )
    if arguments.files is not None:
        return _take_away(run, episode, arguments.files)
    turns = episode.turns()
    files = ((f"final {name}", text) for name, text in final_files(turns).items())
    for title, body in (*messages(episode, turns), *files, *_ending(run, episode)):
        # Indented, so that nothing that the agent wrote can pass for one of our headings.
        print(plain(f"== {title}\n{textwrap.indent(body.rstrip(), '   ')}\n"))
    return 0


def _ending(run: Run, episode: StoredEpisode) -> Iterator[tuple[str, str]]:
    if training := episode.training.find():
        curves = (
            [f"Loss by step: {' '.join(map(number, training.losses))}"] if training.losses else []
        )
        if training.curve or not curves:
            rewards = " ".join(map(number, training.curve)) or "-"
            curves.append(f"The job's own reward by step: {rewards}")
        yield "training", "\n".join([*curves, *training_lines(training)])
    result = episode.result.find()
    lines = result_lines(run.config.reward, result) if result else None
    yield "result", "\n".join(lines or [f"Not finished: {episode.phase()}."])
    if len(played := versions(run, episode.assignment.id)) > 1:
        ends = ((each.rerun, each.result.find()) for each in played)
        lines = [f"--revision {n}: {end.outcome if end else 'not finished'}" for n, end in ends]
        yield "revisions", "\n".join(lines)


def _take_away(run: Run, episode: StoredEpisode, folder: str) -> int:
    if not (files := final_files(episode.turns())):
        raise UsageError(f"{episode.assignment.id} has taken no turn, and so has no files")
    write_job(files, empty_target(folder))
    train = ["trainsmith", "train", folder, "--like", run.name, episode.assignment.id]
    print(
        plain(
            f"Wrote {', '.join(files)} to {folder}. An agent wrote that code; this runs it in the "
            f"sandbox, with the episode's task and seeds:\n  {shlex.join(train)}"
        )
    )
    return 0
