"""Chooses the filters for a reference, and the order in which a query tries them."""

import threading
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Floats, Integers, round_up
from knnscore_kernels.metrics import Norm
from knnscore_kernels.restrictions import Restrictions
from knnscore_kernels.shortlist import Candidates
from knnscore_kernels.sift import TILE
from knnscore_kernels.sketches import FASTEST_PRODUCT, product_nanoseconds
from knnscore_kernels.sweep import Sweep
from knnscore_kernels.tree import Tree
from knnscore_kernels.xla import CPU, LANES

_ALWAYS_PRUNES = 8  # Up to this many columns, no estimate is needed.
_RARELY_PRUNES = 128  # Past this many, a tree is not worth building to find out.
_GAP_NANOSECONDS = 0.01


class Filter(Protocol):
    def queries_at_once(self, places: int) -> int:
        """The most queries that one call of `shortlist` takes."""

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None
    ) -> Candidates:
        """Candidates for those [Q, D] queries that have fewer than `places` rows in reach."""


class Plan:
    """The filters over one reference of distinct rows. They differ in speed, never in answers."""

    def __init__(self, reference: Floats, norm: Norm, restrictions: Restrictions) -> None:
        self._reference = reference
        self._norm = norm
        self._restrictions = restrictions
        self.first = choose_filter(reference, norm, restrictions)
        self._precise: Tree | None = None
        self._lock = threading.Lock()

    def attempts(self, k: int) -> Iterator[tuple[Filter, int]]:
        """Filters to try in turn, each with the places in its shortlists."""
        snug = round_up(k + k // 8 + 8, LANES)
        roomy = 2 * snug + 512
        yield self.first, snug
        yield self.first, roomy  # For many ties.
        if self._reference.shape[1] <= _RARELY_PRUNES:
            with self._lock:
                self._precise = self._precise or Tree(
                    self._reference, self._norm, np.float64, self._restrictions
                )
            yield self._precise, roomy  # For gaps too fine for float32.


def choose_filter(reference: Floats, norm: Norm, restrictions: Restrictions) -> Filter:
    """The tree where its boxes prune enough to beat a sweep, and otherwise the sweep."""
    rows, columns = reference.shape
    if restrictions.caps is not None:
        return Tree(reference, norm, np.float32, restrictions)  # Sketches cannot cap a gap.
    gpus = tf.config.list_logical_devices("GPU")
    accelerator, ranks = gpus[0].name if gpus else None, restrictions.ranks

    def beats_sweep(visited: float) -> bool:
        """Goes by rough nanoseconds for one query. Near the crossover, either choice does well."""
        spare: float = (0.15 * columns * visited - 5000 - 0.3 * rows) / (rows * columns)
        if norm.power == 1:
            return spare < _GAP_NANOSECONDS
        # Finding this processor's cost takes a moment, so it is left until it matters.
        return spare < FASTEST_PRODUCT or spare < product_nanoseconds(accelerator or CPU)

    if columns <= _ALWAYS_PRUNES or (ranks and beats_sweep(ranks.usual_group_size())):
        return Tree(reference, norm, np.float32, restrictions)
    if columns <= _RARELY_PRUNES:
        tree = Tree(reference, norm, np.float32, restrictions)
        groups = ranks.groups if ranks else np.zeros(rows, np.int64)
        if rows <= TILE or beats_sweep(tree.rows_visited(groups)):
            return tree
        del tree
    return Sweep(reference, norm, accelerator, ranks)
