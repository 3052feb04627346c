"""`trainsmith checkpoints`."""

import json
from argparse import Namespace

from trainsmith.loop.checkpoints import all_checkpoints, best
from trainsmith_cli.showing import shown_run
from trainsmith_cli.text import number, table


def main(arguments: Namespace) -> int:
    run = shown_run(arguments.name)
    checkpoints = all_checkpoints(run)
    names = {"head": checkpoints[-1] if checkpoints else None, "best": best(checkpoints)}
    rows = []
    for each in checkpoints:
        known_as = [name for name, which in names.items() if which == each]
        path = None if each.kept is False else run.locate(each.checkpoint)
        if arguments.json:
            fields = {"number": each.number, "names": known_as, "reward": each.reward}
            print(json.dumps(fields | {"adapter": path}))
        rows.append([each.number, ", ".join(known_as), number(each.reward), path or "not kept"])
    if arguments.json:
        return 0
    if not rows:
        print("The run has no checkpoint.")
        return 0
    print(table(("checkpoint", "also", "reward", "adapter"), rows))
    print("Checkpoint N is the agent after N steps. Its reward is the mean of step N.")
    return 0
