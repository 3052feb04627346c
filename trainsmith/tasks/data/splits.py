"""Splits a user's rows into those that jobs train on and those that are held back."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainsmith.tasks import Item
from trainsmith.utils.seeds import digest

# More would take longer to score, and hardly narrow a score's interval.
_MOST_DEV, _MOST_HIDDEN = 200, 1000


@dataclass(frozen=True)
class Splits:
    """A task's rows: for training, for feedback, for the reward and for a final test.

    Each is in the order of its questions' hashes, so that its first rows are a fair sample. `test`
    is the user's own test file. `dropped` counts the other rows that repeated one of it.
    """

    train: list[Item]
    dev: list[Item]
    hidden: list[Item]
    test: list[Item] = field(default_factory=list)
    dropped: int = 0


def split_rows(
    rows: Sequence[Item], test: Sequence[Item] = (), by_label: bool = False, shared: bool = True
) -> Splits:
    """Split rows into train, dev and hidden.

    Rows that ask the same question stay together, and the order of the file decides nothing.

    With `by_label`, each split has its share of each answer. Rows that are not `shared` with jobs
    are of little use for training, so most are then held back.
    """
    alike = defaultdict[str, list[Item]](list)
    for item in rows:
        alike[question_key(item)].append(item)
    for group in alike.values():
        if len(group) > 1:
            group.sort(key=repr)
    keys = sorted(alike)
    if by_label:
        keys = _interleaved(keys, [alike[key][0].answer for key in keys])
    dev, hidden = _sizes(len(keys)) if shared else (len(keys) // 4, len(keys) // 2)
    tested = {question_key(item) for item in test}
    # A rare label lies in the middle of the order, and so is trained on.
    parts = keys[dev : len(keys) - hidden], keys[:dev], keys[len(keys) - hidden :]
    kept = [[i for key in sorted(part) if key not in tested for i in alike[key]] for part in parts]
    dropped = len(rows) - sum(map(len, kept))
    return Splits(kept[0], kept[1], kept[2], sorted(test, key=question_key), dropped)


def question_key(item: Item) -> str:
    """A hash of the question that ignores case, spacing and its closing mark."""
    said = (message["content"] for message in item.messages if message["role"] == "user")
    return digest(*(folded(text).rstrip(".?! ") for text in said))


def folded(text: str) -> str:
    """The text without differences of case and spacing."""
    return " ".join(text.casefold().split())


def _sizes(questions: int) -> tuple[int, int]:
    """A tenth each, and up to a fifth of a small file, or its scores would be mostly noise."""
    tenth, fifth = questions // 10, questions // 5
    dev, hidden = max(tenth, min(fifth, 20)), max(tenth, min(fifth, 100))
    return min(dev, _MOST_DEV), min(hidden, _MOST_HIDDEN)


def _interleaved(keys: Sequence[str], labels: Sequence[str]) -> list[str]:
    """With each label spread evenly from the first place to the last."""
    sizes, seen, places = Counter(labels), Counter[str](), {}
    for key, label in zip(keys, labels, strict=True):
        places[key] = (seen[label] + 0.5) / sizes[label]
        seen[label] += 1
    return sorted(keys, key=places.__getitem__)
