"""Rows stay in the type that they came in, and answer as their scaled float64 forms would."""

import numpy as np
import pytest

from knnscore_kernels import Index
from knnscore_kernels.scaling import Scaling
from oracle import nearest

pytestmark = pytest.mark.filterwarnings("error")


def scaled(table, scaling):
    wide = table.astype(np.float64)
    return wide if scaling is None else (wide - scaling.offset) / scaling.spread * scaling.weight


def some_scaling(random, columns):
    offset, spread, weight = random.uniform(0.1, 9, (3, columns))
    return Scaling(offset, spread, weight * (np.arange(columns) != 2))


@pytest.mark.parametrize("name", ["tree", "sweep"])
@pytest.mark.parametrize(
    ("dtype", "metric"),
    [
        *((dtype, metric) for dtype in ("f4", "f8") for metric in ("l1", "l2", "cosine")),
        *[("f2", "cosine"), ("u1", "l2"), ("i8", "l1"), ("?", "l1"), (">f4", "l2")],
    ],
)
def test_scaled_rows_of_any_type_are_exact_and_come_back(use_filter, name, dtype, metric):
    use_filter(name)
    random = np.random.default_rng(0)
    table = (random.uniform(0, 99, (1000, 6)) * (random.random((1000, 6)) < 0.9)).astype(dtype)
    table[::9] = table[1]
    for scaling in (None, some_scaling(random, 6)):
        wide = scaled(table, scaling)
        queries = wide[:30] + random.normal(size=(30, 6))
        expected = nearest(wide, queries, 5, metric)
        index = Index(table, metric, scaling=scaling)
        np.testing.assert_array_equal(index.search(queries, 5), expected)

        np.testing.assert_array_equal(index.rows(np.arange(30)), wide[:30], strict=True)
        assert not index.search(index.rows(np.arange(30)), 1)[0].any()

        rows, left = index.stored_rows()
        assert rows.dtype == table.dtype.newbyteorder("=")
        np.testing.assert_array_equal(scaled(rows, left), wide)
        again = Index(rows, metric, scaling=left)
        np.testing.assert_array_equal(again.search(queries, 5), expected)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_extreme_float32_rows_and_scalings_are_exact(use_filter, metric):
    use_filter("sweep")
    random = np.random.default_rng(0)
    draws = random.normal(size=(1000, 6))
    ones, steep = np.ones(6), np.logspace(-60, 60, 6)
    for table, scaling in [
        (np.tanh(draws) * 3.4e38, None),
        (draws * 1e-41, None),
        (draws * 1e-37, Scaling(0 * ones, 1e-37 * ones, ones)),
        (draws * np.logspace(-44, 30, 6), None),
        (draws * 10 ** random.uniform(-40, 37, (1000, 1)), None),
        (draws + 1e6, None),
        (draws + 1e6, Scaling(1e6 * ones + 0.01, ones, ones)),
        (draws, Scaling(1e15 * ones, 3 * ones, ones)),
        (draws, Scaling(1e60 * ones, ones, ones)),
        (draws, Scaling(ones, steep, ones)),
        (draws, Scaling(ones, steep, -steep)),
        (draws, Scaling(ones, 1e300 * ones, 1e-20 * ones)),
    ]:
        narrow = table.astype(np.float32)
        with np.errstate(under="ignore"):
            wide = scaled(narrow, scaling)
        found = Index(narrow[24:], metric, scaling=scaling).search(wide[:24], 5)
        np.testing.assert_array_equal(found, nearest(wide[24:], wide[:24], 5, metric))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index([[1]], scaling=Scaling([0], [0], [1])), "spread must not be 0"),
        (lambda: Index([[1]], scaling=Scaling([0, 0], [1], [1])), "1 finite numbers"),
        (lambda: Index([[9]], scaling=Scaling([0], [1e-308], [1])), "reference is inf"),
        (lambda: Index([[1]], "cosine", scaling=Scaling([1], [1], [1])), "all zeros"),
        (lambda: Index([[1]]).rows([1]), "no row 1"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
