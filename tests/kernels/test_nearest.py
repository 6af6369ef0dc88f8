"""`Index.nearest` gives every point that ties with the k-th row, as the oracle finds them."""

import numpy as np
import pytest

from knnscore_kernels import Index
from knnscore_kernels.contract import MAX_K


def test_copies_count_as_rows_and_ties_are_all_listed():
    index = Index([[5], [3], [5], [7], [9], [3], [5]], "l1")
    assert [part.tolist() for part in index.copies] == [[0, 2, 6, 1, 5, 3, 4], [0, 3, 5, 6, 7]]
    for k, most, expected in [
        (3, 9, [[1], [1], [0], [0]]),
        (4, 9, [[3], [3], [0, 2, 2], [0, 1, 2]]),
        (99, 99, [[4], [4], [0, 2, 2, 4], [0, 1, 2, 3]]),
    ]:
        assert [part.tolist() for part in index.nearest([[5]], k, most=most)] == expected


def test_ties_past_the_most_are_counted_but_not_listed():
    index = Index([[0, 1], [1, 0], [5, 5], [-1, 0], [0, -1]])
    assert index.copies is None
    found = index.nearest([[0, 0], [5, 4]], 1, most=2)
    assert [part.tolist() for part in found] == [[4, 1], [2, 1], [1, 1, 1], [0, 1, 2]]


def test_no_queries_find_nothing():
    assert [len(part) for part in Index([[1]]).nearest(np.empty((0, 1)), 1, most=1)] == [0] * 4


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("levels", [2, 5, 10**6])
@pytest.mark.parametrize("ranked", [False, True])
def test_points_are_the_oracles(assert_nearest, metric, levels, ranked):
    random = np.random.default_rng(levels)
    table = random.integers(levels, size=(1540, 6)) + 1.0
    reference, queries = table[40:], table[:40]
    queries[0] = 1.5
    ranks = random.integers(30, size=1500) if ranked else None
    within = np.sort(random.integers(31, size=(40, 2))) if ranked else None
    index = Index(reference, metric, ranks=ranks)
    for k, most in [(1, 1), (5, 8), (70, 2000), (MAX_K + 1, MAX_K + 1), (5000, 5000)]:
        assert_nearest(index, reference, queries, k, metric, most, ranks, within)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0, "most": 1}, "k is 0"),
        ({"k": 2, "most": 1}, "`most`, which is 1"),
        ({"k": 1, "most": 1, "reach": [1, 2]}, "for each query"),
        ({"k": 1, "most": 1, "reach": [np.nan]}, "0 or more"),
    ],
)
def test_misuse_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Index([[1], [2]]).nearest([[1]], **options)
