"""An L2 sweep skips the tiles of clusters that are out of reach, and never a neighbour's."""

from dataclasses import replace

import numpy as np
import pytest

from knnscore_kernels import Index, convolution, regions, sweep
from knnscore_kernels.regions import Draft, Regions


def clusters(rows, columns, count, spread, seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(scale=spread, size=(count, columns))
    return centres[random.integers(count, size=rows)] + random.standard_t(3, (rows, columns))


def test_only_clustered_l2_references_get_regions():
    def has_regions(table, metric):
        return any("regions" in name for name in Index(table, metric).export()[1])

    table = clusters(17_000, 130, 12, spread=4)
    assert has_regions(table, "l2")
    assert has_regions(table, "cosine")
    assert not has_regions(table, "l1")
    assert not has_regions(clusters(17_000, 130, 1, spread=4), "l2")


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_most_tiles_are_skipped_and_no_neighbour_is(
    use_filter, filters_alone, assert_exact, monkeypatch, metric
):
    use_filter("sweep in regions")
    table = clusters(12_300, 6, 12, spread=40)
    seen, least_scores = [], Regions.least_scores
    monkeypatch.setattr(
        Regions, "least_scores", lambda *args: seen.append(least_scores(*args)) or seen[-1]
    )
    assert_exact(table[300:], table[:300], 5, metric)
    assert (seen[0][:11, :300] > 0).mean() > 0.5


def test_ranks_and_a_reach_hold_across_regions(use_filter, assert_nearest):
    use_filter("sweep in regions")
    random, table = np.random.default_rng(0), np.round(clusters(5030, 6, 5, spread=20))
    ranks, within = (
        np.argsort(np.argsort(table[30:, 0])),
        np.sort(random.integers(5000, size=(30, 2))),
    )
    index = Index.restore(*Index(table[30:], ranks=ranks).export())
    assert_nearest(index, table[30:], table[:30], 7, "l2", 30, ranks, within)


def test_a_batch_too_small_for_a_convolution_still_skips_tiles(
    use_filter, assert_exact, monkeypatch
):
    use_filter("sweep in regions")
    monkeypatch.setattr(convolution, "is_best", lambda *_: True)
    monkeypatch.setattr(sweep, "_VISITED_TO_CONVOLVE", 0)
    table = clusters(5100, 6, 5, spread=20)
    assert_exact(table[100:], table[:100], 5, "l2")


def holds_on_a_line(columns, size):
    """On a line the bound is as tight as can be, and far out the products cancel."""
    random = np.random.default_rng(columns)
    along = random.uniform(0, 100, (400, 1)) + 1e4
    rows = (along * random.normal(size=columns) * size).astype(np.float32)
    with np.errstate(all="ignore"):
        found, homes = Draft(rows[:20], np.inf, 1).divide(rows[200:], np.asarray)
        least = found.least_by_region(rows[:200])
    true = np.square(rows[:200, None].astype(float) - rows[200:]).sum(axis=2)
    return (least[:, homes] <= true).all()


@pytest.mark.parametrize("columns", [1, 10, 300])
@pytest.mark.parametrize("size", [1e-30, 1e-22, 1, 1e5])
def test_no_point_is_nearer_than_its_region(columns, size):
    assert holds_on_a_line(columns, size)


def test_the_bound_fails_without_the_rounding_of_products(monkeypatch):
    monkeypatch.setattr(regions, "_product_error", lambda _: 0)
    assert not holds_on_a_line(10, 1)


def test_overstating_the_gaps_loses_neighbours(use_filter, assert_exact, monkeypatch):
    use_filter("sweep in regions")
    table = np.random.default_rng(0).random((9000, 6)) * [1, 0, 0, 0, 0, 0]
    assert_exact(table[2000:], table[:2000], 300, "l2")
    divide = Draft.divide

    def overstated(*args):
        found, homes = divide(*args)
        return replace(found, slopes=found.slopes * 1.5), homes

    monkeypatch.setattr(Draft, "divide", overstated)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_exact(table[2000:], table[:2000], 300, "l2")
