"""A small search compiles nothing, and many small searches come to be compiled."""

import os
import subprocess
import sys

import numpy as np
import pytest

from knnscore_kernels import Index, filters, plain, small
from oracle import nearest


def test_a_thousand_queries_against_ten_thousand_rows_compile_nothing():
    script = """
import sys
import numpy as np
from knnscore_kernels import Index, xla
xla.Compiled.__call__ = None
for columns, metric in [(10, "l2"), (8, "l1"), (100, "cosine")]:
    table = np.random.default_rng(0).normal(size=(10_000, columns))
    assert (Index(table, metric).search(table[:1000], 5)[1][:, 0] == np.arange(1000)).all()
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_small_searches_of_like_indexes_add_up_to_a_compilation(monkeypatch):
    monkeypatch.setattr(small, "_BUDGET_SECONDS", 0.003)
    used, first = [], filters.Filters.first
    monkeypatch.setattr(
        filters.Filters, "first", lambda *args: used.append(first(*args)) or used[-1]
    )
    for seed in range(5):
        table = np.random.default_rng(seed).normal(size=(500, 3))
        np.testing.assert_array_equal(
            Index(table).search(table[:9], 2), nearest(table, table[:9], 2, "l2")
        )
    assert [type(each).__name__ for each in used] == ["Plain"] * 3 + ["Tree"] * 2


@pytest.mark.parametrize(("metric", "expected"), [("l1", [3, 5, 9]), ("l2", [3, 17**0.5, 41**0.5])])
def test_a_category_counts_its_weight(use_filter, filters_alone, metric, expected):
    use_filter("plain")
    index = Index([[5, 7], [1, 0], [3, 2]], metric, categories={1: 4})
    distances, rows = index.search([[0, 2]], 3)
    assert (distances.tolist(), rows.tolist()) == ([expected], [[2, 1, 0]])


def test_products_without_their_error_lose_neighbours(monkeypatch, use_filter, assert_exact):
    use_filter("float64 tree")  # Its frame adds too little error to hide theirs.
    monkeypatch.setattr(small, "_BUDGET_SECONDS", np.inf)
    random = np.random.default_rng(0)
    table = random.normal(size=(1000, 6)) + 3e7 * (random.random((1000, 1)) < 0.3)
    assert_exact(table[200:], table[:200], 5, "l2")
    monkeypatch.setattr(plain, "_product_error", lambda _: 0)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_exact(table[200:], table[:200], 5, "l2")
