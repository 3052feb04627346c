"""`trainsmith episodes`: list and filter a run's finished episodes."""

import json
import math
import re
from typing import Annotated, Any, Literal

from typer import Option

from trainsmith.errors import UsageError
from trainsmith.results.export.chat_rows import chat_row
from trainsmith.reward import TERMS
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.reruns import rerun_ids, version, versions
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged
from trainsmith.types import Outcome
from trainsmith.utils.words import number
from trainsmith_cli.options import (
    Csv,
    JsonLines,
    RunName,
    check_one_format,
    choices_option,
    shown_run,
)
from trainsmith_cli.output.text import print_csv, table

_WORDS = ("id", "family", "outcome", "attempts", "base_model")
_SCORES = ("pre", "best_pre", "post", *TERMS, "reward")
_COLUMNS = [name for name in EpisodeResult.model_fields if name != "format_version"]


def episodes_command(
    name: RunName,
    held_out: Annotated[
        bool, Option("--held-out", help="List its held-out episodes instead.")
    ] = False,
    reruns: Annotated[bool, Option("--revisions", help="List the reruns of episodes too.")] = False,
    step: Annotated[
        str | None, Option(metavar="N[-M]", help="Only this step, or this range.")
    ] = None,
    family: Annotated[
        list[str] | None,
        Option("--family", metavar="FAMILY", help="Only this family; repeat for more."),
    ] = None,
    outcome: Annotated[
        list[str] | None, choices_option("--outcome", Outcome, "Only this outcome.")
    ] = None,
    base_model: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Only this base model; repeat for more.")
    ] = None,
    cause: Annotated[
        str | None,
        Option(metavar="TEXT", help="Only with these words in the cause or an integrity note."),
    ] = None,
    min_reward: Annotated[
        float | None, Option(metavar="R", help="Only with this reward or more.")
    ] = None,
    max_reward: Annotated[
        float | None, Option(metavar="R", help="Only with this reward or less.")
    ] = None,
    sort: Annotated[
        Literal["reward", "post"] | None,
        Option(metavar="reward|post", help="Put the highest first."),
    ] = None,
    as_json: JsonLines = False,
    as_csv: Csv = False,
    as_chat: Annotated[
        bool, Option("--chat", help="Print each conversation as a chat row, to train an agent on.")
    ] = False,
) -> int:
    """List a run's finished episodes."""

    def is_wanted(result: EpisodeResult) -> bool:
        # A family of the user's own is stored as NAME@HASH.
        families = {result.family, result.family.partition("@")[0]}
        causes = " ".join([result.cause or "", *map(str, result.integrity)]).casefold()
        reward = result.reward
        return (
            (not family or not families.isdisjoint(family))
            and (not outcome or result.outcome in outcome)
            and (not base_model or result.base_model in base_model)
            and (cause or "").casefold() in causes
            and (min_reward is None or (reward is not None and reward >= min_reward))
            and (max_reward is None or (reward is not None and reward <= max_reward))
        )

    check_one_format(as_json, as_csv)
    if as_chat and (as_json or as_csv):
        raise UsageError("--chat is a format of its own; leave out --json and --csv")
    run = shown_run(name)
    found = _results(run, step, held_out, reruns)
    results = list(filter(is_wanted, found))
    if sort:
        results.sort(key=lambda r: math.inf if (score := getattr(r, sort)) is None else -score)
    words = [*_WORDS, "entrant"] if run.config.study.kind == "eval" else [*_WORDS]
    words += ["revision"] if reruns else []
    notes = (",".join(note.cause for note in result.integrity) for result in results)
    flat: list[dict[str, Any]] = [
        dict(result) | {"integrity": note} for result, note in zip(results, notes, strict=True)
    ]
    if as_chat:
        for result in results:
            if row := chat_row(version(run, result.id, result.revision)):
                print(json.dumps(row))
    elif as_json:
        for result in results:
            print(json.dumps(result.model_dump()))
    elif as_csv:
        print_csv(_COLUMNS, ([fields[key] for key in _COLUMNS] for fields in flat))
    elif results:
        rows = (
            ["-" if fields[key] is None else fields[key] for key in words]
            + [number(fields[key]) for key in _SCORES]
            + [fields["integrity"]]
            for fields in flat
        )
        print(table((*words, *_SCORES, "integrity"), rows))
        print(
            f"Mean reward {number(mean(result.reward for result in results))}. A job that changes "
            f"nothing earns up to {number(unchanged(run.config.reward, results))}."
        )
    else:
        print("No episode matches." if found or step else "No episode has finished yet.")
    return 0


def _results(run: Run, steps: str | None, held_out: bool, reruns: bool) -> list[EpisodeResult]:
    first, last = 0, run.steps_begun - 1
    if steps is not None:
        if not (match := re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", steps)):
            raise UsageError(f"--step takes 3, or a range such as 0-4, not {steps[:40]!r}")
        first, last = int(match[1]), min(last, int(match[2] or match[1]))
    of_step = run.held_out if held_out else run.step
    episodes = [episode for step in range(first, last + 1) for episode in of_step(step)]
    with_reruns = set(rerun_ids(run) if reruns else ())
    return [
        result
        for episode in episodes
        for each in (
            versions(run, episode.assignment.id)
            if episode.assignment.id in with_reruns
            else [episode]
        )
        if (result := each.result.find())
    ]
