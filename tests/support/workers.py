import json


def events(command, name):
    """From a worker's or a runner's log, which is its output."""
    lines = command.output.splitlines(keepends=True)
    return [json.loads(line) for line in lines if f'"event": "{name}"' in line and line[-1] == "\n"]
