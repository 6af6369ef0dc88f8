"""What lets shards be searched in turn: a reach that prunes."""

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
