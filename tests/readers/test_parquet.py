import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knnscore import storage
from knnscore.errors import DataError
from knnscore.readers.parquet import ParquetSource
from knnscore.values.numbers import read_numbers


def open_parquet(path):
    return ParquetSource.open(storage.stamp(str(path)))


@pytest.mark.parametrize("flags", ["", "--split-size 1"])
def test_odd_row_groups_and_drifting_types_are_all_read(work, flags):
    work.write("ref.csv", "x,y\n0,a\n")
    work.write("q/0.parquet", {"x": pa.array([], pa.float64())})
    with pq.ParquetWriter("q/1.parquet", pa.schema({"x": pa.int32()})) as writer:
        for values in ([1], [], [2]):
            writer.write_table(pa.table({"x": pa.array(values, pa.int32())}))
    work.write("q/2.parquet", {"x": [decimal.Decimal("3.10")], "extra": [[1]]})
    work.write("q/3.parquet", {"X": np.array([4.5], np.float16)})
    work.write("q/4.parquet", {"x": pa.array(["5"]).dictionary_encode()})
    work.write("q/5_no_extension", {"x": pa.array([6.0]).dictionary_encode()})
    work.write("q/6.csv", "x\n7\n")
    run = work.run(f"--queries q --neighbors {flags}")
    assert run.column("neighbor_distances") == [[1], [2], [3.1], [4.5], [5], [6], [7]]
    assert run.column("source_row") == [1, 2, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("damage", ["half", "empty", "flipped"])
@pytest.mark.parametrize("role", ["--reference", "--queries"])
def test_damaged_file_fails_the_run_by_name(work, damage, role):
    table = {"x": np.random.default_rng(0).random(5000), "y": ["a"] * 5000}
    for name in ("ref.csv", "q.csv"):
        work.write(name, "x,y\n1,a\n")
    whole = work.write("bad.parquet", table, write_page_checksum=True).read_bytes()
    damaged = {
        "half": whole[: len(whole) // 2],
        "empty": b"",
        "flipped": whole[:999] + b"??" + whole[1001:],
    }
    work.write("bad.parquet", damaged[damage])
    work.run(f"{role} bad.parquet").assert_failed(3, "bad.parquet")


def test_huge_row_group_is_never_loaded_whole(work):
    rows = 5_000_000
    values = np.random.default_rng(0).random(rows)
    source = open_parquet(work.write("big.parquet", {"x": values}, row_group_size=rows))
    before, held, read = pa.total_allocated_bytes(), 0, 0
    for batch in source.read({"x": "x"}):
        held = max(held, pa.total_allocated_bytes() - before)
        read += len(batch)
    assert read == rows
    assert held < values.nbytes / 5


def test_rejected_row_is_shown_as_json(work):
    work.write("ref.csv", "x,y\n1,a\n")
    work.write("q.parquet", {"key": [5, 6], "x": [1.0, np.inf]})
    run = work.run("--queries q.parquet --id key --max-rejected 1")
    assert run.column("key", "rejected") == [6]
    assert run.column("raw_record", "rejected") == ['{"x":"inf","key":"6"}']


def first_batch(path):
    source = open_parquet(path)
    return next(source.read({name: name for name in source.schema.names}))


def test_apaches_sample_files_give_pyarrows_values(published_data):
    paths = sorted((published_data / "formats/parquet-testing").glob("*.parquet"))
    assert len(paths) == 17
    for path in (path for path in paths if path.stem != "int96_from_spark"):
        rows, expected = first_batch(path), pq.read_table(path, coerce_int96_timestamp_unit="us")
        assert rows.table.schema.types == expected.schema.types
        assert len(rows) == expected.num_rows
        for name, column in zip(expected.column_names, expected.columns, strict=True):
            if str(column.type).startswith(("int", "float", "half", "double", "decimal")):
                values = np.array(column.to_pylist(), dtype=float)
                np.testing.assert_array_equal(read_numbers(rows, name).values, values)
            else:
                assert rows.table[name] == column


def test_sparks_far_dates_do_not_wrap_around(work):
    times = [datetime.datetime(1, 1, 1), None, datetime.datetime(9999, 12, 31, 3)]
    path = work.write("t.parquet", {"at": times}, use_deprecated_int96_timestamps=True)
    assert first_batch(path).table["at"].to_pylist() == times


def test_time_that_overflowed_when_spark_wrote_it_is_refused(published_data):
    with pytest.raises(DataError, match=r"(?s)row 6.*INT96.*TIMESTAMP_MICROS"):
        first_batch(published_data / "formats/parquet-testing/int96_from_spark.parquet")
