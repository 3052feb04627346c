import codecs

import pytest

from trainsmith.errors import UsageError
from trainsmith.utils.text_files import read_text

TEXT = "größe = 1\n名 = 2\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, mark, encoding, line_end):
    data = mark + TEXT.replace("\n", line_end).encode(encoding)
    (path := tmp_path / "a.txt").write_bytes(data)
    assert read_text(path, len(data)) == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"#" * 11, "over the limit of 10 bytes"),
        ("größe".encode("cp1252"), "not UTF-8 text"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, data, cause):
    if data:
        (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(UsageError, match=rf"a\.txt.*{cause}"):
        read_text(tmp_path / "a.txt", 10)
