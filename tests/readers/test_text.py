"""Text files as people and their programs save them."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from knnscore import storage
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected

CLEAN = "key,rooms,age,y\nh1,3,10.5,100.5\nh2,5,2.25,200\nh3,4,40,1300.25\n"
BODY = CLEAN.partition("\n")[2]
FLAGS = "--id key -k 2 --weights distance --neighbors"

SAVED_AS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf without a last newline": CLEAN.replace("\n", "\r\n").rstrip(),
    "cr": CLEAN.replace("\n", "\r"),
    "title and empty rows": 'Sales by key, "y" in 2027\n\n,,,\n' + CLEAN + "\n,,,\n \n",
    "padded title": "Target:,y,,\nYear,2027,,\n" + CLEAN,
    "empty rows between": CLEAN.replace("\n", "\n\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "sep=;\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("1300", "1.300"),
    "quoted decimal commas": (
        'key,rooms,age,y\nh1,3,"10,5","100,5"\nh2,5,"2,25",200\nh3,4,40,"1300,25"'
    ),
    "thousands": CLEAN.replace("1300.25", '"1,300.25"'),
    "aligned": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "aligned under a comment mark": "# " + CLEAN.replace(",", " "),
    "comment mark": '# "key","rooms","age","y"\n' + BODY,
    "space after each comma": CLEAN.replace(",", ", "),
    "header case and padding": " Key, Rooms ,AGE,Y\n" + BODY,
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters under the header": "key,rooms,age,y\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in the header": "key,rooms,age,y,\n" + BODY,
    "end-of-file mark": CLEAN + "\x1a",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_file_gives_the_clean_files_result(work, content):
    clean = work.score(CLEAN, CLEAN + "h4,4.5,7,1\n", FLAGS).table()
    assert work.score(content, CLEAN + "h4,4.5,7,1\n", FLAGS).table() == clean
    run = work.score(CLEAN, content, FLAGS)
    assert (run.table(), run.reasons) == (clean.slice(0, 3), [])


def test_columns_are_matched_by_name_not_position(work):
    work.write("ref.csv", "rooms,age,y\n1,9,a\n9,1,b\n")
    work.write("q/1.csv", "rooms,age\n1,8\n")
    work.write("q/2.csv", "age,rooms\n8,1\n")
    work.write("q/3.csv", " Rooms ,AGE\n1,8\n")
    assert work.run("--queries q").predictions == ["a", "a", "a"]


COMPRESSORS = {
    "gz": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_file_is_read_whole_or_fails(work, suffix):
    work.write("ref.csv", "x,y\n1,a\n")
    packed = COMPRESSORS[suffix](b"x\n" + b"".join(b"%d\n" % (i * 7919) for i in range(200_000)))
    for size in (0, 20, len(packed) // 2, len(packed) - 2):
        work.write(f"q.csv.{suffix}", packed[:size])
        work.run(f"--queries q.csv.{suffix}").assert_failed(3, f"q.csv.{suffix}", "cut short")
    work.write(f"q.csv.{suffix}", packed)
    assert work.run(f"--queries q.csv.{suffix}").metrics["rows"]["scored"] == 200_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_read_only_when_named(work, encoding):
    table = "x,y\n1,café\n".encode(encoding)
    work.score(table, table, "").assert_failed(2, "ref.csv", "--reference-encoding")
    assert work.run(f"--encoding {encoding}").predictions == ["café"]


def test_bad_byte_beyond_the_sample_names_its_row(work):
    queries = b"x,note\n" + b"1,fine\n" * 100_000 + b"1,caf\xe9\n"
    work.score("x,y\n1,a\n", queries, "").assert_failed(3, "q.csv, row 100,001", "--query-encoding")


@pytest.mark.parametrize(("delimiter", "late"), [(",", "1.75"), (";", "1,75"), ("\t", "1,75")])
def test_late_fraction_is_not_truncated(work, delimiter, late):
    queries = f"x{delimiter}n\n" + f"1{delimiter}0\n" * 100_000 + f"{late}{delimiter}0\n"
    run = work.score("x,y\n0,a\n", queries, "--neighbors")
    assert run.column("neighbor_distances")[-2:] == [[1], [1.75]]


@pytest.mark.parametrize(
    ("value", "with_point", "with_comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_number_that_reads_two_ways_asks(work, value, with_point, with_comma):
    run = work.score("x;y\n0;a\n", f"x;n\n7;0\n{value};0\n", "")
    run.assert_failed(3, "q.csv, row 2", value, "--decimal")
    for mark, number in ((".", with_point), (",", with_comma)):
        run = work.run(f"--decimal {mark} --neighbors --overwrite")
        assert run.column("neighbor_distances")[1] == [number]


def test_file_with_both_decimal_marks_asks(work):
    run = work.score("x;y\n0.5;a\n1.25;a\n0,5;a\n1,25;a\n", "x\n1\n", "")
    run.assert_failed(2, '"0.5"', '"0,5"', "--decimal")


def test_each_bad_row_is_set_aside_with_its_reason_and_record(work):
    bad = ["b,abc,1", "c,?,1", "d,N/A,1", "e,1", "f,1,2,3", "h,,1"]
    queries = "\n".join(["key,x,y", "a,1,1", *bad, "i,2,NULL", "j,1,lots"])
    run = work.score("x,y\n1,0.5\n", queries, "--id key --max-rejected 1 --split-size 20")
    assert run.column("key") == ["a", "i", "j"]
    assert run.table("rejected").drop_columns("source_file").to_pydict() == {
        "source_row": [2, 3, 4, 5, 6, 7],
        "key": list("bcdefh"),
        "reason": [
            'not a number in "x"',
            'missing value in "x"',
            'missing value in "x"',
            "2 fields instead of 3",
            "4 fields instead of 3",
            'missing value in "x"',
        ],
        "raw_record": bad,
    }
    assert run.metrics["rows"] == {"read": 9, "scored": 3, "rejected": 6, "labelled": 1}
    run = work.run("--id key --output strict")
    run.assert_failed(3, "6 of 9 query rows", 'q.csv, row 2: "b,abc,1"', "--max-rejected")
    assert len(pd.read_parquet(run.stderr.split()[-1])) == 6


def test_one_bad_value_leaves_a_reference_column_numeric(work):
    run = work.score("x,y\n1,a\nabc,b\n3,c\n", "x\n2.5\n", "--max-rejected 1")
    assert run.predictions == ["c"]
    assert run.column("reason", "rejected_reference") == ['not a number in "x"']


@pytest.mark.parametrize("headerless", ["1,2,a\n3,4,b\n", "1 2 a\n", "1,2,3\nx,z,y\n4,5,6\n"])
def test_first_row_is_never_taken_for_names(work, headerless):
    work.score(headerless, "x,z\n1,2\n", "").assert_failed(2, "ref.csv has no header", "--columns")
    work.score("x,z,y\n1,2,a\n", headerless, "").assert_failed(2, "q.csv has no header")


def test_data_row_is_not_taken_for_a_numeric_header(work):
    run = work.score("0,1,y\n5,5,a\n", "7,8\n0,1\n3,4\n", "")
    run.assert_failed(2, "q.csv has no header")


@pytest.mark.parametrize(
    "queries", ["9,b,1\n", "9 1\n", "9;1\n", "x,y,z\n9,b,1\n", "Z,note,X\n1,hello,9\n"]
)
def test_columns_names_only_the_files_that_have_no_header(work, queries):
    run = work.score("1,a,9\n9,b,1\n", queries, "--columns x,y,z")
    assert (run.predictions, run.reasons) == (["b"], [])


def test_label_that_is_a_column_name_does_not_make_a_header(work):
    run = work.score("1,x\n9,y\n", "1,x\n9,y\n", "--columns x,y")
    assert run.predictions == ["x", "y"]


@pytest.mark.parametrize(
    ("queries", "phrase"), [("1,2,3,4,5\n", "5 fields a row"), ("1,5;2,5\n", "--delimiter")]
)
def test_headerless_file_that_does_not_fit_says_so(work, queries, phrase):
    work.score("1,2,a\n", queries, "--columns x,z,y").assert_failed(2, "q.csv", phrase)


def test_unusual_delimiter_must_be_named(work):
    work.score("x:z:y\n1:2:a\n", "x:z\n1:2\n", "").assert_failed(2, "ref.csv", "--delimiter")
    assert work.run("--delimiter :").predictions == ["a"]


def test_file_with_too_many_columns_is_refused(work):
    header = ",".join(f"c{index}" for index in range(50_001))
    work.score(f"{header},y\n", "x\n1\n", "").assert_failed(2, "ref.csv has 50,002 columns")


PUBLISHED = {
    "california_housing.csv": ("median_house_value", {}),
    "kc_house_data.csv": ("price", {}),
    "CASP.csv": ("RMSD", {}),
    "letter-recognition.data": ("Letter", {}),
    "Skin_NonSkin.txt": ("skin", {}),
    "penguins.csv": ("species", {}),
    "adult.data": ("c14", {"header": None, "skipinitialspace": True}),
    "mnist_test.csv.gz": ("c0", {"header": None}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_table_parses_as_pandas_parses_it(published_data, name):
    path, (target, options) = published_data / "tables" / name, PUBLISHED[name]
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, **options)
    columns = tuple(f"c{index}" for index in frame) if options else None
    file = InputFile.open(storage.stamp(str(path)), Expected((target,), columns=columns))
    names = {name: name for name in file.schema.names}
    table = pa.concat_tables(r.table for span in file.cut(1 << 20) for r in file.read(names, span))
    assert target in names
    assert np.array_equal(table.to_pandas().to_numpy(), frame.to_numpy())
