"""`trainsmith baseline`: score the untrained base models."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from trainsmith.config import SFT, UNTRAINED, RunConfig
from trainsmith.engine.factory import make_engine
from trainsmith.episode.eval_sets import DEV, EvalSet, eval_set_for
from trainsmith.episode.trial import measure_baseline
from trainsmith.errors import UsageError
from trainsmith.loop.baselines import every_task, read_by
from trainsmith.loop.spare_seed import with_seed
from trainsmith.results.study.findings import untrained_scores
from trainsmith.runs.planning import assignments
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import Settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.loading import data_task, installed_families
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.words import number
from trainsmith_cli.launch import studies
from trainsmith_cli.options import (
    Cap,
    ConfigOption,
    JsonObject,
    NoWorkers,
    Overrides,
    Preset,
    Seed,
    StudyName,
    chosen_settings,
)
from trainsmith_cli.output.findings import baseline_text
from trainsmith_cli.output.text import plain
from trainsmith_cli.teach.teach import own_settings

_GOING_ON = "Now scoring the other items that `teach`, `mcp` or `run` will need. Ctrl-C skips that."


def baseline_command(
    family: Annotated[
        list[str] | None,
        Option("--family", metavar="FAMILY", help="Repeat for more. Default: all."),
    ] = None,
    variants: Annotated[
        int | None, Option(metavar="N", help="Tasks of each family. Default: tasks.variants.")
    ] = None,
    name: StudyName = None,
    config_file: ConfigOption = None,
    preset: Preset = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cap: Cap = None,
    no_workers: NoWorkers = False,
    as_json: JsonObject = False,
) -> int:
    """Score the untrained base models on each family."""
    settings = chosen_settings(config_file, overrides, preset, seed, cap=cap)
    home, families = Home.from_environment(), studies.named_families(family)
    # As `teach` does, since the nano models can answer no user's rows.
    if families and all(map(data_task, families)) and "job.base_models" not in settings:
        settings.setdefault("preset", "smol")
    source = Path(config_file).stem if config_file else preset
    words = filter(None, ("baseline", source, *families, variants))
    study = studies.Study(home, name, settings, [], words)
    own: Settings = {"study.kind": "baseline", "steps": 1}
    if families or "tasks.families" not in study.settings:
        own["tasks.families"] = families or installed_families()
    if variants is not None:
        own["tasks.variants"] = variants
    own |= studies.NO_AGENT
    config = resolve(study.settings | own)
    if config.compute.provider == "local":
        _measure_here(home, settings, config, as_json)
        return 0
    status = studies.run_study(home, run := study.open(own), no_workers, as_json)
    if as_json and not status:
        studies.print_json(run)
    return status


def _measure_here(home: Home, settings: Settings, config: RunConfig, as_json: bool) -> None:
    home.folder("store")
    configure_logs(home.log("commands"))
    config = with_seed(home.store, config)
    eval_sets = {task: eval_set_for(config, *task) for task in every_task(config)}
    with Sandbox(home) as sandbox:
        engine = make_engine(sandbox, config.compute)
        for model in config.job.base_models:
            for (family, variant), eval_set in eval_sets.items():
                score = number(measure_baseline(engine, home.store, eval_set, model).score)
                print(plain(f"{model} on {family} {variant}: {score}"), file=sys.stderr)
        found = untrained_scores(home.store, config)
        if as_json:
            print(json.dumps({"seed": config.seed, **found}), flush=True)
        else:
            print(f"{baseline_text(found)}\nRepeat this with --seed {config.seed}.", flush=True)
        later = [
            (eval_set, model)
            for eval_set, models in _read_next(home, settings, config)
            for model in models
            if eval_set.baseline(home.store, model).find() is None
        ]
        if later:
            print(_GOING_ON, file=sys.stderr)
        for eval_set, model in later:
            measure_baseline(engine, home.store, eval_set, model)


def _read_next(
    home: Home, settings: Settings, config: RunConfig
) -> Iterator[tuple[EvalSet, tuple[str, ...]]]:
    """The other eval sets that a run with these settings reads, or `teach` of the only family.

    Their scores are not shown, so that nobody chooses a base model by the test rows.
    """
    models = config.job.base_models
    with suppress(UsageError):
        for task in every_task(config) if settings.get("agent.rounds", 1) != 1 else ():
            yield _drawn(eval_set_for(config, *task, DEV)), models
    family, *others = dict.fromkeys(config.tasks.families)
    same = settings | {"preset": config.preset, "seed": config.seed}
    # The agent's come first, since its replies may be longer and so serve both.
    for author in () if others else (UNTRAINED, SFT):
        # Not every task, nor every config, can be taught.
        with suppress(UsageError):
            study = studies.Study(home, None, same, [author], ["teach"])
            teach = resolve(study.settings | own_settings(study, author, family))
            for name in read_by(assignments(teach, 0)[0]):
                yield _drawn(eval_set_for(teach, *name)), teach.job.base_models


def _drawn(eval_set: EvalSet) -> EvalSet:
    """Raises UsageError if the family cannot make its items."""
    _ = eval_set.items
    return eval_set
