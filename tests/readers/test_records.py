"""Every record of a text file is read exactly once, however the file is cut."""

import csv
import io
import json
import random

import pytest

from knnscore import storage
from knnscore.errors import DataError
from knnscore.readers import text
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected


def open_file(path, **expected):
    return InputFile(storage.stamp(str(path)), Expected(**expected))


def read_all(file, split_size):
    """Each record's number and fields, through spans of the given size."""
    columns = {name: name for name in file.schema.names}
    return [
        (rows.numbers[index], list(record.values()))
        for span in file.cut(split_size)
        for rows in file.read(columns, span)
        for index, record in enumerate(rows.table.to_pylist())
    ]


def test_awkward_records_survive_a_cut_at_every_byte(work, monkeypatch):
    content = 'a,b\r\n"one,\r\n""two"",\n",1\r\n5" disk,2\r\n\r\n"",3\r\né,"4"\r\n3" by 5",5'
    fields = [['one,\r\n"two",\n', "1"], ['5" disk', "2"], ["", "3"], ["é", "4"], ['3" by 5"', "5"]]
    file = open_file(work.write("t.csv", content), required=("a", "b"))
    for size in range(1, len(content) + 2):
        assert read_all(file, size) == list(enumerate(fields, 1))
        with monkeypatch.context() as patch:
            patch.setattr(text, "_CHUNK_BYTES", size)
            assert read_all(file, 17) == list(enumerate(fields, 1))


@pytest.mark.parametrize("seed", range(60))
def test_random_files_read_as_pythons_csv_module_reads_them(work, monkeypatch, seed):
    draw = random.Random(seed)
    delimiter, ending = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])

    def field():
        value = "".join(
            draw.choices(['"', '"', delimiter, "\n", "\r", "a", "é"], k=draw.randrange(5))
        )
        if value.startswith('"') or set(value) & {delimiter, "\n", "\r"} or draw.random() < 0.3:
            return '"' + value.replace('"', '""') + '"'
        return value

    lines = [delimiter.join([field(), f"r{row}", field()]) for row in range(draw.randrange(1, 40))]
    content = "".join(line + ending * draw.choice([1, 1, 2]) for line in lines)
    content = content.removesuffix(ending) if seed % 2 else content
    expected = list(filter(None, csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)))
    path = work.write("t.csv", delimiter.join("abc") + ending + content)
    monkeypatch.setattr(text, "_CHUNK_BYTES", draw.choice([3, 16, 100, 10_000]))
    file = open_file(path, required=("a", "b", "c"))
    assert read_all(file, draw.randrange(1, 200)) == list(enumerate(expected, 1))


@pytest.mark.parametrize(
    "content",
    [
        'a, b, c\n1, "x, y", z z\n22  , "" , "q\n r"\n',
        'a   b \t c\n  1 "x, y"\t"z z"  \n22  ""  "q\n r"\n',
    ],
)
def test_padding_goes_but_quoted_blanks_stay(work, content):
    file = open_file(work.write("t.csv", content), required=("a", "b", "c"))
    for size in (1, 1000):
        assert read_all(file, size) == [(1, ["1", "x, y", "z z"]), (2, ["22", "", "q\n r"])]


@pytest.mark.parametrize("tail", ['"open,2\nb,3\nc,4\n', '"open,2\nb,3\n"c",4\n', 'b,"2'])
def test_stray_quote_never_swallows_rows(work, tail):
    file = open_file(work.write("t.csv", "a,b\nfine,1\n" + tail), required=("a", "b"))
    with pytest.raises(DataError, match=r"t\.csv, row 2: a field starts with a quote"):
        read_all(file, 1000)


@pytest.mark.parametrize("start", ["", "x,y\n" + "1,a\n" * 100_000])
def test_record_past_the_limit_is_refused(work, start):
    work.score("x,y\n1,a\n", start + "9" * (17 << 20), "").assert_failed(3, "q.csv", "16 MiB")


def test_csv_spectrum(published_data):
    folder = published_data / "formats/csv-spectrum"
    paths = sorted(folder.glob("csvs/*.csv"))
    assert len(paths) == 11
    for path in paths:
        records = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        file = open_file(path, required=tuple(records[0]))
        assert file.schema.names == list(records[0])
        assert [fields for _, fields in read_all(file, 1)] == [list(r.values()) for r in records]
