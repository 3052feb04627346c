"""The TOML file that makes a family of a user's data, and the reading of that data."""

from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainsmith.errors import UsageError
from trainsmith.tasks import Family, Item
from trainsmith.tasks.copies import FamilyCopy
from trainsmith.tasks.data_task import DataTask, SameTask, with_system
from trainsmith.tasks.datasets import Columns, Dataset, read_dataset, refuse_bad_rows
from trainsmith.tasks.scorers import Match, Scorer, choose_scorer
from trainsmith.tasks.splits import Splits, question_key, split_rows
from trainsmith.utils.toml import parse_toml, suggestion

FEWEST_QUESTIONS = 20


class Listing(BaseModel):
    """The keys of a data family's TOML file."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    description: str = Field(pattern=r"\S", max_length=8000)
    questions: str = Field(min_length=1)
    test: str | None = Field(None, min_length=1)
    question_column: str | list[str] = []
    answer_column: str | None = None
    system: str = Field("", max_length=8000)
    match: Match | None = None
    decimal_comma: bool | None = None
    skip_bad_rows: bool = False
    share_rows: bool = True
    held_out: bool = False


@dataclass(frozen=True)
class ListedData:
    """A listing's files as they were read, and what was made of them."""

    questions: Dataset
    test: Dataset | None
    splits: Splits
    scorer: Scorer


def parse_listing(path: str, source: str) -> Listing:
    """`path` is for messages."""
    try:
        return Listing.model_validate(parse_toml(source))
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, message = str(problem["loc"][0])[:100], problem["msg"]
        if problem["type"] == "extra_forbidden":
            message = f"no such key.{suggestion(key, Listing.model_fields)}"
        elif problem["type"] in {"missing", "string_pattern_mismatch"}:
            message = "a family of questions must set this"
        elif problem["type"] == "string_unicode":
            message = "it has bytes that are not text in this locale; use a UTF-8 one"
        raise UsageError(f"{path}: {key}: {message}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def read_listed(listing: Listing, folder: Path) -> ListedData:
    """Reads and splits the listing's files, whose paths are relative to `folder`."""
    named = listing.question_column
    question = (named,) if isinstance(named, str) else tuple(named)
    columns = Columns(question, listing.answer_column, listing.decimal_comma, listing.match)
    rows, test = read_dataset(listing.questions, folder, columns, skip_bad_rows=True), None
    files = {listing.questions: rows}
    if listing.test:
        files[listing.test] = test = _read_test(listing.test, folder, rows.columns)
    if not listing.skip_bad_rows:
        refuse_bad_rows(files)
    splits, scorer = _prepared(listing, rows.items, test.items if test else [])
    _require_enough(listing, splits)
    return ListedData(rows, test, splits, scorer)


def listed_family(copy: FamilyCopy) -> Family:
    """The family of a stored listing."""
    listing = parse_listing(copy.path, copy.source)
    splits, scorer = copy.splits, copy.scorer
    if splits is None or scorer is None:
        # Format 1 stored the questions unsplit.
        splits, scorer = _prepared(listing, [Item(*pair) for pair in copy.questions], [])
    task = listed_task(listing, splits, scorer)
    return Family(Path(copy.path).stem, SameTask(task), held_out=listing.held_out)


def listed_task(listing: Listing, splits: Splits, scorer: Scorer) -> DataTask:
    """The task, with the listing's system prompt in its rows."""
    system = listing.system.strip()
    splits = with_system(splits, system) if system else splits
    return DataTask(listing.description.strip(), splits, scorer, listing.share_rows, system)


def _read_test(source: str, folder: Path, columns: Columns) -> Dataset:
    try:
        # A published figure counts every row of its test file.
        test = read_dataset(source, folder, columns, skip_bad_rows=True, keep_repeats=True)
    except UsageError as error:
        # The flags name the columns of both files, so they cannot mend this one.
        if "--question-column" not in str(error) and "--answer-column" not in str(error):
            raise
        names = ", ".join(map(repr, dict.fromkeys((*columns.question, columns.answer))))
        raise UsageError(
            f"{source}: a test file needs the columns that the training rows use, named {names}"
        ) from None
    if not test.items:
        raise UsageError(f"{source} has no row to test on")
    return test


def _prepared(listing: Listing, rows: list[Item], test: list[Item]) -> tuple[Splits, Scorer]:
    """The test rows have no say in the scorer, which a job can see."""
    scorer = choose_scorer([item.answers for item in rows], listing.match)
    return split_rows(rows, test, scorer.match == "label", listing.share_rows), scorer


def _require_enough(listing: Listing, splits: Splits) -> None:
    parts = splits.train, splits.dev, splits.hidden
    # The rows of one question are neighbours, so a large file is not gone through.
    left = sum(len(list(islice(groupby(part, question_key), FEWEST_QUESTIONS))) for part in parts)
    if left < FEWEST_QUESTIONS or not all(parts):
        apart = f" that {listing.test} does not repeat" if splits.dropped else ""
        raise UsageError(
            f"{listing.questions} has {left} different questions{apart}. It needs "
            f"{FEWEST_QUESTIONS} to be split at all, and about 1,000 for a score with little noise"
        )
