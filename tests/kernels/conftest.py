import numpy as np
import pytest

from knnscore_kernels import Index, plan, projection, sketches
from knnscore_kernels.sweep import Sweep
from knnscore_kernels.tree import Tree
from knnscore_kernels.xla import CPU
from oracle import nearest

FILTERS = {
    "tree": lambda rows, norm, limits: Tree(rows, norm, np.float32, limits),
    "float64 tree": lambda rows, norm, limits: Tree(rows, norm, np.float64, limits),
    "sweep": lambda rows, norm, limits: Sweep(rows, norm, ranks=limits.ranks),
    "sweep without int8": lambda rows, norm, limits: Sweep(rows, norm, ranks=limits.ranks),
    "projected sweep": lambda rows, norm, limits: Sweep(rows, norm, ranks=limits.ranks),
    # The CPU stands in for the accelerator: the same calls, on one device.
    "sweep across devices": lambda rows, norm, limits: Sweep(rows, norm, CPU, limits.ranks),
}


@pytest.fixture
def use_filter(monkeypatch):
    """Makes every index start with the named filter."""

    def use(name):
        monkeypatch.setattr(plan, "choose_filter", FILTERS[name])
        monkeypatch.setattr(sketches, "_int8_speedup", lambda _: 4 * (name != "sweep without int8"))
        if name == "projected sweep":
            # Half of the tests' usual six columns, whatever that costs.
            monkeypatch.setattr(projection, "_WIDTHS", (3,))
            monkeypatch.setattr(projection, "_FEWEST_ROWS", 300)
            monkeypatch.setattr(projection, "_WORTHWHILE", 1e9)
            monkeypatch.setattr(projection.Forecast, "pays", lambda *_: True)

    return use


@pytest.fixture(params=FILTERS)
def every_filter(request, use_filter):
    use_filter(request.param)


@pytest.fixture
def assert_exact():
    def check(reference, queries, k, metric):
        distances, rows = Index(reference, metric).search(queries, k)
        expected_distances, expected_rows = nearest(reference, queries, k, metric)
        np.testing.assert_array_equal(rows, expected_rows, strict=True)
        np.testing.assert_array_equal(distances, expected_distances, strict=True)

    return check


@pytest.fixture
def assert_nearest():
    """Checks `nearest` without a reach, and with reaches at and just under a near row."""

    def check(index, reference, queries, k, metric, most, ranks=None, within=None):
        distances, rows = nearest(reference, queries, len(reference), metric)
        first_rows = np.arange(len(reference))
        if index.copies is not None:
            first_rows = index.copies.rows[index.copies.starts[:-1]]
        near = distances[np.arange(len(queries)), np.arange(len(queries)) % 9]
        for reach in (np.full(len(queries), np.inf), near, np.nextafter(near, 0)):
            counts, sizes, listed, points = [], [], [], []
            for query, (to_rows, order) in enumerate(zip(distances, rows, strict=True)):
                kept = to_rows <= reach[query]
                if ranks is not None:
                    kept &= (within[query, 0] <= ranks[order]) & (ranks[order] < within[query, 1])
                kept &= to_rows <= to_rows[kept][:k].max(initial=0)
                kept &= np.isin(order, first_rows)
                counts.append(kept.sum())
                sizes.append(min(kept.sum(), most))
                listed.extend(to_rows[kept][:most])
                points.extend(np.searchsorted(first_rows, order[kept][:most]))
            found = index.nearest(queries, k, within, most=most, reach=reach)
            for part, expected in zip(found, (counts, sizes, listed, points), strict=True):
                np.testing.assert_array_equal(part, expected)

    return check
