"""`trainsmith teach`: train a small model on one task, and write it to a folder."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trainsmith.config import FIXED_JOBS, MAX_EPISODES_PER_STEP, SFT
from trainsmith.episode.eval_sets import lacks_rows_for_rounds
from trainsmith.errors import UsageError
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.study.delivery import already_delivered, deliver_model
from trainsmith.results.study.findings import teach_findings
from trainsmith.runs.run import Run
from trainsmith.settings import ONE_MODEL, PRESETS, SFT_ON_DATA, Settings, resolve
from trainsmith.store.home import Home
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import data_task, is_bundled_family
from trainsmith.utils.processes import starting_up
from trainsmith_cli.launch import studies
from trainsmith_cli.launch.serving import head_start
from trainsmith_cli.options import (
    Cap,
    ConfigOption,
    Family,
    JsonObject,
    NoWorkers,
    Overrides,
    Preset,
    Seed,
    StudyName,
    Variant,
    chosen_settings,
)
from trainsmith_cli.output.text import plain

_AGENT_ATTEMPTS, _ROUNDS = 8, 3


def teach_command(
    agent: Annotated[
        str,
        Argument(
            metavar="AUTHOR",
            help="Who writes the job: sft (a fixed supervised job), untrained (the agent before "
            "any training), or RUN[@CHECKPOINT].",
        ),
    ],
    family: Family,
    variant: Variant = 0,
    attempts: Annotated[
        int | None, Option(metavar="N", help="Default: 1 for sft, and 8 for an agent.")
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="FOLDER", help="A new or empty folder. Default: the study's name."),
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
    """Train a small model, with the sft job or an agent's, and keep it.

    Exits 1 if it is no better than the best untrained model.
    """
    settings = chosen_settings(config_file, overrides, preset, seed, cap=cap)
    home, family = Home.from_environment(), pin(family)
    if attempts is None:
        attempts = 1 if agent in FIXED_JOBS else _AGENT_ATTEMPTS
    if not 1 <= attempts <= MAX_EPISODES_PER_STEP:
        raise UsageError(f"--attempts must be 1 to {MAX_EPISODES_PER_STEP}")
    if settings.get("agent.policy") == "mcp":
        raise UsageError("agent.policy: an MCP client plays through `trainsmith mcp`")
    if variant < 0:
        raise UsageError("--variant counts from 0")
    with head_start(home, no_workers) as fork_server:
        # Checking a data task imports transformers.
        with starting_up():
            run = open_teach(home, settings, agent, family, variant, attempts, name)
        folder = Path(out or run.name).expanduser().resolve()
        if not already_delivered(run, folder):
            # Before anything is paid for.
            empty_target(folder)
        if status := studies.run_study(home, run, no_workers, as_json, fork_server):
            return status
    deliver_model(run, folder)
    if as_json:
        studies.print_json(run, folder=str(folder))
    else:
        print(plain(f"The model, its job and its scores are in {folder}"))
    return 0 if teach_findings(run)["best"]["better"] else 1


def open_teach(
    home: Home,
    settings: Settings,
    agent: str,
    family: str,
    variant: int = 0,
    attempts: int = 1,
    name: str | None = None,
) -> Run:
    """Create or resume the study that teaches one task of a pinned `family`."""
    study = studies.Study(
        home, name, settings, [agent], ("teach", agent, family, f"v{variant}", attempts)
    )
    return study.open(own_settings(study, agent, family, variant, attempts))


def own_settings(
    study: studies.Study, agent: str, family: str, variant: int = 0, attempts: int = 1
) -> Settings:
    """The settings that `teach` lays over the study's."""
    own: Settings = {
        "study.kind": "teach",
        "study.variant": variant,
        "steps": 1,
        "tasks.families": [family],
        "tasks.per_step": 1,
        "tasks.group_size": attempts,
    }
    if agent in FIXED_JOBS:
        own |= study.without_agent()
    if not study.earlier:
        own["agent.rounds"] = rounds = _rounds(study, own, agent)
        own |= _defaults(study, agent, family, rounds)
    if agent == SFT:
        # The job takes the first, and measuring the others would take longer than training.
        own["job.base_models"] = resolve(study.settings | own, study.earlier).job.base_models[:1]
    return own


def _rounds(study: studies.Study, own: Settings, agent: str) -> int:
    """An agent gets several, unless the user chose or no rows would be left for the last score."""
    config = resolve(study.settings | own)
    settled = "agent.rounds" in study.chosen or config.agent.rounds > 1 or agent in FIXED_JOBS
    return config.agent.rounds if settled or lacks_rows_for_rounds(config) else _ROUNDS


def _defaults(study: studies.Study, agent: str, family: str, rounds: int) -> Settings:
    """Settings that give a user's task real base models; the nano ones know only our families."""
    given, usual = study.settings, PRESETS["smol"]
    if given.get("preset", "nano" if is_bundled_family(family) else "smol") != "smol":
        return {}
    wanted = {key: rounds * limit for key, limit in ONE_MODEL.items()}
    wanted |= SFT_ON_DATA if agent == SFT and data_task(family) else {}
    # An agent's run passes on the preset's own values too, which nobody chose.
    chosen = {*study.chosen, *(key for key in wanted if given.get(key, usual[key]) != usual[key])}
    return {"preset": "smol"} | {key: wanted[key] for key in wanted.keys() - chosen}
