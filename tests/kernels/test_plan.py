import numpy as np
import pytest

from knnscore_kernels import Index, sketches
from knnscore_kernels.metrics import Norm
from knnscore_kernels.plan import choose_filter
from knnscore_kernels.restrictions import Ranks, Restrictions
from knnscore_kernels.sweep import Sweep
from knnscore_kernels.tree import Tree
from oracle import nearest


@pytest.mark.parametrize("power", [1, 2])
def test_the_same_shape_gets_a_tree_only_where_boxes_prune(power):
    random = np.random.default_rng(0)
    on_a_plane = random.normal(size=(20_000, 2)) @ random.normal(size=(2, 40))
    assert isinstance(choose_filter(on_a_plane, Norm(power), Restrictions()), Tree)
    assert isinstance(
        choose_filter(random.normal(size=(20_000, 40)), Norm(power), Restrictions()), Sweep
    )


@pytest.mark.parametrize("columns", [40, 200])
def test_small_groups_get_a_tree_however_their_rows_lie(columns):
    rows = np.random.default_rng(0).normal(size=(20_000, columns))
    for count, expected in [(1000, Tree), (2, Sweep)]:
        groups = np.arange(len(rows)) % count
        ranked = Restrictions(ranks=Ranks(groups, groups))
        assert isinstance(choose_filter(rows, Norm(2), ranked), expected)


def test_a_projection_serves_only_the_data_and_the_queries_that_it_suits(monkeypatch):
    monkeypatch.setattr(sketches, "_int8_speedup", lambda _: 1)
    random = np.random.default_rng(0)
    noise = random.normal(size=(5100, 200))
    table = random.normal(size=(5100, 12)) @ random.normal(size=(12, 200)) + 0.1 * noise
    widths, encode = [], sketches.Products.encode
    monkeypatch.setattr(
        sketches.Products, "encode", lambda *args: widths.append(args[1].shape[1]) or encode(*args)
    )
    flat, full = Index(table[100:]), Index(noise[100:])
    for index, reference, queries, expected in [
        (flat, table, table[:100], 16),
        (flat, table, table[:100] + 10 * noise[:100], 200),
        (flat, table, table[:100], 16),
        (full, noise, noise[:100], 200),
    ]:
        np.testing.assert_array_equal(
            index.search(queries, 5), nearest(reference[100:], queries, 5, "l2")
        )
        assert widths[-1] == expected
