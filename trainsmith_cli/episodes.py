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
    if arguments.json:
        for result in results:
            print(json.dumps(result.model_dump()))
    elif results:
        rows = (
            ["-" if fields[name] is None else fields[name] for name in _WORDS]
            + [number(fields[name]) for name in _SCORES]
            for fields in map(dict, results)
        )
        print(table(_WORDS + _SCORES, rows))
        print(
            f"Mean reward {number(mean(result.reward for result in results))}. A job that changes "
            f"nothing earns up to {number(unchanged(run.config.reward, results))}."
        )
    else:
        print("No episode has finished yet.")
    return 0
