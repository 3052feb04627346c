"""What `family new` made of a user's files, so that a misreading shows before any training."""

import textwrap
from collections.abc import Iterator

from trainsmith.tasks import Item
from trainsmith.tasks.data.checks import solvable, with_foreign_labels
from trainsmith.tasks.data.reading import Dataset
from trainsmith.tasks.data.spec import DataSpec, LoadedData, make_data_task
from trainsmith.utils.words import cut
from trainsmith_cli.text import count

_LONGEST_MESSAGE, _MOST_NAMED = 600, 20


def understood(listing: DataSpec, data: LoadedData) -> str:
    task, splits = make_data_task(listing, data.splits, data.scorer), data.splits
    sizes = {"train": splits.train, "dev": splits.dev, "hidden": splits.hidden, "test": splits.test}
    lines = [
        *_file_lines(listing.questions, data.questions),
        *(_file_lines(listing.test, data.test) if listing.test and data.test else ()),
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
