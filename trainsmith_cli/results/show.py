"""`trainsmith show`: one episode's transcript, job and reward."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from trainsmith.errors import UsageError
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.rounds import round_views
from trainsmith.results.transcript import final_files, messages, result_lines, training_lines
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.reruns import version, versions
from trainsmith.runs.run import Run
from trainsmith.sandbox.folders import write_job
from trainsmith.utils.words import number
from trainsmith_cli.options import EpisodeId, Revision, RunName, shown_run
from trainsmith_cli.output.text import plain


def show_command(
    name: RunName,
    episode_id: EpisodeId,
    revision: Revision = 0,
    folder: Annotated[
        str | None,
        Option("--files", metavar="DIR", help="Write its job there instead; new or empty."),
    ] = None,
) -> int:
    """Show one episode: its transcript, its job and its reward."""
    run = shown_run(name)
    episode = version(run, episode_id, revision)
    if episode.phase() == "waiting":
        raise UsageError(
            f"{run.name} has nothing of an episode {episode_id}; "
            f"`trainsmith episodes {run.name}` lists the finished ones"
        )
    if folder is not None:
        return _write_files(run, episode, folder)
    turns = episode.turns()
    files = ((f"final {file}", text) for file, text in final_files(episode, turns).items())
    rounds = ((view.title, view.change) for view in round_views(episode, turns))
    for title, body in (*messages(episode, turns), *rounds, *files, *_ending(run, episode)):
        # Indented, so that nothing that the agent wrote can pass for one of our headings.
        print(plain(f"== {title}\n{textwrap.indent(body.rstrip(), '   ')}\n"))
    return 0


def _ending(run: Run, episode: StoredEpisode) -> Iterator[tuple[str, str]]:
    if (best := episode.best_round()) and (training := best.training.find()):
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
    if len(tries := versions(run, episode.assignment.id)) > 1:
        ends = ((each.rerun, each.result.find()) for each in tries)
        lines = [f"--revision {n}: {end.outcome if end else 'not finished'}" for n, end in ends]
        yield "reruns", "\n".join(lines)


def _write_files(run: Run, episode: StoredEpisode, folder: str) -> int:
    if not (files := final_files(episode, episode.turns())):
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
