"""The public data sets that the benchmarks teach from. $TRAINSMITH_DATA names their folder."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PublicTask:
    """One data set. `flags` are those of `family new`, beyond its files and description."""

    folder: str
    suffix: str
    description: str
    flags: tuple[str, ...] = ()

    def file(self, split: str) -> Path:
        """The path of one split."""
        if not (data := os.environ.get("TRAINSMITH_DATA")):
            raise SystemExit("set TRAINSMITH_DATA to the folder of the public data sets")
        return Path(data, self.folder, f"{split}.{self.suffix}").resolve()

    def family_new(self, path: Path, questions: Path | None = None) -> list[str]:
        """The arguments that write its family to `path`."""
        files = f"--questions={questions or self.file('train')}", f"--test={self.file('test')}"
        return ["family", "new", str(path), *files, "--description", self.description, *self.flags]


TASKS = {
    "intents": PublicTask("banking10", "csv", "Name the intent."),
    "slots": PublicTask(
        "restaurants8k",
        "jsonl",
        "Give the slots of the booking as JSON.",
        ("--question-column=message", "--question-column=asked_for", "--answer-column=slots"),
    ),
}
