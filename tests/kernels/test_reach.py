"""What lets shards be searched in turn: a reach that prunes, and a least distance to each."""

import numpy as np
import pytest

from knnscore_kernels import Index
from knnscore_kernels.ranking import Ranking
from oracle import nearest


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("size", [1e-318, 1e-162, 1, 1e153])
def test_a_reach_keeps_exactly_the_points_within_it(every_filter, assert_nearest, metric, size):
    random = np.random.default_rng(0)
    table = (random.normal(size=(1018, 6)) + 1e4 * (random.random((1018, 1)) < 0.3)) * size
    assert_nearest(Index(table[18:], metric), table[18:], table[:18], 5, metric, 1000)


def test_points_out_of_reach_never_leave_the_filter(every_filter, monkeypatch):
    table = np.random.default_rng(0).normal(size=(1030, 6))
    distances, _ = nearest(table[30:], table[:30], 2, "l2")
    ranked, among = [], Ranking.among
    monkeypatch.setattr(Ranking, "among", lambda *args: ranked.append(len(args[3])) or among(*args))
    index = Index(table[30:])
    for reach in (distances.mean(axis=1), distances[:, 0] / 2):
        index.nearest(table[:30], 20, most=20, reach=reach)
    assert ranked == [30, 0]


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("rows", [1, 33, 1025, 40_000])
def test_least_distances_are_never_past_the_nearest_row(metric, rows):
    random = np.random.default_rng(rows)
    for size, offset in [(1, 0), (1, 1e9), (1e-162, 0), (1e-318, 0), (3e152, 0)]:
        table = (random.normal(size=(rows, 3)) + offset) * size
        spread = 10 ** random.uniform(-9, 30, (60, 1))
        queries = (
            table[random.integers(rows, size=60)] + random.normal(size=(60, 3)) * spread * size
        )
        least = Index(table, metric).least_distances(queries)
        assert (least >= 0).all()
        assert (least <= nearest(table, queries, 1, metric)[0][:, 0]).all()


def test_least_distances_are_nearly_the_gap_to_a_distant_reference():
    table = np.random.default_rng(0).random((5000, 3))
    table[:, 2] = np.arange(5000) % 4
    least = Index(table, "l1", categories={2: 7}).least_distances([[101, 0.5, 1], [0.5, 0.5, 99]])
    np.testing.assert_allclose(least, [100, 7], rtol=1e-3)


def test_a_sweep_promises_no_least_distance():
    table = np.random.default_rng(0).normal(size=(50, 200))
    assert Index(table).least_distances(table[:2] + 99).tolist() == [0, 0]
