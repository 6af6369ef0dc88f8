import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knnscore_kernels import Index, sweep, tree
from knnscore_kernels.contract import MAX_K
from oracle import nearest

TABLE = np.random.default_rng(0).normal(size=(900, 4))


def column(*values):
    return np.array(values, float)[:, None]


def test_a_tie_goes_to_the_earlier_row():
    distances, rows = Index(column(3, 7)).search(column(5), 1)
    assert (distances.tolist(), rows.tolist()) == ([[2]], [[0]])


def test_identical_rows_come_in_order():
    _, rows = Index(np.ones((400, 2))).search([[1, 1], [8, -3]], 3)
    assert rows.tolist() == [[0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("company", [0, 5000])
@pytest.mark.parametrize(
    ("reference", "query"),
    [((50_003, 50_001, -50_000), 50_000), ((1_700_000_003, 1_700_000_001, 0), 1_700_000_000)],
)
def test_large_values_keep_their_small_gaps(reference, query, company):
    queries = column(query, *np.linspace(-1e9, 1e9, company))
    distances, rows = Index(column(*reference)).search(queries, 1)
    assert (distances[0, 0], rows[0, 0]) == (1, 1)


def test_an_outlier_far_queries_and_duplicates_are_exact_in_bounded_memory():
    random = np.random.default_rng(0)
    reference = 1 + random.normal(size=(20_000, 4)) / 100
    reference[::2] = 1
    reference[77, 0] = 1e12
    queries = 1 + random.normal(size=(3000, 4)) * 10 ** random.uniform(-4, 8, (3000, 1))
    index = Index(reference)
    index.search(queries, 1)  # Compiles before memory is traced.
    tracemalloc.start()
    found = index.search(queries, 50)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(found, nearest(reference, queries, 50, "l2"))
    assert peak < 64 << 20  # All 60 million distances would take 458 MiB.


@pytest.mark.parametrize(("name", "search"), [("tree", tree._search), ("sweep", sweep._sweep)])
def test_batch_sizes_and_k_share_two_compilations_at_most(use_filter, name, search):
    use_filter(name)
    index = Index(TABLE)
    _, expected = nearest(TABLE, TABLE[:300] + 0.1, 20, "l2")
    before = len(search.variants)
    for size in range(1, 301):
        k = 1 + size % 20
        np.testing.assert_array_equal(index.search(TABLE[:size] + 0.1, k)[1], expected[:size, :k])
    assert len(search.variants) - before <= 2


def test_small_references_share_a_compilation():
    before = len(tree._search.variants)
    for rows, columns in [(1, 1), (30, 2), (500, 3), (900, 4)]:
        Index(TABLE[:rows, :columns], "l1").search(TABLE[:5, :columns], 1)
    assert len(tree._search.variants) - before <= 1


def test_no_queries_give_empty_answers():
    distances, rows = Index(TABLE).search(np.empty((0, 4)), 3)
    assert (distances.shape, distances.dtype) == ((0, 3), np.float64)
    assert (rows.shape, rows.dtype) == ((0, 3), np.int64)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda table: table[::-2, ::-1],
        lambda table: table.astype(np.float32),
        lambda table: (table * 100).astype(np.int16),
        lambda table: table.astype(">f8"),
    ],
)
def test_any_layout_and_number_type_is_read_but_never_written(assert_exact, convert, metric):
    table = convert(TABLE.copy())
    table.flags.writeable = False
    assert_exact(table, table[:40], 3, metric)


def test_changing_the_reference_afterwards_changes_no_answer():
    reference = TABLE.copy()
    index = Index(reference)
    reference[:] = 0
    np.testing.assert_array_equal(index.search(TABLE, 2), nearest(TABLE, TABLE, 2, "l2"))


def test_an_index_pickles():
    index = pickle.loads(pickle.dumps(Index(TABLE, "cosine")))
    np.testing.assert_array_equal(index.search(TABLE, 2), nearest(TABLE, TABLE, 2, "cosine"))


@pytest.mark.parametrize("threads", [1, 3])
def test_searches_from_many_threads_do_not_disturb_each_other(threads):
    index = Index(TABLE, "l1", threads)
    batches = np.random.default_rng(1).normal(size=(4, 9000, 4))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(index.search, batches, range(1, 5)))
    for k, (queries, answers) in enumerate(zip(batches, found, strict=True), 1):
        np.testing.assert_array_equal(answers, nearest(TABLE, queries, k, "l1"))


def spoiled(value):
    table = TABLE.copy()
    table[800, 2] = value
    return table


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(spoiled(np.nan)), "row 800, column 2 of the reference is nan"),
        (
            lambda: Index(TABLE).search(spoiled(-np.inf), 1),
            "row 800, column 2 of the queries is -inf",
        ),
        (lambda: Index(TABLE[0]), r"shape \[rows, columns\], not \(4,\)"),
        (lambda: Index(TABLE[:0]), "needs a row and a column"),
        (lambda: Index(TABLE[:, :0]), "needs a row and a column"),
        (lambda: Index(np.zeros((1, 2**20 + 1))), "the limit is 1048576"),
        (lambda: Index([["a"]]), "must hold real numbers"),
        (lambda: Index(TABLE, "l3"), "choose one of l1, l2, cosine"),
        (lambda: Index(TABLE, threads=0), "threads is 0"),
        (lambda: Index(TABLE).search(TABLE[:, :3], 1), "3 columns, but the reference has 4"),
        (lambda: Index(TABLE).search(TABLE, 0), "k is 0"),
        (lambda: Index(TABLE).search(TABLE, 901), "only 900 rows"),
        (lambda: Index(TABLE).search(TABLE, MAX_K + 1), f"from 1 to {MAX_K}"),
        (lambda: Index([[1, 2], [0, 0]], "cosine"), "row 1 of the reference is all zeros"),
        (
            lambda: Index([[1, 2]], "cosine").search([[0, 0]], 1),
            "row 0 of the queries is all zeros",
        ),
    ],
)
def test_bad_input_is_refused_with_its_reason(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_contract_imports_neither_tensorflow_nor_numpy():
    script = (
        "import sys, knnscore_kernels.contract; assert not {'numpy', 'tensorflow'} & {*sys.modules}"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"categories": {0: 1.0}}])
def test_a_reference_that_is_not_copied_is_not_changed(options):
    reference = np.random.default_rng(0).integers(1, 9, size=(200, 3)).astype(float)
    reference.flags.writeable = False
    found, expected = (
        Index(reference, copy=copy, **options).search(reference, 4) for copy in (False, True)
    )
    np.testing.assert_array_equal(found, expected)
