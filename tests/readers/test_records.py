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
    return InputFile.open(storage.stamp(str(path)), Expected(**expected))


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


def houses(count, opening, closing, row="{0},plain,{0}.5"):
    """Rows of which one opens a quote and a later one happens to close it."""
    rows = [row.format(number) for number in range(count)]
    rows[opening] = rows[opening].replace("plain", '"big garden')
    rows[closing] = rows[closing].replace("plain", 'pipe 12"')
    return "a,b,c\n" + "\n".join(rows)


@pytest.mark.parametrize("size", [30, 1 << 20])
@pytest.mark.parametrize(
    ("content", "row"),
    [
        (houses(200, 20, 180), 21),
        (houses(200, 20, 180).replace("\n", "\r\n").replace("big garden", "big, garden"), 21),
        (houses(5, 3, 4), 4),
        (houses(5, 0, 1, "h{0},red,plain"), 1),
        (houses(5, 0, 2, "plain,red,flat"), 1),
        (houses(9, 1, 4).replace(",", ";"), 2),
        ('a,b,c\n1,"big,2\n3,x,4\n5,x,6"\n', 1),
    ],
)
def test_two_stray_quotes_never_swallow_the_rows_between(work, monkeypatch, content, row, size):
    monkeypatch.setattr(text, "_CHUNK_BYTES", size)
    file = open_file(work.write("t.csv", content), required=("a", "b", "c"))
    with pytest.raises(DataError, match=f"row {row}: a field starts with a quote"):
        read_all(file, size)


@pytest.mark.parametrize(
    "value",
    ["12 High St\nKew, London", "Flat 1\n2 High St, Kew\nLondon, UK", "a\n" * 30, "Hi,\n\nThanks"],
)
@pytest.mark.parametrize("key", ["1", "h1", "first"])
def test_ordinary_line_breaks_in_quotes_are_read(work, value, key):
    file = open_file(work.write("t.csv", f'a,b\n{key},"{value}"\n'), required=("a", "b"))
    assert read_all(file, 1) == [(1, [key, value])]


def test_long_text_with_a_comma_in_each_line_is_one_value(work):
    poem = "Ode" + "\nroses, violets" * 20
    file = open_file(work.write("t.csv", f'a,b\nh1,"{poem}"\n'), required=("a", "b"))
    assert read_all(file, 1) == [(1, ["h1", poem])]


@pytest.mark.parametrize(
    "again", ["town,y\n", "\ufefftown,y\r\n", '\ufeff"town","y"\n', "Town,Y\n", "\x1atown,y\n"]
)
@pytest.mark.parametrize("copies", [2, 100])
def test_joined_files_read_as_the_separate_ones(work, monkeypatch, again, copies):
    content = "town,y\n" + again.join(["Kew,a\ntoy,y\n"] * copies) + again.rstrip()
    file = open_file(work.write("t.csv", content), required=("y",))
    expected = list(enumerate([["Kew", "a"], ["toy", "y"]] * copies, 1))
    for size in (1, 20, 1 << 20):
        monkeypatch.setattr(text, "_CHUNK_BYTES", size)
        assert read_all(file, size) == expected


@pytest.mark.parametrize(
    "tail",
    [
        "\nkind,town,y\n",
        "\n\ufeffy,Town,kind\n",
        "\ntown,kind,label\n",
        "\nkey,town,kind,y\n",
        "kind,town,y\n",
    ],
)
@pytest.mark.parametrize("rows", [1, 5000])
def test_later_header_that_differs_is_refused(work, tail, rows):
    content = "town,kind,y" + "\nKew,flat,a" * rows + tail + "k,flat,Ely,b\n" * 3
    file = open_file(work.write("t.csv", content), required=("y",), optional=("key",))
    with pytest.raises(DataError, match=r"another header.*\n.*separate files"):
        read_all(file, 1000)


@pytest.mark.parametrize(
    "content", ["0,1\n5,5\n0,1\n1,0\n", "a,b\na,a\nb,b\na,b\nb,a\n", "a\nb\na\n"]
)
def test_row_that_only_looks_like_the_header_is_data(work, content):
    names, *rows = csv.reader(io.StringIO(content))
    file = open_file(work.write("t.csv", content), required=tuple(names))
    assert read_all(file, 1000) == list(enumerate(rows, 1))
