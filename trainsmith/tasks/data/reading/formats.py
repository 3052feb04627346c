"""Reads a data file, or a data set on the Hugging Face hub, as a table."""

import difflib
import gzip
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainsmith.tasks.data.reading.columns import Columns, fold, is_known
from trainsmith.tasks.data.reading.rows import (
    FILE_JSON,
    MAX_FILE_BYTES,
    MAX_LINES,
    MAX_ROWS,
    TOO_MANY_ROWS,
    TOO_MUCH_DATA,
    BadFile,
    Row,
    Table,
    check_width,
    limited,
)
from trainsmith.tasks.data.reading.sheets import csv_table, xlsx_table
from trainsmith.utils.text_files import decode_text

_JSON_LINES = {".jsonl", ".ndjson"}
_MAX_PARQUET_VALUES = 5_000_000


def file_table(path: Path, columns: Columns) -> Table:
    """The table in a file. Its first bytes tell its format, or failing that its suffix."""
    data, suffix = _read_bytes(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if data.startswith(b"\x1f\x8b"):
        with _reading("it is not a whole gzip file"), gzip.open(io.BytesIO(data)) as packed:
            data = packed.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadFile(TOO_MUCH_DATA)
    if data.startswith(b"PAR1"):
        with _reading("it is not a readable Parquet file"):
            return _parquet_table(data)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        complaint = "it is a spreadsheet or an archive, but no readable xlsx file; save it as CSV"
        with _reading(complaint):
            table = xlsx_table(data, columns)
            return replace(table, rows=list(limited(table.rows)))
    try:
        text = decode_text(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BadFile("it is not UTF-8 text; save it as UTF-8")
    if text.count("\n") > MAX_LINES:
        raise BadFile(f"it has over {MAX_LINES:,} lines")
    if suffix in {".json", *_JSON_LINES} or re.match(r"\s*+\[?\s*+{", text):
        return _json_table(text, suffix in _JSON_LINES)
    return csv_table(text, columns)


def hub_table(name: str, config: str | None, split: str | None) -> Table:
    """One split of a data set: by default `train`, or the only one."""
    import datasets

    with _reading("cannot load it from Hugging Face"):
        # Streamed, so that a set past the limits is refused without being downloaded whole.
        splits = datasets.load_dataset(name, config, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise BadFile(
                f"it has no split {split!r}, only {', '.join(map(str, splits))}. Name one, as in "
                f"hf:{name}:{config or ''}:{next(iter(splits))}"
            )
        rows = splits[split]
        stated = (rows.info.splits or {}).get(split)
        if stated and stated.num_examples > MAX_ROWS:
            raise BadFile(TOO_MANY_ROWS)
        features = rows.features.to_dict() if rows.features else {}
        return _arrow_table(rows.with_format("arrow").iter(batch_size=100), features)


@contextmanager
def _reading(complaint: str) -> Iterator[None]:
    """These libraries raise errors of many unrelated kinds for a damaged file."""
    try:
        yield
    except (BadFile, ImportError):
        raise
    except Exception as error:
        raise BadFile(f"{complaint} ({' '.join(str(error).split())[:400]})") from None


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise BadFile("it is a folder; name a file in it")
        if not path.is_file():
            beside = [other.name for other in path.parent.glob("*")]
            close = difflib.get_close_matches(path.name, beside, 1, 0.7)
            hint = f". Did you mean {close[0]}?" if close else ""
            raise BadFile(f"there is no such file{hint}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadFile(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise BadFile(f"cannot read it: {error.strerror}") from None


def _json_table(text: str, named_as_lines: bool) -> Table:
    if not text.strip():
        raise BadFile("it is empty")
    try:
        document = FILE_JSON.decode(text)
    except (ValueError, RecursionError) as error:
        if named_as_lines or re.match(r"\s*+{.*}[ \t]*\n", text):
            return _records_table(_json_lines(text))
        place = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "it"
        raise BadFile(f"{place} {_json_fault(error)}") from None
    left_out = []
    if isinstance(document, dict):
        lists = [
            key
            for key, value in document.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
            if not is_known(key)
        ]
        if len(lists) > 1:
            raise BadFile(f"it has several lists of rows ({', '.join(lists)[:200]}); keep one")
        if lists:
            left_out = [key for key in document if key != lists[0]]
            document = document[lists[0]]
    if not isinstance(document, list):
        return _records_table([_json_row("line 1", document)])
    rows = (_json_row(f"entry {at}", entry) for at, entry in enumerate(document, 1))
    return replace(_records_table(rows), left_out=left_out)


def _json_lines(text: str) -> Iterator[Row]:
    for number, match in enumerate(re.finditer(r".*\n|.+", text), 1):
        # Files that were joined keep their byte order marks.
        if line := match[0].strip().lstrip("\ufeff"):
            try:
                yield _json_row(f"line {number}", FILE_JSON.decode(line))
            except (ValueError, RecursionError) as error:
                yield Row(f"line {number}", {}, f"{_json_fault(error)}; give one object a line")


def _json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    reason = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return f"is not valid JSON ({reason})"


def _json_row(place: str, record: Any) -> Row:
    return Row(place, record) if isinstance(record, dict) else Row(place, {}, "is not an object")


def _records_table(records: Iterable[Row]) -> Table:
    """Rows that each have their own keys. A key is spelt as in the first row that has it."""
    rows, names, by_fold = list(limited(records)), dict[str, str](), dict[str, str]()
    for row in rows:
        for key in list(row.cells):
            if key not in names:
                names[key] = by_fold.setdefault(fold(key), key)
                check_width(len(names))
            if names[key] != key and names[key] in row.cells:
                names[key] = key
            elif names[key] != key:
                row.cells[names[key]] = row.cells.pop(key)
    return Table(list(dict.fromkeys(names.values())), rows)


def _parquet_table(data: bytes) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    about = parquet.read_metadata(pa.BufferReader(data))
    check_width(about.num_columns)
    if about.num_rows > MAX_ROWS:
        raise BadFile(TOO_MANY_ROWS)
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(about.num_columns)]
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    if unpacked > MAX_FILE_BYTES or sum(c.num_values for c in chunks) > _MAX_PARQUET_VALUES:
        raise BadFile(TOO_MUCH_DATA)
    # A text that is stored once may stand for any number of cells. So lists keep their texts
    # packed until they are measured, and a batch is small enough even if each row is huge.
    packed = {c.path_in_schema for c in chunks if c.has_dictionary_page and "." in c.path_in_schema}
    file = parquet.ParquetFile(pa.BufferReader(data), read_dictionary=sorted(packed))
    batches = file.iter_batches(min(1000, 5 * MAX_FILE_BYTES // max(unpacked, 1)))
    info = json.loads((about.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return _arrow_table(batches, info.get("features", {}))


def _arrow_table(batches: Iterable[Any], features: Mapping[str, Any]) -> Table:
    """`features` is Hugging Face's account of the columns, which has the names of labels."""
    labels = {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }

    def rows() -> Iterator[Row]:
        size = number = 0
        for batch in batches:
            check_width(batch.num_columns)
            if (size := size + sum(map(_arrow_size, batch.columns))) > MAX_FILE_BYTES:
                raise BadFile(TOO_MUCH_DATA)
            if len(set(batch.schema.names)) < batch.num_columns:
                raise BadFile("two columns have the same name; rename one")
            cells = [
                _arrow_cells(column, labels.get(name))
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            ]
            for row in zip(*cells, strict=True):
                number += 1
                yield Row(f"row {number}", dict(zip(batch.schema.names, row, strict=True)))

    return _records_table(rows())


def _arrow_size(array: Any) -> int:
    """The bytes that an array takes once its repeated texts are written out."""
    import pyarrow as pa
    from pyarrow import compute

    if isinstance(array, pa.ChunkedArray):
        return sum(map(_arrow_size, array.chunks))
    if isinstance(array, pa.StructArray):
        return sum(map(_arrow_size, array.flatten()))
    if isinstance(array, pa.MapArray):
        return _arrow_size(array.values)
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _arrow_size(array.flatten())
    if isinstance(array, pa.DictionaryArray) and not pa.types.is_primitive(array.type.value_type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    return int(array.nbytes)


def _arrow_cells(column: Any, labels: Sequence[str] | None) -> list[Any]:
    if column.type == "float":  # Widening 32 bits would turn 0.1 into 0.10000000149.
        column = column.cast("string").cast("double")
    cells = column.to_pylist(maps_as_pydicts="lossy")
    if labels:  # A row with no label has -1.
        return [labels[at] if at in range(len(labels)) else None for at in cells]
    return [_without_nulls(cell) for cell in cells]


def _without_nulls(cell: Any) -> Any:
    """Arrow gives each object the keys of all the others, as nulls."""
    if isinstance(cell, dict):
        return {key: _without_nulls(value) for key, value in cell.items() if value is not None}
    return [_without_nulls(part) for part in cell] if isinstance(cell, list) else cell
