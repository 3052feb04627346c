"""`trainsmith family`: list, make, check and store task families."""

import json
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Literal, cast, get_args

from typer import Argument, Option, Typer

from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from trainsmith.tasks import Item, Level
from trainsmith.tasks.checker import check_family
from trainsmith.tasks.copies import is_family_file, look_in, pin, store_copies
from trainsmith.tasks.data.checks import solvable, with_foreign_labels
from trainsmith.tasks.data.reading import Dataset
from trainsmith.tasks.data.spec import DataSpec, LoadedData, make_data_task
from trainsmith.tasks.loading import installed_families, load_family
from trainsmith.tasks.scaffold import new_data_family, new_python_family
from trainsmith.utils.words import count, cut
from trainsmith_cli.options import FAMILY_HELP, JsonLines, choices_option
from trainsmith_cli.output.text import plain, table

_LONGEST_MESSAGE, _MOST_NAMED = 600, 20


family_command = Typer(no_args_is_help=True)


@family_command.callback()
def _family() -> None:
    """List the task families, or make and check one of your own."""
    look_in(Home.from_environment().store)


@family_command.command("list")
def _list() -> int:
    """List the installed families, and the copies of your own in the store."""
    rows = [
        [name, "held out" if load_family(name).held_out else "installed"]
        for name in installed_families()
    ]
    stored = Home.from_environment().store.children("families")
    print(table(("family", ""), rows + [[name.removesuffix(".json"), "stored"] for name in stored]))
    return 0


@family_command.command("new")
def _new(
    name: Annotated[str, Argument(metavar="NAME", help="The family's name, and its file's.")],
    questions: Annotated[
        str | None, Option(metavar="FILE", help="A file of examples, or hf:OWNER/NAME.")
    ] = None,
    description: Annotated[
        str | None, Option(metavar="TEXT", help="What the model is to learn.")
    ] = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Rows for the final score, and nothing else.")
    ] = None,
    question_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A column that holds the question; repeat for more."),
    ] = None,
    answer_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that holds the answer.")
    ] = None,
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system prompt for every question.")
    ] = None,
    match: Annotated[
        str | None,
        Option(metavar="SCORER", help="How a reply is scored. Default: chosen from the answers."),
    ] = None,
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="Leave out the rows that cannot be used.")
    ] = False,
    decimal_comma: Annotated[
        Literal["yes", "no"] | None, Option(metavar="yes|no", help="Whether 1,5 means 1.5.")
    ] = None,
) -> int:
    """Write NAME.py to start from; or, for a file of questions, NAME.toml."""
    given = {
        "description": description,
        "questions": questions,
        "test": test,
        "question_column": question_column,
        "answer_column": answer_column,
        "system": system,
        "match": match,
        "decimal_comma": decimal_comma and decimal_comma == "yes",
        "skip_bad_rows": skip_bad_rows or None,
    }
    keys = {key: value for key, value in given.items() if value is not None}
    if not keys:
        path = new_python_family(name)
        print(plain(f"Wrote {path}. Next: trainsmith family check {shlex.quote(str(path))}"))
        return 0
    if not {"questions", "description"} <= set(keys):
        raise UsageError("--questions and --description go together, and the other flags with them")
    path, spec, data = new_data_family(name, keys)
    teach = ["trainsmith", "teach", "sft", "--family", str(path), "--out", f"{path.stem}-model"]
    print(plain(f"{_data_summary(spec, data)}\n\nWrote {path}. Next: {shlex.join(teach)}"))
    return 0


@family_command.command("check")
def _check(
    family: Annotated[str, Argument(metavar="FAMILY", help=FAMILY_HELP)],
    level: Annotated[list[str] | None, choices_option("--level", Level, "Default: both.")] = None,
    variants: Annotated[int, Option(metavar="N", help="Tasks of each level.")] = 8,
    max_guess: Annotated[
        float | None,
        Option(
            metavar="SCORE",
            help="The most that guessing may score. Default: 0.15, or 0.95 on data.",
        ),
    ] = None,
    as_json: JsonLines = False,
) -> int:
    """Check that a family can be trusted as an eval. Exits 1 if not."""
    if not 1 <= variants <= 1000:
        raise UsageError("--variants must be 1 to 1,000")
    if max_guess is not None and not 0 < max_guess <= 1:
        raise UsageError("--max-guess must be over 0, and at most 1")
    levels = cast(list[Level], list(dict.fromkeys(level or get_args(Level))))
    checks = check_family(family, levels, variants, max_guess)
    for check in checks:
        verdict = "ok" if check.passed else "FAILED"
        line = plain(f"{verdict:8}{check.level:7}{check.name}: {check.detail}")
        print(json.dumps(asdict(check)) if as_json else line)
    return 0 if all(check.passed for check in checks) else 1


@family_command.command("add")
def _add(
    family: Annotated[str, Argument(metavar="FILE", help="A family's .py or .toml file.")],
) -> int:
    """Store a family's file, and print the name that a workflow's input takes."""
    if not is_family_file(family):
        raise UsageError("give a family's .py or .toml file")
    home, name = Home.from_environment(), pin(family)
    load_family(name)
    home.folder("store")
    store_copies(home.store, [name])
    print(name)
    return 0


def _data_summary(spec: DataSpec, data: LoadedData) -> str:
    """What `family new` made of a user's files, so that a misreading shows before any training."""
    task, splits = make_data_task(spec, data.splits, data.scorer), data.splits
    sizes = {"train": splits.train, "dev": splits.dev, "hidden": splits.hidden, "test": splits.test}
    lines = [
        *_file_lines(spec.questions, data.questions),
        *(_file_lines(spec.test, data.test) if spec.test and data.test else ()),
        "",
        "One example, as the model will see it:",
        *_example(task.splits.train[0]),
        "",
        f"Scorer: {data.scorer.match}. {data.scorer.rule}",
    ]
    if labels := data.scorer.labels:
        lines.append(f"{count(len(labels), 'label')}: {_listed(list(labels))}")
    _, passed, detail, _ = solvable(task)
    if not passed or with_foreign_labels(task):
        lines.append(f"WARNING: {detail}.")
    lines.append(
        f"Rows: {', '.join(f'{len(rows):,} {name}' for name, rows in sizes.items() if rows)}"
    )
    if splits.dropped:
        lines.append(f"Dropped, as they repeat a test question: {count(splits.dropped, 'row')}")
    return "\n".join(lines)


def _file_lines(name: str, dataset: Dataset) -> Iterator[str]:
    yield f"Read {count(len(dataset.items), 'row')} of {dataset.shape} from {name}."
    columns = dataset.columns
    if columns.question and columns.answer:
        yield f"  Question: {', '.join(columns.question)}. Answer: {columns.answer}."
    if dataset.unused:
        yield f"  Columns left out: {_listed(dataset.unused)}"
    if dataset.repeats:
        yield f"  Left out, as they repeat an earlier one: {count(dataset.repeats, 'row')}"
    if dataset.skipped:
        yield f"  Skipped {count(len(dataset.skipped), 'bad row')}:"
        yield from (f"    {line}" for line in dataset.skipped[:_MOST_NAMED])
        if (more := len(dataset.skipped) - _MOST_NAMED) > 0:
            yield f"    and {more:,} more"


def _example(item: Item) -> Iterator[str]:
    if item.tools:
        yield f"  tools: {_listed([tool['name'] for tool in item.tools])}"
    for message in (*item.messages, {"role": "assistant", "content": item.right_reply}):
        said = f"{message['role']}: {cut(message['content'], _LONGEST_MESSAGE)}"
        yield f"  {textwrap.indent(said, '    ').lstrip()}"


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
