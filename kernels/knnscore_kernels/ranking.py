"""The last word on every answer: direct float64 distances, and ties to the earlier row.

This stays outside XLA, which fuses multiplications with additions and flushes tiny values to zero.
"""

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, row_blocks, spans
from knnscore_kernels.distinct import Distinct
from knnscore_kernels.metrics import Metric

_VALUES_AT_ONCE = 1 << 16
_COPIES_AT_ONCE = 1 << 20


class Ranking:
    """Picks the k nearest reference rows out of candidates."""

    def __init__(self, reference: Floats, metric: Metric) -> None:
        self.distinct = Distinct(reference)
        self._metric = metric
        self._row_bits = len(reference).bit_length()

    def among(
        self, queries: Floats, owners: Integers, candidates: Integers, k: int
    ) -> tuple[Floats, Integers]:
        """Ranks pairs of a query (`owners`, ascending) and a distinct row.

        Returns distances and reference rows, each [queries that own a pair, k].
        """
        distances = np.empty(len(owners))
        for span in spans(len(owners), _VALUES_AT_ONCE // queries.shape[1]):
            gaps = self.distinct.values.take(candidates[span], axis=0)
            gaps -= queries.take(owners[span], axis=0)
            distances[span] = self._metric.distances(gaps)
        return self._first(owners, distances, candidates, k)

    def among_all(self, query: Floats, k: int) -> tuple[Floats, Integers]:
        """Ranks every row for one [D] query that no filter could settle."""
        values = self.distinct.values
        distances = np.concatenate(
            [self._metric.distances(values[block] - query) for block in row_blocks(values)]
        )
        last = min(k, len(values)) - 1
        near = np.flatnonzero(distances <= np.partition(distances, last)[last])
        return self._first(np.zeros_like(near), distances[near], near, k)

    def _first(
        self, owners: Integers, distances: Floats, candidates: Integers, k: int
    ) -> tuple[Floats, Integers]:
        # One integer per pair (query, rank of distance, row) sorts far faster than three keys.
        levels, ranks = np.unique(distances, return_inverse=True)
        rank_bits = len(levels).bit_length()
        keys = (owners << rank_bits | ranks) << self._row_bits
        keys = self.distinct.with_copies(keys, candidates, k)
        keys.sort()
        firsts = np.flatnonzero(np.diff(keys >> rank_bits + self._row_bits, prepend=-1))
        keys = keys.take(firsts[:, None] + np.arange(k))
        ranks = keys >> self._row_bits & (1 << rank_bits) - 1
        return levels.take(ranks), keys & (1 << self._row_bits) - 1
