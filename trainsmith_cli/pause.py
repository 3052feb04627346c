"""`trainsmith pause`."""

from argparse import Namespace

from trainsmith_cli.steering import steer


def main(arguments: Namespace) -> int:
    return steer(arguments, "paused")
