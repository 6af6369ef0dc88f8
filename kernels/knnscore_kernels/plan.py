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
from knnscore_kernels.sweep import Sweep
from knnscore_kernels.tree import Tree
from knnscore_kernels.xla import LANES

_ALWAYS_PRUNES = 8  # Up to this many columns, no estimate is needed.
_RARELY_PRUNES = 128  # Past this many, a tree is not worth building to find out.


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
    # Rough nanoseconds for one query. Near the crossover, either choice does well.
    sweep_cost = 5000 + rows * (0.3 + columns * (0.0025 if norm.power == 2 else 0.01))
    affordable_rows = sweep_cost / (0.15 * columns)
    ranks = restrictions.ranks
    if columns <= _ALWAYS_PRUNES or (ranks and ranks.usual_group_size() < affordable_rows):
        return Tree(reference, norm, np.float32, restrictions)
    if columns <= _RARELY_PRUNES:
        tree = Tree(reference, norm, np.float32, restrictions)
        groups = ranks.groups if ranks else np.zeros(rows, np.int64)
        if rows <= TILE or tree.rows_visited(groups) < affordable_rows:
            return tree
        del tree
    gpus = tf.config.list_logical_devices("GPU")
    return Sweep(reference, norm, gpus[0].name if gpus else None, restrictions.ranks)
