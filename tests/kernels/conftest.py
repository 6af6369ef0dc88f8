from collections import Counter

import numpy as np
import pytest

from knnscore_kernels import (
    Index,
    comparisons,
    compiled,
    convolution,
    filters,
    plan,
    projection,
    regions,
    small,
    sweep,
)
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.tiles import Tiles
from knnscore_kernels.xla import CPU
from oracle import nearest

FILTERS = {
    "tree": lambda points, norm, ranks: Boxes.over(points, norm, "float32", ranks),
    "float64 tree": lambda points, norm, ranks: Boxes.over(points, norm, "float64", ranks),
    "plain": plan.arrange,
    "sweep": Tiles.over,
    "sweep without int8": Tiles.over,
    "projected sweep": Tiles.over,
    "sweep in regions": Tiles.over,
    "convolved sweep": Tiles.over,
    "sweep across devices": Tiles.over,
}


@pytest.fixture(autouse=True)
def compiled_filters(monkeypatch):
    """These tests' searches are small, and would otherwise all be left to the plain filter."""
    monkeypatch.setattr(small, "_BUDGET_SECONDS", -1)
    monkeypatch.setattr(small, "_spent", Counter())


@pytest.fixture
def use_filter(monkeypatch):
    """Makes every index start with the named filter."""

    def use(name):
        monkeypatch.setattr(plan, "arrange", FILTERS[name])
        monkeypatch.setattr(convolution, "is_best", lambda *_: name == "convolved sweep")
        if name == "convolved sweep":
            if not convolution.is_right():
                pytest.skip("this TensorFlow has no oneDNN")
            monkeypatch.setattr(sweep, "_FULL_ENOUGH", 0)
        if name == "plain":
            monkeypatch.setattr(small, "_BUDGET_SECONDS", np.inf)
        if name == "sweep in regions":
            monkeypatch.setattr(regions, "_FEWEST_ROWS", 0)
            monkeypatch.setattr(regions, "_WORTHWHILE", 2)
        speedup = 4 * (name != "sweep without int8")
        monkeypatch.setattr(comparisons, "_int8_speedup", lambda _: speedup)
        if name == "sweep across devices":
            # The CPU stands in for the accelerator: the same calls, on one device.
            monkeypatch.setattr(compiled, "find_accelerator", lambda: CPU)
        if name == "projected sweep":
            # Half of the tests' usual six columns, whatever that costs.
            monkeypatch.setattr(projection, "_WIDTHS", (3,))
            monkeypatch.setattr(projection, "_FEWEST_ROWS", 300)
            monkeypatch.setattr(projection, "_WORTHWHILE", 1e9)
            monkeypatch.setattr(
                sweep, "best_sketches", lambda tiles, *_: tiles.projected or tiles.full
            )

    return use


@pytest.fixture(params=FILTERS)
def every_filter(request, use_filter):
    use_filter(request.param)


@pytest.fixture
def filters_alone(monkeypatch):
    """Fails a search that falls back on measuring every row, which would hide a broken filter."""
    monkeypatch.setattr(
        filters.Filters, "_answer_directly", lambda *_: pytest.fail("no filter settled a query")
    )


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
