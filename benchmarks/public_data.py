"""The public data sets that the benchmarks teach from. $TRAINSMITH_DATA names their folder.

docs/results.md credits their sources. The folder has:

- `banking10/train.csv` and `test.csv`: Banking77's rows for `automatic_top_up`, `exchange_rate`,
  `get_disposable_virtual_card`, `passcode_forgotten`, `pending_transfer`, `receiving_money`,
  `reverted_card_payment?`, `top_up_reverted`, `topping_up_by_card` and `transfer_into_account`.
- `restaurants8k/train.jsonl` and `test.jsonl`: its one-eighth training split and 400 test rows,
  with repeats dropped and spans turned into a JSON object of `slots`.
"""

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

    def family_new(
        self, path: Path, questions: Path | None = None, test: Path | None = None
    ) -> list[str]:
        """The arguments that write its family to `path`."""
        files = (
            f"--questions={questions or self.file('train')}",
            f"--test={test or self.file('test')}",
        )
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
