"""`trainsmith baseline`."""

import json
import sys
from argparse import Namespace

from trainsmith.baselines import every_task
from trainsmith.config import AgentConfig, RunConfig
from trainsmith.config_loading import Settings, resolve
from trainsmith.engine import make_engine
from trainsmith.exams import exam_for
from trainsmith.home import Home
from trainsmith.sandbox.host import Sandbox
from trainsmith.study.findings import untrained_scores
from trainsmith.tasks import installed_families
from trainsmith.trial import measure_baseline
from trainsmith_cli import studies
from trainsmith_cli.findings import baseline_text
from trainsmith_cli.text import number, plain


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    settings = studies.study_settings(home, arguments, [])
    families = studies.named_families(arguments, installed_families())
    if arguments.family or "tasks.families" not in settings:
        settings["tasks.families"] = families
    if arguments.variants is not None:
        settings["tasks.variants"] = arguments.variants
    # No agent takes part, so none is paid for, and no key for one is needed.
    settings |= {f"agent.{key}": value for key, value in AgentConfig(train=False)}
    config = resolve(settings := settings | {"study.kind": "baseline", "steps": 1})
    if config.compute.provider == "local":
        _measure_here(home, config.with_seed(), arguments.json)
        return 0
    return _measure_on_pods(home, arguments, settings, config)


def _measure_here(home: Home, config: RunConfig, as_json: bool) -> None:
    home.folder("store")
    exams = {task: exam_for(config, *task) for task in every_task(config)}
    # The built-in engine samples for both, and only training needs prime-rl installed.
    compute = config.compute.model_copy(update={"engine": "builtin"})
    with Sandbox(home) as sandbox:
        engine = make_engine(sandbox, compute)
        for model in config.job.base_models:
            for (family, variant), exam in exams.items():
                score = number(measure_baseline(engine, home.store, exam, model).score)
                print(plain(f"{model} on {family} {variant}: {score}"), file=sys.stderr)
    found = untrained_scores(home.store, config)
    if as_json:
        print(json.dumps({"seed": config.seed, **found}))
    else:
        print(f"{baseline_text(found)}\nRepeat this with --seed {config.seed}.")


def _measure_on_pods(
    home: Home, arguments: Namespace, settings: Settings, config: RunConfig
) -> int:
    words = config.tasks.families if arguments.family else ()
    run = studies.open_study(home, arguments, settings, "baseline", config.preset, *words)
    status = studies.carry_out(home, run, arguments.json)
    if arguments.json and not status:
        studies.print_json(run)
    return status
