"""Exports the agent's adapter as a PEFT folder, in which no half-written file appears."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from trainsmith.config import CheckpointName
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.loop.checkpoints import find_checkpoint
from trainsmith.models.loading import (
    ADAPTER_CONFIG,
    BASE_FOLDER,
    TINKER_FOLDER,
    adapter_base,
    is_bundled,
    load_model,
    load_tokenizer,
    locate,
    untie,
)
from trainsmith.policy.factory import open_policy
from trainsmith.results.export.adapter_card import base_name, model_card
from trainsmith.runs.run import Run


def export_adapter(run: Run, folder: str | Path, checkpoint: CheckpointName = "head") -> Path:
    """Write a checkpoint of the run's agent to a new or empty folder, and return its path."""
    chosen, target = find_checkpoint(run, checkpoint), empty_target(folder)
    with TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
        draft, agent = Path(scratch, "adapter"), run.config.agent
        draft.mkdir()
        try:
            open_policy(run).export(chosen.checkpoint, draft)
        except TrainsmithError as error:
            if not (draft / TINKER_FOLDER).exists():
                raise
            # Only the conversion failed, and other tools can convert these.
            move_into(draft, target)
            raw = target / TINKER_FOLDER
            raise TrainsmithError(f"{error}\nTinker's own files are in {raw}") from None
        settings = json.loads((draft / ADAPTER_CONFIG).read_text())
        settings["base_model_name_or_path"] = base_name(agent)
        (draft / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2))
        if adapter_base(agent.model):
            untie(base := load_model(agent.model))
            base.save_pretrained(draft / BASE_FOLDER)
            load_tokenizer(agent.model).save_pretrained(draft / BASE_FOLDER)
        elif is_bundled(agent.model):
            shutil.copytree(locate(agent.model), draft / BASE_FOLDER)
        (draft / "README.md").write_text(model_card(run, chosen.number), encoding="utf-8")
        move_into(draft, target)
    return target


def empty_target(folder: str | Path) -> Path:
    """The absolute path of an output folder, with its parent made. It must be new or empty."""
    target = Path(folder).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists and is not an empty folder; choose another")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def move_into(draft: Path, target: Path, last: str = "") -> None:
    """Move the finished contents of `draft` into `target`, and the file of that name `last`."""
    # An existing folder is not replaced, since it may be the shell's own.
    target.mkdir(exist_ok=True)
    for part in sorted(draft.iterdir(), key=lambda part: part.name == last):
        shutil.move(part, target)
