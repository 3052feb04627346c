"""`trainsmith episodes`."""

import json
from argparse import Namespace

from trainsmith.runs import open_run
from trainsmith.scores import mean, unchanged
from trainsmith_cli.text import number, table

_WORDS = ("id", "family", "outcome", "attempts", "base_model")
_SCORES = ("pre", "best_pre", "post", "validation", "quality", "speed", "reward")


def main(arguments: Namespace) -> int:
    run = open_run(arguments.name)
    results = run.episodes()
    if arguments.held_out:
        results = [r for step in range(run.steps_done + 1) for r in run.held_out_results(step)]
    words = (*_WORDS, "entrant") if run.config.study.kind == "eval" else _WORDS
    if arguments.json:
        for result in results:
            print(json.dumps(result.model_dump()))
    elif results:
        rows = (
            ["-" if fields[name] is None else fields[name] for name in words]
            + [number(fields[name]) for name in _SCORES]
            + [",".join(note.cause for note in fields["integrity"])]
            for fields in map(dict, results)
        )
        print(table((*words, *_SCORES, "integrity"), rows))
        print(
            f"Mean reward {number(mean(result.reward for result in results))}. A job that changes "
            f"nothing earns up to {number(unchanged(run.config.reward, results))}."
        )
    else:
        print("No episode has finished yet.")
    return 0
