"""Hands back the model that `teach` chose."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from trainsmith.config import FIXED_JOBS
from trainsmith.engine import WEIGHTS_FILE
from trainsmith.episode.trained_models import drop_weights, read_weights
from trainsmith.errors import TrainsmithError
from trainsmith.results.export.adapter import empty_target
from trainsmith.results.export.model_card import SCORES_FILE, CardRow, score_rows
from trainsmith.results.export.model_folder import TrainedModel, write_folder
from trainsmith.results.study.custody import confirm, exported_weights, hand_over
from trainsmith.results.study.findings import Json, teach_findings
from trainsmith.runs.run import Run


def deliver_model(run: Run, folder: str | Path) -> Path:
    """See that `folder` has the best attempt's model, and drop the weights that the store holds.

    Unless it has that model already, the folder must be new or empty. Only the weights come from
    the pod; the rest is the base model's.
    """
    if already_delivered(run, folder):
        confirm(run, target := Path(folder).expanduser().resolve(), partial(_write, run))
    else:
        hand_over(run, target := _write(run, folder))
    return target


def _write(run: Run, folder: str | Path) -> Path:
    found, target = teach_findings(run), empty_target(folder)
    if found["best"] is None:
        raise TrainsmithError(
            f"no attempt gave a trained model; see `trainsmith episodes {run.name}`"
        )
    best = run.episode(found["best"]["id"])
    *earlier, played = best.round(found["best"]["round"] - 1).lineage()
    trained = best.trained_model.read()
    del found["wrong"]
    with TemporaryDirectory(dir=target.parent, prefix=".teach-") as scratch:
        exported = exported_weights(run)
        weights = exported or Path(scratch, WEIGHTS_FILE)
        if not exported:
            with weights.open("wb") as file:
                file.writelines(read_weights(run.store, trained))
        model = TrainedModel(
            base_model=played.job.base_model,
            weights=weights,
            exported=exported is not None,
            job=played.job.files,
            earlier_jobs={each.name: each.job.files for each in earlier},
            task=best.assignment.task,
            sampling=trained.sampling or run.config.eval,
            origin=" ".join(filter(None, (_origin(run, found), run.sandbox_warning))),
            rows=_rows(found["best"]),
            scores={"seed": run.config.seed, "sandbox_without": run.weakened, **found},
        )
        write_folder(model, target)
    drop_weights(run, but=trained)
    return target


def already_delivered(run: Run, folder: str | Path) -> bool:
    """Whether `folder` holds this study's model."""
    try:
        scores = json.loads((Path(folder).expanduser() / SCORES_FILE).read_text())
        there, best = scores["best"], teach_findings(run)["best"]
        return bool(scores["seed"] == run.config.seed and there == {k: best[k] for k in there})
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _origin(run: Run, found: Json) -> str:
    entrant, attempts = run.config.study.entrants[0], len(found["attempts"])
    if entrant in FIXED_JOBS:
        who = f"It is trainsmith's `{entrant}` job"
    elif run.config.agent.policy == "mcp":
        who = "An agent wrote it, through MCP,"
    else:
        who = f"An agent (`{entrant}`) wrote it"
    origin = f"{who} for task {found['variant']} of the family `{found['family']}`."
    if run.config.agent.rounds > 1:
        origin += f" It is the job of round {found['best']['round']}, which was best on dev."
    if attempts == 1:
        return origin
    return (
        f"{origin} The model is the best of {attempts} attempts, with "
        f"{found['best']['chosen_on']:.3f} on the items that it was chosen on. The items below "
        "played no part in that choice."
    )


def _rows(best: Json) -> list[CardRow]:
    scores = best["fresh"], best["fresh_untrained"], best["constant"]
    return score_rows(*scores, best["fresh_items"], best["fresh_source"])
