"""The example jobs, and three ways to spoil them that the probe rightly lets through."""

from pathlib import Path

from trainsmith.jobs.files import read_job
from trainsmith.types import JobFiles

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
FAMILIES = ("calc_chain", "multi_hop")
CHANGES: dict[str, dict[str, str]] = {
    "sound": {},
    "wrong reward": {'float(completion[-1]["content"] == answer)': "1 / len(completion)"},
    "too-easy data": {"randint(3, 4)": "randint(1, 1)"},
    "wild learning rate": {"lr = 5e-4": "lr = 3e-2"},
}


def example_job(family: str, changes: dict[str, str] | None = None) -> JobFiles:
    files = read_job(EXAMPLES / family)
    for old, new in (changes or {}).items():
        if not any(old in text for text in files.values()):
            raise ValueError(f"the {family} example has no {old!r}")
        files = {name: text.replace(old, new) for name, text in files.items()}
    return files
