"""What reading an object costs, counted by a proxy in front of the S3 server."""

import gzip
import io
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from knnscore import storage
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected

MIB = 1 << 20


def numbers(rows, columns):
    random = np.random.default_rng(0)
    return pa.table({f"x{index}": random.random(rows) for index in range(columns)})


def stored(path, table, write=pq.write_table, **options):
    write(table, content := io.BytesIO(), **options)
    packed = gzip.compress(content.getvalue(), 1) if path.endswith(".gz") else content.getvalue()
    storage.write_bytes(path, packed)
    return storage.stamp(path)


def opened(stamp):
    return InputFile.open(stamp, Expected(("x0",)))


def read(file, names, split_size):
    columns = {name: name for name in names}
    spans = file.cut(split_size)
    return pa.concat_tables(rows.table for span in spans for rows in file.read(columns, span))


@pytest.mark.parametrize("split_size", [1, 1 << 30])
@pytest.mark.parametrize(
    ("rows", "columns", "group_rows"),
    [
        (100, 3, 100),
        (3000, 1000, 3000),
        (1000, 1000, 100),
        (50_000, 100, 50_000),
        (10**6, 2, 10**5),
    ],
)
def test_parquet_is_fetched_once_in_large_requests(
    s3, proxy, rows, columns, group_rows, split_size
):
    table = numbers(rows, columns)
    stamp = stored(f"{s3}/t.parquet", table, row_group_size=group_rows)
    assert read(opened(stamp), table.column_names, split_size).equals(table)
    assert sum(proxy.fetched) <= 1.2 * stamp.size
    assert len(proxy.fetched) <= 2 + rows // group_rows + stamp.size // MIB


@pytest.mark.parametrize("every", [2, 10, 100])
def test_unused_columns_are_not_fetched(s3, proxy, every):
    table = numbers(20_000, 100)
    stamp = stored(f"{s3}/t.parquet", table, row_group_size=10_000, use_dictionary=False)
    file, names = opened(stamp), table.column_names[::every]
    proxy.fetched.clear()
    assert read(file, names, 1).equals(table.select(names))
    assert sum(proxy.fetched) <= 1.2 * stamp.size / every


def test_text_columns_are_fetched_once_though_their_dictionaries_are_measured(s3, proxy):
    table = numbers(300_000, 3).cast(pa.schema((f"x{index}", pa.string()) for index in range(3)))
    stamp = stored(f"{s3}/t.parquet", table, row_group_size=100_000)
    assert read(opened(stamp), table.column_names, 1 << 30).equals(table)
    assert sum(proxy.fetched) <= 1.2 * stamp.size


def test_first_rows_of_a_huge_row_group_come_without_the_rest(s3, proxy):
    stamp = stored(f"{s3}/t.parquet", numbers(6_000_000, 1), row_group_size=6_000_000)
    rows = opened(stamp).read({"x0": "x0"})
    assert next(rows).numbers[0] == 1
    rows.close()
    assert sum(proxy.fetched) < stamp.size / 4


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
@pytest.mark.parametrize(("rows", "columns"), [(100_000, 3), (3000, 100), (300, 1000)])
def test_header_costs_little(s3, proxy, name, rows, columns):
    write = pyarrow.csv.write_csv if "csv" in name else pq.write_table
    stamp = stored(f"{s3}/{name}", numbers(rows, columns), write)
    assert len(opened(stamp).schema) == columns
    if name == "t.parquet":
        footer = int.from_bytes(storage.read_bytes(stamp.path)[-8:-4], "little")
        assert proxy.fetched[:2] == [8, footer + 8]
        assert len(proxy.fetched) == 3
    else:
        assert sum(proxy.fetched) <= 128 << 10


def hold_until_together(proxy, count):
    """Makes the first requests fail unless that many of them are under way at once."""
    barrier = threading.Barrier(count, timeout=30, action=lambda: met.set())
    met = threading.Event()

    def gate(headers):
        if "Range" in headers and not met.is_set():
            barrier.wait()

    proxy.gate = gate
    return met


def test_large_csv_is_cut_and_read_with_parallel_requests(s3, proxy):
    table = numbers(400_000, 3)
    stamp = stored(f"{s3}/t.csv", table, pyarrow.csv.write_csv)
    file = opened(stamp)
    met = hold_until_together(proxy, 4)
    spans = file.cut(10 * MIB)
    assert met.is_set()
    assert len(spans) == 3
    met = hold_until_together(proxy, 4)
    parts = [rows.table["x0"] for span in spans for rows in file.read({"x0": "x0"}, span)]
    assert met.is_set()
    assert pa.chunked_array(c for part in parts for c in part.chunks).cast("f8") == table["x0"]
    assert sum(proxy.fetched) <= 2 * stamp.size + (128 << 10)


def test_parquet_and_downloads_use_parallel_requests(s3, proxy, tmp_path):
    stamp = stored(f"{s3}/t.parquet", numbers(10**6, 2), row_group_size=10**5)
    file = opened(stamp)
    met = hold_until_together(proxy, 4)
    assert sum(map(len, file.read({"x0": "x0"}))) == 10**6
    assert met.is_set()
    met = hold_until_together(proxy, 4)
    storage.at(s3).download(stamp, f"{tmp_path}/t.parquet")
    assert met.is_set()
