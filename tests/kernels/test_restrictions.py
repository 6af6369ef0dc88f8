"""Categories and ranges of rank, against distances worked out directly."""

import pickle

import numpy as np
import pytest

from knnscore_kernels import Index
from knnscore_kernels.contract import MAX_CODE
from oracle import nearest


def nearest_in_range(reference, queries, k, metric, ranks, within):
    distances, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1)
    for query, (low, high) in enumerate(within):
        eligible = np.flatnonzero((low <= ranks) & (ranks < high))
        if count := min(k, len(eligible)):
            found = nearest(reference[eligible], queries[query, None], count, metric)
            distances[query, :count], rows[query, :count] = found[0], eligible[found[1]]
    return distances, rows


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize(("columns", "grid"), [(3, False), (3, True), (160, False)])
@pytest.mark.parametrize("groups", [1, 7, 900])
def test_neighbours_are_the_nearest_within_each_range(metric, columns, grid, groups):
    random = np.random.default_rng(groups)
    points = random.normal(size=(3100, columns))
    points = np.ceil(np.abs(points) * 2) if grid else points
    reference, queries = points[100:], points[:100]
    group = random.integers(groups, size=3000)
    ranks = group * 50 + random.integers(50, size=3000)
    low = random.integers(groups, size=100) * 50
    within = np.column_stack([low, low + random.integers(51, size=100)])
    index = pickle.loads(pickle.dumps(Index(reference, metric, ranks=ranks, groups=group)))
    for k in (1, 6, 70):
        expected = nearest_in_range(reference, queries, k, metric, ranks, within)
        np.testing.assert_array_equal(index.search(queries, k, within), expected)


@pytest.mark.parametrize("metric", ["l1", "l2"])
@pytest.mark.parametrize("weight", [0, 1e-30, 0.3, 1e30])
def test_category_adds_its_weight_in_its_columns_place(metric, weight):
    random = np.random.default_rng(0)
    points = random.random((3200, 4)) + 1e6
    points[:, 1] = random.integers(4, size=3200)
    points[:, 2] = MAX_CODE - random.integers(500, size=3200)
    points[:20, 1] = -1
    reference, queries = points[200:], points[:200]
    total = 0
    for column in range(4):
        gaps = np.abs(queries[:, column, None] - reference[:, column])
        gaps = {1: (gaps > 0) * weight, 2: (gaps > 0) * 0.7}.get(column, gaps)
        total = total + (gaps if metric == "l1" else gaps * gaps)
    direct = total if metric == "l1" else np.sqrt(total)
    distances, rows = Index(reference, metric, categories={1: weight, 2: 0.7}).search(queries, 5)
    np.testing.assert_array_equal(rows, np.argsort(direct, kind="stable")[:, :5])
    np.testing.assert_array_equal(distances, np.sort(direct)[:, :5])


@pytest.mark.parametrize(("rows", "columns"), [(3, 1), (40, 8), (1100, 3), (1100, 16)])
def test_reference_may_be_all_categories(rows, columns):
    codes = np.random.default_rng(0).integers(50, size=(rows + 60, columns))
    reference, queries = codes[60:], codes[:60]
    direct = (queries[:, None] != reference).sum(axis=2)
    index = Index(reference, "l1", categories=dict.fromkeys(range(columns), 1))
    distances, found = index.search(queries, 3)
    np.testing.assert_array_equal(found, np.argsort(direct, kind="stable")[:, :3])
    np.testing.assert_array_equal(distances, np.sort(direct)[:, :3])


@pytest.mark.parametrize(
    ("options", "within", "message"),
    [
        ({"categories": {0: 1}}, None, "whole numbers"),
        ({"categories": {1: 1}, "metric": "cosine"}, None, "no cosine"),
        ({"ranks": [0]}, None, "shape"),
        ({"ranks": [0, 1]}, None, "needs it"),
        ({"ranks": [0, 1]}, [[1, 0]], "ends before"),
        ({}, [[0, 1]], "with ranks"),
    ],
)
def test_misuse_is_refused(options, within, message):
    with pytest.raises(ValueError, match=message):
        Index([[0.5, 1], [1, 2]], **options).search([[1, 1]], 1, within)
