"""`trainsmith episodes`."""

import json
import math
import re
from argparse import Namespace
from typing import Any

from trainsmith.errors import UsageError
from trainsmith.runs.records import EpisodeResult
from trainsmith.runs.reruns import rerun_ids, versions
from trainsmith.runs.run import Run
from trainsmith.runs.scores import mean, unchanged
from trainsmith_cli.sheets import print_csv
from trainsmith_cli.showing import shown_run
from trainsmith_cli.text import number, table

_WORDS = ("id", "family", "outcome", "attempts", "base_model")
_SCORES = ("pre", "best_pre", "post", "validation", "quality", "speed", "reward")
_COLUMNS = [name for name in EpisodeResult.model_fields if name != "format_version"]


def main(arguments: Namespace) -> int:
    run = shown_run(arguments.name)
    found = _results(run, arguments)
    results = [result for result in found if _is_wanted(result, arguments)]
    if key := arguments.sort:
        results.sort(key=lambda r: math.inf if (score := getattr(r, key)) is None else -score)
    words = [*_WORDS, "entrant"] if run.config.study.kind == "eval" else [*_WORDS]
    words += ["revision"] if arguments.revisions else []
    notes = (",".join(note.cause for note in result.integrity) for result in results)
    flat: list[dict[str, Any]] = [
        dict(result) | {"integrity": note} for result, note in zip(results, notes, strict=True)
    ]
    if arguments.json:
        for result in results:
            print(json.dumps(result.model_dump()))
    elif arguments.csv:
        print_csv(_COLUMNS, ([fields[name] for name in _COLUMNS] for fields in flat))
    elif results:
        rows = (
            ["-" if fields[name] is None else fields[name] for name in words]
            + [number(fields[name]) for name in _SCORES]
            + [fields["integrity"]]
            for fields in flat
        )
        print(table((*words, *_SCORES, "integrity"), rows))
        print(
            f"Mean reward {number(mean(result.reward for result in results))}. A job that changes "
            f"nothing earns up to {number(unchanged(run.config.reward, results))}."
        )
    else:
        print("No episode matches." if found or arguments.step else "No episode has finished yet.")
    return 0


def _results(run: Run, arguments: Namespace) -> list[EpisodeResult]:
    first, last = 0, run.steps_begun - 1
    if arguments.step is not None:
        if not (match := re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", arguments.step)):
            raise UsageError(f"--step takes 3, or a range such as 0-4, not {arguments.step[:40]!r}")
        first, last = int(match[1]), min(last, int(match[2] or match[1]))
    of_step = run.held_out if arguments.held_out else run.step
    episodes = [episode for step in range(first, last + 1) for episode in of_step(step)]
    revised = set(rerun_ids(run) if arguments.revisions else ())
    return [
        result
        for episode in episodes
        for each in (
            versions(run, episode.assignment.id) if episode.assignment.id in revised else [episode]
        )
        if (result := each.result.find())
    ]


def _is_wanted(result: EpisodeResult, arguments: Namespace) -> bool:
    # A family of the user's own is stored as NAME@HASH.
    families = {result.family, result.family.partition("@")[0]}
    said = " ".join([result.cause or "", *map(str, result.integrity)]).casefold()
    reward, lowest, highest = result.reward, arguments.min_reward, arguments.max_reward
    return (
        (not arguments.family or not families.isdisjoint(arguments.family))
        and (not arguments.outcome or result.outcome in arguments.outcome)
        and (not arguments.base_model or result.base_model in arguments.base_model)
        and (arguments.cause or "").casefold() in said
        and (lowest is None or (reward is not None and reward >= lowest))
        and (highest is None or (reward is not None and reward <= highest))
    )
