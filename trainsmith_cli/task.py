"""`trainsmith task`."""

from argparse import Namespace

from trainsmith.agent.briefing import task_spec
from trainsmith_cli.settings import chosen_config, chosen_task
from trainsmith_cli.text import plain


def main(arguments: Namespace) -> int:
    config = chosen_config(arguments)
    print(plain(task_spec(chosen_task(arguments, config), arguments.variant, config)))
    return 0
