"""A family with no tools: a description, and a fixed stock of questions with their answers."""

import random
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainsmith.errors import UsageError
from trainsmith.records import FamilyCopy
from trainsmith.seeds import digest
from trainsmith.tasks import DEV_EXAMPLES, CallTool, Family, Item, Purpose, Task
from trainsmith.tasks.question_files import Columns, Pair, read_questions
from trainsmith.tasks.tools import ToolSpec
from trainsmith.toml_text import parse_toml, suggestion

FEWEST_QUESTIONS = 20
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# A number with its sign, a word, or one other character. Chinese and Japanese have no spaces.
_PIECE = re.compile(rf"(?:(?<!\w)-)?(?:(?<![\w.])\.)?\d+(?:[.:/]\d+)*|[^\W\d{_UNSPACED}]+|\S")
_THOUSANDS = re.compile(r"(?<![\d,])\d{1,3}(?:,\d{3})+(?!,?\d)")
# Quotes, bold type, and a mark that ends a clause. The one in `a != b` does not.
_TRIMMINGS = re.compile(
    r"""[,'"`\u2018\u2019\u201c\u201d\u3001\u3002]|\*\*|[.!?;:]+(?=[\s'"`*\u2019\u201d]|$)"""
)


class Listing(BaseModel):
    """The TOML file that makes a family of a question file."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    description: str = Field(pattern=r"\S", max_length=8000)
    questions: str = Field(min_length=1)
    question_column: str = "question"
    answer_column: str = "answer"
    match: Literal["ending", "exact"] = "ending"
    decimal_comma: bool | None = None
    held_out: bool = False


@dataclass(frozen=True)
class QuestionTask(Task):
    listing: Listing
    stock: dict[Purpose, list[Item]]

    @property
    def description(self) -> str:
        return self.listing.description.strip()

    @property
    def tools(self) -> list[ToolSpec]:
        return []

    @property
    def max_calls(self) -> int:
        return 0

    def item(self, rng: random.Random) -> Item:
        return rng.choice(self.stock["hidden"])

    def items(self, purpose: Purpose, rng: random.Random) -> Iterator[Item]:
        part = self.stock[purpose]
        return iter(part if purpose == "dev" else rng.sample(part, len(part)))

    def run_tool(self, item: Item, name: str, arguments: dict[str, Any]) -> str:
        raise ValueError("this task has no tools")

    def solve(self, item: Item, call: CallTool) -> str:
        return item.answer

    def score(self, item: Item, reply: str) -> float:
        """Case, spacing, quotes and sentence marks do not count."""
        wanted, given = _pieces(item.answer), _pieces(reply)
        return float((given if self.listing.match == "exact" else given[-len(wanted) :]) == wanted)


def read_listed_questions(path: Path, source: str) -> list[Pair]:
    listing = parse_listing(str(path), source)
    file = path.parent / Path(listing.questions).expanduser()
    columns = Columns(listing.question_column, listing.answer_column, listing.decimal_comma)
    pairs = read_questions(file, columns)
    if len(pairs) < FEWEST_QUESTIONS:
        raise UsageError(
            f"{file} has {len(pairs)} different questions. It needs {FEWEST_QUESTIONS} to be split "
            "at all, and about 400 for a score with little noise"
        )
    # So the order of the rows decides nothing.
    return sorted(pairs, key=lambda pair: (digest(folded(pair[0])), pair))


def listed_family(copy: FamilyCopy) -> Family:
    listing = parse_listing(copy.path, copy.source)
    task = QuestionTask(listing, _split([Item(*pair) for pair in copy.questions]))
    return Family(Path(copy.path).stem, lambda variant, level: task, held_out=listing.held_out)


def parse_listing(path: str, source: str) -> Listing:
    try:
        return Listing.model_validate(parse_toml(source))
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, message = str(problem["loc"][0])[:100], problem["msg"]
        if problem["type"] == "extra_forbidden":
            message = f"no such key.{suggestion(key, Listing.model_fields)}"
        elif problem["type"] in {"missing", "string_pattern_mismatch"}:
            message = "a family of questions must set this"
        raise UsageError(f"{path}: {key}: {message}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _split(items: Sequence[Item]) -> dict[Purpose, list[Item]]:
    """Questions that differ only in case or spacing are neighbours, and stay together."""
    alike = [list(group) for _, group in groupby(items, lambda item: folded(item.question))]
    dev, rest = alike[:DEV_EXAMPLES], alike[DEV_EXAMPLES:]
    parts: dict[Purpose, list[list[Item]]]
    parts = {"dev": dev, "hidden": rest[::2], "fresh": rest[1::4], "practice": rest[3::4]}
    return {purpose: list(chain.from_iterable(part)) for purpose, part in parts.items()}


def _pieces(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    bare = _TRIMMINGS.sub(" ", _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text))
    return _PIECE.findall(bare) or text.split()
