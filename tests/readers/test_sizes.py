"""Whatever the input, a batch is small once decoded, and reading allocates a few batches."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from knnscore import storage
from knnscore.readers import bands
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected
from knnscore.readers.source import TableSource

MIB = 1 << 20
TEXT = "a" * 40_000
# Pools must outlive all that was allocated from them.
POOLS = []


def open_file(path, folders=(), required=()):
    return InputFile.open(storage.stamp(str(path)), Expected(required), folders)


def assert_bounded(source, rows, peak=128 * MIB):
    """Parquet's reader ignores a pool that is set later, so the default one is sampled too."""
    default, seen = pa.default_memory_pool(), 0
    before = default.bytes_allocated()
    POOLS.append(pool := pa.proxy_memory_pool(default))
    pa.set_memory_pool(pool)
    try:
        for batch in source.read({name: name for name in source.schema.names}):
            assert default.bytes_allocated() - before < peak
            assert batch.table.nbytes + (batch.records or pa.array([])).nbytes <= 36 * MIB
            assert batch.numbers[0] == seen + 1
            seen += len(batch)
    finally:
        pa.set_memory_pool(default)
    assert seen == rows
    assert pool.max_memory() < peak


def repeated(value, count, kind=None, after=()):
    """`count` times a value, after some others, in chunks that share their memory."""
    chunk = pa.array([value] * 100, kind)
    return pa.chunked_array([pa.array(after, chunk.type), *[chunk] * (count // 100)])


SHORT = [f"row {index}" for index in range(90_000)]
COLUMNS = {
    "texts": lambda: repeated(TEXT, 6000),
    "late texts": lambda: repeated(TEXT, 6000, after=["b"] * 20_000),
    "texts after a full dictionary": lambda: repeated(TEXT, 6000, after=SHORT),
    "texts after nulls": lambda: repeated(TEXT, 6000, after=[None] * 30_000),
    "binary": lambda: repeated(TEXT.encode(), 6000),
    "fixed binary": lambda: repeated(TEXT.encode(), 6000, pa.binary(len(TEXT))),
    "late lists": lambda: repeated([0.5] * 5000, 4000, after=[[]] * 100_000),
    "lists of texts": lambda: repeated([TEXT] * 2, 3000, after=[[]] * 5000),
    "structs": lambda: repeated({"n": 1, "text": TEXT}, 6000, after=[None] * 5000),
}


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("name", COLUMNS)
def test_long_values_in_a_small_parquet_file(tmp_path, name, dictionary):
    table, path = pa.table({"x": COLUMNS[name]()}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_dictionary=dictionary, compression="zstd")
    assert path.stat().st_size < MIB
    assert_bounded(open_file(path), len(table))


def test_texts_that_are_stored_as_changes_to_the_one_before(tmp_path):
    table, path = pa.table({"x": COLUMNS["late texts"]()}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert_bounded(open_file(path), len(table))


def test_wide_parquet_file(tmp_path):
    values = pa.array(np.random.default_rng(0).random(4000))
    table, path = pa.table({f"x{i}": values for i in range(5000)}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_dictionary=False, compression="none")
    assert_bounded(open_file(path), 4000)


def test_columns_that_are_read_in_bands_stay_in_line(tmp_path, monkeypatch):
    monkeypatch.setattr(bands, "_HELD_WITHOUT_BANDS", 0)
    monkeypatch.setattr(bands, "BATCH_BYTES", 3000)
    rows = range(2000)
    table = pa.table(
        {
            "number": rows,
            "text": ["a" * (row % 97) for row in rows],
            "struct": [{"a": row, "b": [row] * (row % 3)} for row in rows],
            "category": pa.array([str(row // 300) for row in rows]).dictionary_encode(),
        }
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=700)
    read = open_file(tmp_path / "t.parquet").read({name: name for name in table.column_names})
    assert pa.concat_tables(rows.table for rows in read).to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("width", "value", "rows"),
    [(2, TEXT, 2500), (1, "1", 3_000_000), (9000, "1", 600)],
    ids=["long", "short", "wide"],
)
def test_very_compressible_csv(tmp_path, width, value, rows):
    header = ",".join(f"x{index}" for index in range(width))
    content = f"{header}\n" + (",".join([value] * width) + "\n") * rows
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(content.encode(), 1))
    assert_bounded(open_file(path, required=("x0",)), rows)


def test_long_value_from_a_folders_name(tmp_path):
    (path := tmp_path / "t.csv").write_text("x\n" + "1\n" * 500_000)
    assert_bounded(open_file(path, [f"day={'a' * 200}"], ("x",)), 500_000)


@pytest.mark.parametrize("name", COLUMNS)
def test_long_values_in_memory(name):
    table = pa.table({"x": COLUMNS[name]()})
    assert_bounded(TableSource("t", table), len(table))


def test_views_are_made_plain_a_batch_at_a_time():
    one = pa.array([TEXT], pa.string_view())
    starts, sizes = [0] * 6000, [5000] * 6000
    for column in (
        pa.concat_arrays([one] * 6000),
        pa.ListViewArray.from_arrays(starts, sizes, np.zeros(5000)),
    ):
        assert_bounded(TableSource("t", pa.table({"x": column})), 6000)


def test_categories_count_for_their_text(tmp_path):
    codes = pa.array([0] * 9000 + [None] + [1] * 3000)
    table = pa.table({"x": pa.DictionaryArray.from_arrays(codes, ["b", TEXT])})
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (TableSource("t", table), open_file(tmp_path / "t.parquet")):
        texts = (rows.table["x"].cast(pa.string()) for rows in source.read({"x": "x"}))
        sizes = [pc.sum(pc.binary_length(one)).as_py() for one in texts]
        assert max(sizes) <= 32 * MIB
        assert sum(sizes) == 9000 + 3000 * len(TEXT)


def test_record_larger_than_a_batch_comes_alone():
    source = TableSource("t", pa.table({"x": ["a", "b" * 33 * MIB, "c"]}))
    assert [len(rows) for rows in source.read({"x": "x"})] == [1, 1, 1]


@pytest.mark.parametrize("group_rows", [500, 100_000])
def test_ordinary_rows_come_whole_and_in_large_batches(tmp_path, group_rows):
    random = np.random.default_rng(0)
    vectors = pa.FixedSizeListArray.from_arrays(random.random(90_000 * 4), 4)
    table = pa.table(
        {"a.b": SHORT, "x": random.random(90_000), "v": vectors, "a": [{"b": 1}] * 90_000}
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=group_rows)
    source = open_file(tmp_path / "t.parquet")
    read = [rows.table for rows in source.read({name: name for name in table.column_names})]
    assert pa.concat_tables(read).to_pydict() == table.to_pydict()
    assert len(read) <= 6
    assert sum(map(len, source.read({}))) == 90_000
