"""Every command and option. It imports nothing slow, so that `--help` is quick."""

import argparse
from collections.abc import Callable

Command = Callable[[str, str], argparse.ArgumentParser]
_FAMILY_HELP = "a name such as calc_chain, or a .py or .toml file of your own"
QUEUES = ("trainsmith", "agent", "agent-hosted", "probe", "train", "eval", "update", "pool")
OUTCOMES = ("trained", "job_failed", "invalid", "no_submission", "infra_failed")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainsmith",
        description="Train an agent that trains models.",
        epilog="State lives in $TRAINSMITH_HOME (default ./.trainsmith).",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    run = command("run", "Start a run, or resume the one of that name, with live progress.")
    run.add_argument("config", nargs="?", metavar="CONFIG", help="a TOML file of settings")
    run.add_argument("--name", help="default: the config file's name, or else the preset's")
    run.add_argument("--steps", type=int, help="outer steps in all; raise it to extend a run")
    run.add_argument(
        "--from",
        dest="source",
        metavar="RUN[@CHECKPOINT]",
        help="start from an earlier run's agent: its head, or @best, or @N after N steps",
    )
    _add_settings(run)

    resume = command("resume", "Go on with a run that is paused or stopped, with live progress.")
    resume.add_argument("name", metavar="NAME")
    resume.add_argument("--steps", type=int, help="outer steps in all")
    _add_overrides(resume)

    plan = command("plan", "Forecast a run's cost and time. It spends nothing.")
    plan.add_argument("config", nargs="?", metavar="CONFIG", help="a TOML file of settings")
    plan.add_argument("--steps", type=int, help="outer steps in all")
    plan.add_argument("--assume", action="append", default=[], metavar="KEY=VALUE")
    plan.add_argument("--gpu-price", type=float, metavar="USD", help="an hour; default: Runpod's")
    plan.add_argument("--json", action="store_true", help="one JSON object")
    _add_settings(plan)

    doctor = command("doctor", "Check that a run's settings can work here. Exits 1 if not.")
    doctor.add_argument("config", nargs="?", metavar="CONFIG", help="a TOML file of settings")
    doctor.add_argument(
        "--live", action="store_true", help="also try each paid service, for a few dollars at most"
    )
    _add_settings(doctor)
    for each in (run, resume, plan):
        each.add_argument(
            "--cap", type=float, metavar="USD", help="the most that the run may spend"
        )
    doctor.add_argument(
        "--live-cap", type=float, default=10, metavar="USD", help="for each (default: 10)"
    )

    pods = command("pods", "List the rented pods, and what they cost. It needs no server.")
    pods.add_argument("--reap", action="store_true", help="delete those that no run is using")
    pods.add_argument("--all", action="store_true", help="with --reap: those in use too")
    pods.add_argument("--json", action="store_true", help="one JSON object a line")

    _add_operations(command)
    _add_readers(command)
    for each in (run, resume):
        _add_no_workers(each)

    checkpoints = command("checkpoints", "List a run's checkpoints, and which are kept.")
    checkpoints.add_argument("name", metavar="NAME")
    checkpoints.add_argument("--json", action="store_true", help="one JSON object a line")

    export = command("export", "Write a run's adapter as a PEFT folder with a model card.")
    export.add_argument("name", metavar="NAME")
    export.add_argument("folder", nargs="?", metavar="FOLDER", help="default: NAME-CHECKPOINT")
    export.add_argument("--checkpoint", default="head", help="head (default), best or a number")
    export.add_argument("--push", metavar="REPO", help="also push it to the Hugging Face Hub")
    export.add_argument("--public", action="store_true", help="let anybody read that repository")

    task = command("task", "Print a task spec, as the agent sees it.")
    _add_task(task, required=True)
    task.add_argument("--job", metavar="FOLDER", help="also write a working job for it there")
    task.add_argument("--model", help="that job's base model")

    check = command("check", "Probe a job. Exits 0 if it is valid and 1 if it is not.")
    train = command("train", "Probe, train and score one job. Exits 1 if the job is at fault.")
    render = command("render", "Print the whole prime-rl config that a job is trained with.")
    for each in (check, train, render):
        each.add_argument(
            "job", metavar="JOB", help="a folder with config.toml and the files that it needs"
        )
    render.add_argument("--config", metavar="CONFIG", help="a TOML file of a run's settings")
    _add_settings(render)
    for each in (check, train):
        _add_task(each, required=False)
        each.add_argument("--json", action="store_true", help="one JSON object")
    train.add_argument("--out", metavar="FOLDER", help="keep the model there; new or empty")
    train.add_argument(
        "--like",
        nargs=2,
        metavar=("NAME", "ID"),
        help="with that episode's task, settings and seeds",
    )

    _add_studies(command)
    _add_family(command("family", "List the task families, or make and check one of your own."))
    return parser


def _add_operations(command: Command) -> None:
    pause = command("pause", "Finish the work under way, begin no more, and delete the pods.")
    cancel = command("cancel", "Stop a run at once, and delete its pods. It can be resumed.")
    retry = command("retry", "Play a failed episode on from where it failed, as a new revision.")
    for each in (pause, cancel, retry):
        each.add_argument("name", metavar="NAME")
    for each in (pause, cancel):
        each.add_argument("--wait", action="store_true", help="return only once it has happened")
    retry.add_argument("episode", metavar="ID", help="such as s000-g00-e00")
    retry.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="only sandbox.without"
    )
    _add_no_workers(retry)

    replay = command("replay", "Replay a history on today's code. Exits 1 if it does not fit.")
    replay.add_argument("name", nargs="?", metavar="NAME")
    replay.add_argument("episode", nargs="?", metavar="ID", help="s000-g00-e00, or s000 for a step")
    replay.add_argument("--revision", type=int, default=0, help="default: 0, as first played")
    replay.add_argument("--file", help="a history in JSON, as Temporal's web UI downloads it")

    delete = command("delete", "End a run and remove it. What other runs need of it is kept.")
    delete.add_argument("name", metavar="NAME")
    delete.add_argument("--yes", action="store_true", help="do not ask, on a terminal")
    delete.add_argument("--json", action="store_true", help="one JSON object")

    allow = command("allow", "Set or show what runs started through Temporal may use and spend.")
    allow.add_argument("config", nargs="?", metavar="CONFIG", help="a TOML file of settings")
    allow.add_argument(
        "--cap", type=float, metavar="USD", help="the sum of their caps, from now on"
    )
    allow.add_argument("--revoke", action="store_true", help="take the settings and the sum back")
    _add_settings(allow)

    command("up", "Start the server and the workers, for runs started with Temporal's own CLI.")
    worker = command("worker", "Work one kind of activity, until SIGTERM drains it.")
    worker.add_argument(
        "--queue", action="append", required=True, choices=QUEUES, help="repeat for more"
    )
    worker.add_argument("--concurrency", type=int, metavar="N", help="default: the queue's own")
    worker.add_argument(
        "--drain-seconds", type=float, default=600, metavar="S", help="default: 600"
    )
    worker.add_argument("--metrics", metavar="HOST:PORT", help="serve Prometheus's /metrics")
    worker.add_argument("--health", metavar="HOST:PORT", help="serve /health and /live")
    runner = command("runner", "Train and score jobs on this machine, for a pool elsewhere.")
    runner.add_argument(
        "--listen", default="127.0.0.1:8777", metavar="HOST:PORT", help="default: %(default)s"
    )


def _add_readers(command: Command) -> None:
    status = command("status", "Show a run's state and its results by step; or list the runs.")
    status.add_argument("name", nargs="?", metavar="NAME")
    status.add_argument("--queues", action="store_true", help="only the backlogs and pollers")
    status.add_argument("--json", action="store_true", help="one JSON object for each run")

    episodes = command("episodes", "List a run's finished episodes.")
    show = command("show", "Show one episode: its transcript, its job and its reward.")
    rescore = command("rescore", "Show a run under other reward constants. It changes nothing.")
    report = command("report", "Write a run's charts and episodes as one HTML file.")
    for each in (episodes, show, rescore, report):
        each.add_argument("name", metavar="NAME")

    episodes.add_argument("--held-out", action="store_true", help="its held-out ones instead")
    episodes.add_argument("--revisions", action="store_true", help="those played again, too")
    episodes.add_argument("--step", metavar="N[-M]", help="one step, or a range")
    episodes.add_argument("--family", action="append", help="repeat for more")
    episodes.add_argument("--outcome", action="append", choices=OUTCOMES, help="repeat for more")
    episodes.add_argument("--base-model", action="append", metavar="MODEL", help="repeat for more")
    episodes.add_argument("--cause", metavar="TEXT", help="words in the cause or an integrity note")
    episodes.add_argument("--min-reward", type=float, metavar="R")
    episodes.add_argument("--max-reward", type=float, metavar="R")
    episodes.add_argument("--sort", choices=("reward", "post"), help="the highest first")
    rescore.add_argument(
        "--set", action="append", required=True, metavar="reward.KEY=VALUE", help="repeat for more"
    )
    for each in (episodes, rescore):
        form = each.add_mutually_exclusive_group()
        form.add_argument("--json", action="store_true", help="one JSON object for each episode")
        form.add_argument("--csv", action="store_true", help="one row for each episode")

    show.add_argument("episode", metavar="ID", help="such as s000-g00-e00")
    show.add_argument("--revision", type=int, default=0, help="default: 0, as first played")
    show.add_argument("--files", metavar="DIR", help="write its job there instead; new or empty")

    report.add_argument("--out", metavar="FILE", help="default: NAME.html")
    report.add_argument("--watch", action="store_true", help="keep it fresh while the run goes on")
    report.add_argument("--ui", metavar="URL", help="Temporal's web UI, for the links")


def _add_no_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-workers", action="store_true", help="they are running elsewhere")


def _add_studies(command: Command) -> None:
    baseline = command("baseline", "Score the untrained base models on each family.")
    compare = command("eval", "Compare agents and fixed jobs on the same tasks and seeds.")
    teach = command("teach", "Train a small model, with the sft job or an agent's, and keep it.")
    agent = "RUN[@CHECKPOINT]"
    baseline.add_argument("--family", action="append", help="repeat for more (default: all)")
    baseline.add_argument("--variants", type=int, help="tasks of each (default: tasks.variants)")
    compare.add_argument("agents", nargs="*", metavar=agent, help="the first gives the settings")
    compare.add_argument("--family", action="append", help="default: the held-out ones")
    compare.add_argument("--tasks", type=int, default=30, help="played by each (default: 30)")
    compare.add_argument(
        "--against",
        metavar="LIST",
        help="any of untrained, sft, sound and unchanged (default: all, but sft only on data)",
    )
    teach.add_argument("agent", metavar=f"sft|untrained|{agent}", help="who writes the job")
    teach.add_argument("--family", required=True, help=_FAMILY_HELP)
    teach.add_argument("--variant", type=int, default=0, help="which of its tasks (default: 0)")
    teach.add_argument("--attempts", type=int, help="default: 1 for sft, and 8 for an agent")
    teach.add_argument("--out", metavar="FOLDER", help="new or empty (default: the study's name)")
    for each in (baseline, compare, teach):
        each.add_argument("--name", help="the same name again resumes it")
        each.add_argument("--config", metavar="CONFIG", help="a TOML file of a run's settings")
        each.add_argument("--cap", type=float, metavar="USD", help="the most that it may spend")
        each.add_argument("--json", action="store_true", help="one JSON object")
        _add_no_workers(each)
        _add_settings(each)


def _add_family(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, purpose: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    action("list", "List the installed families, and the copies of your own in the store.")
    new = action("new", "Write NAME.py to start from; or, for a file of questions, NAME.toml.")
    new.add_argument("name", metavar="NAME")
    new.add_argument("--questions", metavar="FILE", help="a file of examples, or hf:OWNER/NAME")
    new.add_argument("--description", metavar="TEXT", help="what the model is to learn")
    new.add_argument("--test", metavar="FILE", help="rows for the final score, and nothing else")
    new.add_argument("--question-column", action="append", metavar="NAME", help="repeat for more")
    new.add_argument("--answer-column", metavar="NAME")
    new.add_argument("--system", metavar="TEXT", help="a system prompt for every question")
    new.add_argument("--match", metavar="SCORER", help="default: chosen from the answers")
    new.add_argument("--skip-bad-rows", action="store_true", default=None, help="leave them out")
    new.add_argument("--decimal-comma", choices=("yes", "no"), help="whether 1,5 means 1.5")
    check = action("check", "Check that a family can be trusted as an eval. Exits 1 if not.")
    check.add_argument("family", metavar="FAMILY", help=_FAMILY_HELP)
    check.add_argument("--level", choices=("small", "full"), action="append", help="default: both")
    check.add_argument("--variants", type=int, default=8, help="tasks of each level (default: 8)")
    check.add_argument(
        "--max-guess", type=float, help="what guessing may score (default: 0.15; 0.95 on data)"
    )
    check.add_argument("--json", action="store_true", help="one JSON object a line")
    add = action("add", "Store a family's file, and print the name that a workflow's input takes.")
    add.add_argument("family", metavar="FILE")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", help="nano (default), smol or cloud")
    parser.add_argument("--seed", type=int, help="default: random")
    _add_overrides(parser)


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="see docs/config.md"
    )


def _add_task(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("--family", required=required, help=_FAMILY_HELP)
    parser.add_argument("--variant", type=int, default=0, help="which of its tasks (default: 0)")
    parser.add_argument("--config", metavar="CONFIG", help="a TOML file of a run's settings")
    _add_settings(parser)
