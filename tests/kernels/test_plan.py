import numpy as np
import pytest

from knnscore_kernels import Index, comparisons, sweep
from oracle import nearest


def first_filter(*arguments, **options):
    description, _ = Index(*arguments, **options).export()
    return {"Boxes": "tree", "Tiles": "sweep"}[description["parts"]["arranged"]["record"]]


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_the_same_shape_gets_a_tree_only_where_boxes_prune(metric):
    random = np.random.default_rng(0)
    on_a_plane = random.normal(size=(20_000, 2)) @ random.normal(size=(2, 40))
    assert first_filter(on_a_plane, metric) == "tree"
    assert first_filter(random.normal(size=(20_000, 40)), metric) == "sweep"


def test_noisy_clusters_get_an_l2_sweep_that_skips_the_distant_ones():
    random = np.random.default_rng(0)
    centres = random.normal(scale=4, size=(14, 30))
    table = centres[random.integers(14, size=100_000)] + random.normal(size=(100_000, 30))
    assert first_filter(table, "l2") == "sweep"


@pytest.mark.parametrize("columns", [40, 200])
def test_small_groups_get_a_tree_however_their_rows_lie(columns):
    rows = np.random.default_rng(0).normal(size=(20_000, columns))
    for count, expected in [(1000, "tree"), (2, "sweep")]:
        groups = np.arange(len(rows)) % count
        assert first_filter(rows, ranks=groups, groups=groups) == expected


def test_a_projection_serves_only_the_data_and_the_queries_that_it_suits(monkeypatch):
    monkeypatch.setattr(comparisons, "_int8_speedup", lambda _: 1)
    random = np.random.default_rng(0)
    noise = random.normal(size=(9100, 200))
    table = random.normal(size=(9100, 12)) @ random.normal(size=(12, 200)) + 0.1 * noise
    widths, choose = [], sweep.best_sketches

    def best_sketches(*arguments):
        widths.append((chosen := choose(*arguments)).codes.shape[-1])
        return chosen

    monkeypatch.setattr(sweep, "best_sketches", best_sketches)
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
