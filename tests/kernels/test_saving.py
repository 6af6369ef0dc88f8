"""An index is a few plain arrays, which give the same answers from a read-only mapped file."""

import inspect
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from knnscore_kernels import Index, filters, sweep, tree
from knnscore_kernels.scaling import Scaling
from knnscore_kernels.xla import as_tensor
from oracle import nearest


def mapped(index, folder):
    """The description and arrays of an index, after a trip through JSON and read-only files."""
    description, arrays = index.export()
    for name, array in arrays.items():
        assert array.flags.c_contiguous
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    return json.loads(json.dumps(description, allow_nan=False)), {
        name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in arrays
    }


def low_rank(rows, columns, dtype, seed=0):
    random = np.random.default_rng(seed)
    basis = np.random.default_rng(0).normal(size=(max(columns // 30, 3), columns))
    noise = random.standard_normal((rows, columns), np.float32) / 50
    return (random.normal(size=(rows, len(basis))) @ basis + noise).astype(dtype)


def traced(call):
    """What a call returns, the bytes that it leaves allocated, and their peak."""
    tracemalloc.start()
    try:
        return call(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_a_mapped_index_is_exact(every_filter, assert_nearest, tmp_path, metric):
    random = np.random.default_rng(0)
    table = random.integers(1, 5, size=(1020, 6)).astype(np.float32)
    ranks, within = random.integers(3, size=1000), np.sort(random.integers(4, size=(20, 2)))
    index = Index.restore(*mapped(Index(table[20:], metric, ranks=ranks), tmp_path))
    assert_nearest(index, table[20:], table[:20], 7, metric, 30, ranks, within)


def test_categories_survive_scaling_and_saving(tmp_path):
    table = np.array([[10, 0], [14, 1], [30, 0]], np.int8)
    scaling = Scaling(np.array([10.0, 0]), np.array([4.0, 1]), np.array([2.0, 1]))
    built = Index(table, "l1", categories={1: 5}, scaling=scaling)
    index = Index.restore(*mapped(built, tmp_path))
    assert [part.tolist() for part in index.search([[3, 0]], 3)] == [[[3, 6, 7]], [[0, 1, 2]]]
    assert index.rows([1]).tolist() == [[2, 1]]


@pytest.mark.parametrize(("rows", "columns"), [(300_000, 8), (12_000, 200)])
def test_restoring_and_searching_copy_no_rows(tmp_path, rows, columns):
    table = low_rank(rows, columns, np.float32)
    built = Index(table, "cosine")
    strangers = np.random.default_rng(1).normal(size=(20, columns))
    expected = [built.search(queries, 3) for queries in (table[:20], strangers)]
    saved = mapped(built, tmp_path)
    index, _, peak = traced(lambda: Index.restore(*saved))
    assert peak < 100_000
    found, kept, _ = traced(lambda: [index.search(each, 3) for each in (table[:20], strangers)])
    np.testing.assert_array_equal(found, expected)
    assert kept < 100_000


def test_a_tensor_shares_a_read_only_mapping(tmp_path):
    np.save(tmp_path / "values.npy", np.arange(100))
    values = np.load(tmp_path / "values.npy", mmap_mode="r")
    assert np.shares_memory(np.asarray(memoryview(as_tensor(values))), values)
    assert not values.flags.writeable


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "metric", "limit"),
    [
        (2**17 + 1, 16, np.float64, "l2", 1.65),
        (2**17 + 1, 16, np.float32, "l2", 2.3),
        (2**13 + 1, 768, np.float32, "l2", 1.45),
        (2**13 + 1, 768, np.float32, "cosine", 1.45),
    ],
)
def test_the_arrays_are_little_larger_than_the_rows(rows, columns, dtype, metric, limit):
    table = low_rank(rows, columns, dtype)
    table[5] = table[4]
    _, arrays = Index(table, metric).export()
    assert sum(array.nbytes for array in arrays.values()) < limit * table.nbytes


@pytest.mark.parametrize(("rows", "columns"), [(300_000, 16), (30_000, 768)])
def test_building_takes_less_than_three_times_the_rows(rows, columns):
    table = low_rank(rows, columns, np.float32)
    scaling = Scaling(*np.full((3, columns), 2.0))
    _, _, peak = traced(lambda: Index(table, scaling=scaling))
    assert peak < 3 * table.nbytes


def test_building_needs_no_tensorflow_and_gives_the_same_bytes_on_any_number_of_cores():
    script = f"""
import os, sys
if sys.argv[1] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import hashlib, json, pickle
import numpy as np
from knnscore_kernels import Index
{inspect.getsource(low_rank)}
for shape in [(300_000, 16), (3000, 128), (7000, 768)]:
    index = pickle.loads(pickle.dumps(Index(low_rank(*shape, np.float32))))
    description, arrays = index.export()
    print(json.dumps(description), [hashlib.sha256(each).hexdigest() for each in arrays.values()])
assert "tensorflow" not in sys.modules
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    one, several = (
        subprocess.check_output(
            [sys.executable, "-c", script, threads],
            env=environment | {"OPENBLAS_NUM_THREADS": threads},
        )
        for threads in ("1", "4")
    )
    assert one == several


@pytest.mark.parametrize(("name", "search"), [("tree", tree._search), ("sweep", sweep._sweep)])
def test_shards_of_about_one_size_share_a_compilation(use_filter, name, search):
    use_filter(name)
    before = len(search.variants)
    for seed, (rows, copies) in enumerate([(40_500, 0), (40_200, 100), (41_000, 9000)]):
        table = np.random.default_rng(seed).normal(size=(rows, 12))
        table[:copies] = table[-1]
        found = Index(table).search(table[-9:], 2)
        np.testing.assert_array_equal(found, nearest(table, table[-9:], 2, "l2"))
    assert len(search.variants) - before == 1


def test_a_process_keeps_one_float64_tree_at_most(filters_alone):
    random = np.random.default_rng(0)
    table = random.normal(size=(3000, 3)) + 1e9 * (random.random((3000, 1)) < 0.4)
    indexes = [Index(table) for _ in range(3)]
    for index in indexes:
        np.testing.assert_array_equal(index.search(table, 2), nearest(table, table, 2, "l2"))
        assert list(filters._precise) == [index._filters]


def test_damaged_or_newer_parts_are_refused():
    description, arrays = Index(np.eye(3)).export()
    with pytest.raises(ValueError, match="has format 99"):
        Index.restore(description | {"format": 99}, arrays)
    for name, array in arrays.items():
        with pytest.raises(ValueError, match=f"{name} is not the one"):
            Index.restore(description, arrays | {name: array[1:]})
        with pytest.raises(ValueError, match="incomplete"):
            Index.restore(description, {key: arrays[key] for key in arrays if key != name})
