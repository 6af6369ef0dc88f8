"""A file in a format that is not read is called by that format's name."""

import gzip
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pytest

from knnscore import storage
from knnscore.errors import JobError
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected

ROWS = [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]
TABLE = pa.Table.from_pylist(ROWS)
CSV = b"x,y\n1,a\n2,b\n"
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def zipped(member, content=CSV):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(member, content)

    return write


def write_tar(file, mode="w"):
    with tarfile.open(fileobj=file, mode=mode) as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


def write_sqlite(file):
    with closing(sqlite3.connect(file.name)) as database:
        database.execute("create table t (x, y)")


def write_avro(file):
    fields = [{"name": "x", "type": "long"}, {"name": "y", "type": "string"}]
    fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, ROWS)


FORMATS = [
    ("xlsx", zipped("[Content_Types].xml")),
    ("ods", zipped("mimetype", "application/vnd.oasis.opendocument.spreadsheet")),
    ("zip archive", zipped("a.csv")),
    ("xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)),
    ("7z", b"7z\xbc\xaf\x27\x1c\x00\x04"),
    ("xz", lzma.compress(CSV)),
    ("tar", write_tar),
    ("tar", lambda file: write_tar(file, "w:gz")),
    ("JSON Lines", LINES),
    ("JSON Lines", gzip.compress(LINES)),
    ("JSON", json.dumps(ROWS, indent=1).encode()),
    ("JSON", json.dumps(TABLE.to_pydict()).encode()),
    ("JSON", b'[["x", "y"], [1, "a"]]'),
    ("Feather", lambda file: pa.ipc.new_file(file, TABLE.schema).close()),
    ("Arrow", lambda file: pa.ipc.new_stream(file, TABLE.schema).close()),
    ("ORC", lambda file: pyarrow.orc.write_table(TABLE, file)),
    ("Avro", write_avro),
    ("SQLite", write_sqlite),
    ("HDF5", lambda file: h5py.File(file, "w").close()),
    ("npy", lambda file: np.save(file, np.eye(2))),
    ("npz", lambda file: np.savez(file, np.eye(2))),
    ("pickle", pickle.dumps(ROWS)),
    ("PDF", b"%PDF-1.7\n"),
    ("HTML", TABLE.to_pandas().to_html().encode()),
    ("XML", b'<?xml version="1.0"?>\n<rows/>'),
    ("XML", b"<rows>\n  <row><x>1</x></row>\n</rows>"),
    ("ARFF", b"% Houses\n@RELATION houses\n"),
]


def open_file(path, *required):
    return InputFile.open(storage.stamp(str(path)), Expected(required))


@pytest.mark.parametrize(("name", "content"), FORMATS, ids=[name for name, _ in FORMATS])
def test_error_names_the_format_whatever_the_extension(tmp_path, name, content):
    with open(tmp_path / "t.csv", "w+b") as file:
        if callable(content):
            content(file)
        else:
            file.write(content)
    with pytest.raises(JobError, match=rf"t\.csv is [^/]*\b{name}\b.*does not read"):
        open_file(tmp_path / "t.csv", "x", "y")


@pytest.mark.parametrize(("content", "phrase"), [(LINES, "JSON Lines"), (CSV, "such as CSV")])
def test_file_that_is_only_named_as_parquet_is_not_called_damaged(work, content, phrase):
    with pytest.raises(JobError, match=phrase):
        open_file(work.write("t.parquet", content), "x")


@pytest.mark.parametrize(
    "first", ["[id]", "<DATE>", "{x}", "ORC", "PK", "PAR1", "BZh", "Obj", "FEA1", "[1]", "<table>"]
)
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_header_that_starts_like_a_signature_is_read(work, first, delimiter):
    path = work.write("t.csv", f"{first},<y>\n1,2\n".replace(",", delimiter))
    assert open_file(path, first).schema.names == [first, "<y>"]


def test_gzip_is_read_under_any_name(work):
    assert open_file(work.write("t.csv", gzip.compress(CSV)), "x").schema.names == ["x", "y"]
