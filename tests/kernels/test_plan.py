import numpy as np
import pytest

from knnscore_kernels.metrics import Norm
from knnscore_kernels.plan import choose_filter
from knnscore_kernels.restrictions import Ranks, Restrictions
from knnscore_kernels.sweep import Sweep
from knnscore_kernels.tree import Tree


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
        ranked = Restrictions(ranks=Ranks(groups, groups, None))
        assert isinstance(choose_filter(rows, Norm(2), ranked), expected)
