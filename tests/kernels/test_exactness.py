"""Every filter, on inputs made to defeat it, gives the oracle's rows and distances to the bit."""

import os
import subprocess
import sys

import numpy as np
import pytest

from knnscore_kernels import Index
from knnscore_kernels.contract import MAX_K

pytestmark = pytest.mark.filterwarnings("error")

METRICS = ["l1", "l2", "cosine"]
QUERIES = 24


def with_rows(table, rows, values):
    table[rows] = values
    return table


def shell(table, random):
    """Rows whose distances from the queries, by either norm, differ in float32's last bits."""
    signs = random.choice([-1, 1], table.shape)
    rows = random.permuted(np.tile(table[0], (len(table), 1)), axis=1) * signs
    rows *= 1 + 1e-5 * random.random((len(table), 1))
    return with_rows(rows, slice(QUERIES), table[:QUERIES] * 1e-9)


# Each reshapes a table of normal draws, whose first rows are the queries.
HARD_INPUTS = {
    "plain": lambda table, random: table,
    "grid of ties": lambda table, random: np.round(table) + 0.5,
    "grid of near ties": lambda table, random: (np.round(table) + 0.5) / 15,
    "two values": lambda table, random: np.sign(table),
    "few distinct rows": lambda table, random: table[random.integers(7, size=len(table))],
    "half the rows identical": lambda table, random: with_rows(table, slice(0, None, 2), 1.0),
    "nearly identical": lambda table, random: table[np.arange(len(table)) % 90] + table * 1e-7,
    "shell": shell,
    "huge offset": lambda table, random: table + 1e15,
    "two distant groups": lambda table, random: table + 1e7 * (table[:, :1] > 0),
    "unscaled columns": lambda table, random: table * np.logspace(-6, 9, table.shape[1]),
    "unscaled rows": lambda table, random: table * 10 ** random.uniform(-20, 20, (len(table), 1)),
    "heavy tails": lambda table, random: random.standard_cauchy(table.shape),
    "outlier": lambda table, random: with_rows(table, (-1, 0), 1e12),
    "largest outlier": lambda table, random: with_rows(table, -1, -np.finfo(float).max),
    "far queries": lambda table, random: with_rows(
        table, slice(QUERIES), table[:QUERIES] * np.geomspace(10, 1e30, QUERIES)[:, None]
    ),
    "farthest queries": lambda table, random: with_rows(table, (slice(QUERIES), 0), 1.7e308),
    "below float32": lambda table, random: table * 1e-60,
    "squares underflow": lambda table, random: table * 1e-162,
    "subnormal": lambda table, random: table * 1e-318,
    "above float32": lambda table, random: table * 1e60,
    "squares overflow": lambda table, random: table * 7e153,
    "sums overflow": lambda table, random: np.tanh(table) * 1.5e308,
}


@pytest.mark.parametrize("metric", METRICS)
def test_hard_inputs_are_exact(every_filter, assert_exact, metric):
    for seed, (name, reshape) in enumerate(HARD_INPUTS.items()):
        random = np.random.default_rng(seed)
        for rows, k in [(1000, 1), (1000, 7), (1000, 90), (9, 9)]:
            table = reshape(random.normal(size=(QUERIES + rows, 6)), random)
            try:
                assert_exact(table[QUERIES:], table[:QUERIES], k, metric)
            except AssertionError as error:
                pytest.fail(f"{name}, {rows} rows, k={k}: {error}")


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs_are_exact_where_tiles_are_skipped(use_filter, assert_exact, name):
    use_filter("sweep in regions")
    random = np.random.default_rng(0)
    table = HARD_INPUTS[name](random.normal(size=(QUERIES + 4000, 6)) * [9, 1, 1, 1, 1, 1], random)
    assert_exact(table[QUERIES:], table[:QUERIES], 7, "l2")


@pytest.mark.parametrize(
    ("name", "rows", "columns", "metric", "queries", "k"),
    [
        ("tree", 33_000, 2, "l2", 300, 5),  # Three levels of boxes.
        ("tree", 33_000, 2, "l2", 300, MAX_K),
        ("tree", 1_025, 41, "l1", 100, 24),  # Columns in several groups.
        ("plain", 33_000, 2, "l2", 300, MAX_K),
        ("plain", 2_100, 530, "cosine", 40, 5),
        ("plain", 70_000, 3, "l1", 40, 5),
        ("sweep", 2_100, 530, "l2", 40, 5),
        ("sweep", 2_100, 11, "l1", 2_600, 25),  # Several blocks and batches.
        ("sweep", 2_100, 11, "l1", 300, MAX_K),
        ("convolved sweep", 2_100, 130, "cosine", 2_600, 5),  # Several tiles and batches.
        ("convolved sweep", 2_100, 11, "l2", 100, 100),
        ("sweep across devices", 8_200, 11, "cosine", 40, 5),  # Several transfers.
    ],
)
def test_filters_settle_ordinary_data_at_every_size(
    use_filter, filters_alone, assert_exact, name, rows, columns, metric, queries, k
):
    use_filter(name)
    table = np.random.default_rng(rows).normal(size=(queries + rows, columns))
    assert_exact(table[queries:], table[:queries], k, metric)


def test_queries_ordered_for_the_cache_come_back_in_place(monkeypatch, filters_alone, assert_exact):
    monkeypatch.setattr("knnscore_kernels.tree._CACHED_BYTES", 0)
    table = np.random.default_rng(0).normal(size=(11_000, 3))
    assert_exact(table[:5000], table[5000:], 3, "l1")


@pytest.mark.parametrize("name", ["two values", "two distant groups", "outlier", "shell"])
def test_awkward_data_does_not_fall_back_on_measuring_every_row(filters_alone, assert_exact, name):
    random = np.random.default_rng(0)
    table = HARD_INPUTS[name](random.normal(size=(1000, 8)), random)
    assert_exact(table[QUERIES:], table[:QUERIES], 5, "l2")


def test_many_copies_of_many_tied_rows_come_in_row_order(assert_exact):
    random = np.random.default_rng(0)
    reference = random.integers(2, size=(40_000, 6)).astype(float)
    assert_exact(reference, np.full((40, 6), 0.5), MAX_K, "l1")


def test_rows_with_equal_hashes_stay_distinct(monkeypatch, assert_exact):
    monkeypatch.setattr("knnscore_kernels.points.hashes_of", lambda rows: np.zeros(len(rows), int))
    table = np.random.default_rng(0).integers(3, size=(500, 2)).astype(float)
    assert_exact(table[50:], table[:50], 70, "l2")


@pytest.mark.parametrize("columns", [7, 16])
@pytest.mark.parametrize(("metric", "name"), [("l1", "cityblock"), ("l2", "euclidean")])
def test_distances_have_the_same_bits_as_scipy(metric, name, columns):
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    table = np.random.default_rng(0).normal(size=(400, columns))
    distances, _ = Index(table[100:], metric).search(table[:100], 300)
    np.testing.assert_array_equal(distances, np.sort(cdist(table[:100], table[100:], name)))


def test_cosine_distance_is_one_less_the_cosine():
    distances, rows = Index([[0, 2], [-5, 0], [3, 4], [7, 0]], "cosine").search([[0.5, 0]], 4)
    assert rows.tolist() == [[3, 2, 0, 1]]
    np.testing.assert_allclose(distances, [[0, 0.4, 1, 2]], rtol=1e-15)


@pytest.mark.parametrize(
    "flags",
    [
        "--xla_cpu_max_isa=AVX2",
        # As when XLA has read its flags before the kernel could add to them.
        "--xla_cpu_max_isa=SSE4_2 "
        "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1024",
    ],
)
def test_older_processors_and_other_flags_give_the_same_answers(flags):
    script = """
import numpy as np
from knnscore_kernels import Index, small
from oracle import nearest
small._BUDGET_SECONDS = -1
for columns, metric in [(5, "l2"), (130, "l2"), (130, "l1")]:
    table = np.round(np.random.default_rng(0).normal(size=(1500, columns))) / 15
    found = Index(table[20:], metric).search(table[:20], 5)
    np.testing.assert_array_equal(found, nearest(table[20:], table[:20], 5, metric))
"""
    environment = {**os.environ, "XLA_FLAGS": flags, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
