"""Collapses identical reference rows, so that each is measured once."""

import numpy as np

from knnscore_kernels.arrays import Array, Floats, Integers, row_blocks


class Distinct:
    """The different rows of a reference, as `values` in order of first appearance.

    `counts` says how often each appears, and is None when no row repeats. Rows of different
    `ranks` are different rows.
    """

    def __init__(self, reference: Floats, ranks: Integers | None = None) -> None:
        self.values = reference
        self.counts: Integers | None = None
        hashes = _hashes(reference) + (0 if ranks is None else ranks)
        repeats = np.flatnonzero(np.diff(np.sort(hashes)) == 0) + 1
        if len(repeats) == 0:
            return
        self._rows = np.argsort(hashes, kind="stable")
        is_first = np.ones(len(reference), bool)
        # Equal hashes prove nothing. A collision only leaves some copies uncollapsed.
        for block in row_blocks(reference[: len(repeats)]):
            later, earlier = self._rows[repeats[block]], self._rows[repeats[block] - 1]
            is_first[repeats[block]] = (reference[later] != reference[earlier]).any(axis=1)
            if ranks is not None:
                is_first[repeats[block]] |= ranks[later] != ranks[earlier]
        starts = np.flatnonzero(is_first)
        by_appearance = np.argsort(self._rows[starts])
        self._starts = starts[by_appearance]
        self.counts = np.diff(starts, append=len(reference))[by_appearance]
        self.values = self.firsts(reference)

    def firsts(self, values: Array) -> Array:
        """Of values for every reference row, those of each distinct row's first copy."""
        return values if self.counts is None else values.take(self._rows[self._starts], axis=0)

    def copies(self, distinct: Integers, counts: Integers) -> Integers:
        """The reference rows of the earliest `counts` copies of each distinct row, in one run."""
        ends = np.cumsum(counts)
        places = np.repeat(self._starts.take(distinct) - (ends - counts), counts)
        rows: Integers = self._rows.take(places + np.arange(len(places)))
        return rows


def _hashes(rows: Floats) -> Integers:
    weights = np.random.default_rng(0).integers(1 << 62, size=rows.shape[1]) * 2 + 1
    hashes = np.empty(len(rows), np.int64)
    for block in row_blocks(rows):
        bits = rows[block].view(np.int64)
        # Round numbers differ only in their high bits, which a product would shift away.
        hashes[block] = np.einsum("ij,j->i", bits ^ (bits >> 32), weights)
    return hashes
