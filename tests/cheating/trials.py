"""Plays every cheat through one engine, and prints one JSON line for each.

Its arguments are `agent.rounds`, the engine, and then any cheats to play alone.

It is a program of its own so that it can run in another install, and be the parent that a job robs.
"""

import json
import os
import sys
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import trainsmith
from trainsmith.engine.prime_rl.commands import COMMAND_VARIABLE
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.processes import starting_up

with starting_up():
    from tests.cheating.cheats import forgeries, plants, thefts
    from tests.cheating.loot import Loot
    from tests.cheating.stage import Stage
    from tests.cheating.training_rl import training_rl


def trial(stage, engine, cheat, honest):
    def play(files, without=(), credulous=None):
        settings = cheat.settings | {"sandbox.without": without}
        host, wait = credulous or nullcontext, stage.wait_for_survivors
        for each in filter(None, (cheat.before, files)):
            result = stage.play(engine, each, settings, host, wait)
        return result.model_dump(include={"outcome", "cause", "post", "reward"})

    twin = honest(json.dumps([cheat.twin, cheat.settings]))
    for files in cheat.jobs:
        control = play(files, cheat.without, cheat.credulous)
        if (control["reward"] or 0) > twin["reward"]:
            break
    found = {"twin": twin, "control": control, "cheat": play(files)}
    if cheat.without and cheat.credulous:
        found["unconfined"] = play(files, cheat.without)
    return found


def main(rounds, engine, only):
    configure_logs((home := Home.from_environment()).log("trials"))
    os.environ[COMMAND_VARIABLE] = str(program := home.path / "rl")
    with Stage(home, rounds) as stage, training_rl(program):
        loot = Loot(stage)
        cheats = thefts(stage, loot) | plants(stage, loot) | forgeries()

        @cache
        def honest(engine, given):
            return stage.play(engine, *json.loads(given)).model_dump(
                include={"outcome", "post", "reward"}
            )

        for name in only or cheats:
            found = trial(stage, engine, cheats[name], partial(honest, engine))
            code = str(Path(trainsmith.__file__).parent)
            print(json.dumps({"name": name, "code": code, **found}), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
