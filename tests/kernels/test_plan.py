import numpy as np
import pytest

from knnscore_kernels.metrics import Norm
from knnscore_kernels.plan import choose_filter
from knnscore_kernels.restrictions import Restrictions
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
