"""`trainsmith rescore`: a run's rewards under other constants."""

import json
from typing import Annotated

from typer import Option

from trainsmith.results.rescoring import rescore, with_reward
from trainsmith.reward import TERMS
from trainsmith.runs.scores import mean, unchanged
from trainsmith.settings import read_settings
from trainsmith.utils.words import number
from trainsmith_cli.options import Csv, JsonLines, RunName, check_one_format, shown_run
from trainsmith_cli.output.text import print_csv, table

_FIELDS = ("id", "step", "family", "outcome", *TERMS, "reward")
_LEGEND = (
    "was, now: the mean reward. unchanged: the most that a job earns by changing nothing.\n"
    "turned: episodes whose advantage changes its sign.\n"
    "Nothing was stored. An agent trained on this reward would have written other jobs."
)


def rescore_command(
    name: RunName,
    overrides: Annotated[
        list[str],
        Option("--set", metavar="reward.KEY=VALUE", help="A reward constant; repeat for more."),
    ],
    as_json: JsonLines = False,
    as_csv: Csv = False,
) -> int:
    """Show a run under other reward constants. It changes nothing."""
    check_one_format(as_json, as_csv)
    run = shown_run(name)
    config = with_reward(run, read_settings(None, overrides))
    steps = [found for step in range(run.steps_begun) if (found := rescore(run, step, config))]
    header = (*_FIELDS, "reward_was", "turned")
    episodes = (
        [*(getattr(each.now, key) for key in _FIELDS), each.was.reward, each.turned]
        for found in steps
        for each in found
    )
    if as_json:
        for row in episodes:
            print(json.dumps(dict(zip(header, row, strict=True))))
    elif as_csv:
        print_csv(header, episodes)
    elif steps:
        rows = (
            [
                found[0].was.step,
                number(mean(each.was.reward for each in found)),
                number(unchanged(run.config.reward, [each.was for each in found])),
                number(mean(each.now.reward for each in found)),
                number(unchanged(config.reward, [each.now for each in found])),
                f"{sum(each.turned for each in found)} of {len(found)}",
            ]
            for found in steps
        )
        print(table(("step", "was", "unchanged", "now", "unchanged", "turned"), rows))
        print(_LEGEND)
    else:
        print("No episode has finished yet.")
    return 0
