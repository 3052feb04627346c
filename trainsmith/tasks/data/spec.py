"""The TOML file that makes a family of a user's data, and the reading of that data."""

from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainsmith.errors import UsageError
from trainsmith.tasks import Item
from trainsmith.tasks.data.reading import Dataset, read_dataset, refuse_bad_rows
from trainsmith.tasks.data.reading.columns import Columns
from trainsmith.tasks.data.splits import Splits, question_key, split_rows
from trainsmith.tasks.data.task import DataTask, with_system
from trainsmith.tasks.scorers import Match, Scorer, choose_scorer
from trainsmith.utils.toml import parse_toml, suggestion

FEWEST_QUESTIONS = 20


class DataSpec(BaseModel):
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
class LoadedData:
    """A spec's files as they were read, and what was made of them."""

    questions: Dataset
    test: Dataset | None
    splits: Splits
    scorer: Scorer


def parse_data_spec(path: str, source: str) -> DataSpec:
    """Validate the text of a data family's TOML file. `path` is for messages."""
    try:
        return DataSpec.model_validate(parse_toml(source))
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, message = str(problem["loc"][0])[:100], problem["msg"]
        if problem["type"] == "extra_forbidden":
            message = f"no such key.{suggestion(key, DataSpec.model_fields)}"
        elif problem["type"] in {"missing", "string_pattern_mismatch"}:
            message = "a family of questions must set this"
        elif problem["type"] == "string_unicode":
            message = "it has bytes that are not text in this locale; use a UTF-8 one"
        raise UsageError(f"{path}: {key}: {message}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def load_data(spec: DataSpec, folder: Path) -> LoadedData:
    """Reads and splits the spec's files, whose paths are relative to `folder`."""
    named = spec.question_column
    question = (named,) if isinstance(named, str) else tuple(named)
    columns = Columns(question, spec.answer_column, spec.decimal_comma, spec.match)
    rows, test = read_dataset(spec.questions, folder, columns, skip_bad_rows=True), None
    files = {spec.questions: rows}
    if spec.test:
        files[spec.test] = test = _read_test(spec.test, folder, rows.columns)
    if not spec.skip_bad_rows:
        refuse_bad_rows(files)
    splits, scorer = split_with_scorer(spec, rows.items, test.items if test else [])
    _require_enough(spec, splits)
    return LoadedData(rows, test, splits, scorer)


def split_with_scorer(spec: DataSpec, rows: list[Item], test: list[Item]) -> tuple[Splits, Scorer]:
    """Split the rows and choose their scorer.

    The test rows have no say in the scorer, since a job can see it.
    """
    scorer = choose_scorer([item.answers for item in rows], spec.match)
    return split_rows(rows, test, scorer.match == "label", spec.share_rows), scorer


def make_data_task(spec: DataSpec, splits: Splits, scorer: Scorer) -> DataTask:
    """The task, with the spec's system prompt in its rows."""
    system = spec.system.strip()
    splits = with_system(splits, system) if system else splits
    return DataTask(spec.description.strip(), splits, scorer, spec.share_rows, system)


def _read_test(source: str, folder: Path, columns: Columns) -> Dataset:
    try:
        # A published figure counts every row of its test file.
        test = read_dataset(source, folder, columns, skip_bad_rows=True, keep_repeats=True)
    except UsageError as error:
        # The flags name the columns of both files, so they cannot correct this one.
        if "--question-column" not in str(error) and "--answer-column" not in str(error):
            raise
        names = ", ".join(map(repr, dict.fromkeys((*columns.question, columns.answer))))
        raise UsageError(
            f"{source}: a test file needs the columns that the training rows use, named {names}"
        ) from None
    if not test.items:
        raise UsageError(f"{source} has no row to test on")
    return test


def _require_enough(spec: DataSpec, splits: Splits) -> None:
    parts = splits.train, splits.dev, splits.hidden
    # The rows of one question are neighbours, so a large file is not gone through.
    left = sum(len(list(islice(groupby(part, question_key), FEWEST_QUESTIONS))) for part in parts)
    if left < FEWEST_QUESTIONS or not all(parts):
        apart = f" that {spec.test} does not repeat" if splits.dropped else ""
        raise UsageError(
            f"{spec.questions} has {left} different questions{apart}. It needs "
            f"{FEWEST_QUESTIONS} to be split at all, and about 1,000 for a score with little noise"
        )
