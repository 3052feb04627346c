"""`trainsmith baseline`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from trainsmith.config import RunConfig
from trainsmith.engine.factory import make_engine
from trainsmith.episode.eval_sets import eval_set_for
from trainsmith.episode.trial import measure_baseline
from trainsmith.loop.baselines import every_task
from trainsmith.results.study.findings import untrained_scores
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import Settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.loading import installed_families
from trainsmith_cli import studies
from trainsmith_cli.findings import baseline_text
from trainsmith_cli.text import number, plain


def main(arguments: Namespace) -> int:
    home, families = Home.from_environment(), studies.named_families(arguments.family)
    source = Path(arguments.config).stem if arguments.config else arguments.preset
    words = filter(None, ("baseline", source, *families, arguments.variants))
    study = studies.Study(home, arguments, [], words)
    own: Settings = {"study.kind": "baseline", "steps": 1}
    if families or "tasks.families" not in study.settings:
        own["tasks.families"] = families or installed_families()
    if arguments.variants is not None:
        own["tasks.variants"] = arguments.variants
    own |= studies.NO_AGENT
    config = resolve(study.settings | own)
    if config.compute.provider == "local":
        _measure_here(home, config.with_seed(), arguments.json)
        return 0
    status = studies.carry_out(home, run := study.open(own), arguments)
    if arguments.json and not status:
        studies.print_json(run)
    return status


def _measure_here(home: Home, config: RunConfig, as_json: bool) -> None:
    home.folder("store")
    exams = {task: eval_set_for(config, *task) for task in every_task(config)}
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
