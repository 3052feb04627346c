"""A data task for the nano models in which every row has a mark of its own."""

from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import data_task
from trainsmith.utils.toml import dotted_table

LABELS = ("Oslo", "Rome")
# Every fifth row has the wrong label, so that each split has wrong replies to show.
ROW = "Leave {place} mark{number:03}z,{label}"


def write_rows(folder):
    for name, numbers in (("marked.csv", range(100)), ("final.csv", range(100, 120))):
        rows = (
            ROW.format(place=LABELS[n % 2], number=n, label=LABELS[(n + (n % 5 == 0)) % 2])
            for n in numbers
        )
        (folder / name).write_text("\n".join(["question,answer", *rows]))


def marked_family(folder):
    write_rows(folder)
    keys = 'description = "Name the place."\nquestions = "marked.csv"\ntest = "final.csv"'
    (folder / "marked.toml").write_text(keys)
    return pin(str(folder / "marked.toml"))


def marks_in(text, family, *splits):
    """The marks of those splits' rows that `text` holds."""
    rows = [row for split in splits for row in getattr(data_task(family).splits, split)]
    assert rows
    return [mark for row in rows if (mark := row.question.split()[-1]) in text]


def sft(model="nano-small", steps=12, lr=3e-3, seq_len=99):
    data = {"data.batch_size": 8, "data.seq_len": seq_len}
    return dotted_table("sft", {"model.name": model, "max_steps": steps, "optim.lr": lr, **data})
