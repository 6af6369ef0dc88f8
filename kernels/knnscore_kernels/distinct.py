"""Collapses identical reference rows, so that each is measured once."""

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, row_blocks


class Distinct:
    """The different rows of a reference, as `values`, and where their copies stand in it."""

    def __init__(self, reference: Floats) -> None:
        hashes = _hashes(reference)
        order = np.argsort(hashes)
        repeats = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]]) + 1
        self.values = reference
        self._copies: Integers | None = None
        if len(repeats) == 0:
            return
        order = np.argsort(hashes, kind="stable")
        is_first = np.ones(len(reference), bool)
        # Equal hashes prove nothing. A collision only leaves some copies uncollapsed.
        for block in row_blocks(reference[: len(repeats)]):
            at = repeats[block]
            is_first[at] = (reference[order[at]] != reference[order[at - 1]]).any(axis=1)
        self._copies = order
        self._starts = np.flatnonzero(is_first)
        self._counts = np.diff(self._starts, append=len(reference))
        self.values = reference.take(order[self._starts], axis=0)

    def with_copies(self, keys: Integers, distinct: Integers, k: int) -> Integers:
        """Repeats each key for the k earliest copies of its distinct row, plus the copy's row."""
        if self._copies is None:
            return keys + distinct
        counts = np.minimum(self._counts.take(distinct), k)
        ends = np.cumsum(counts)
        places = np.repeat(self._starts.take(distinct) - (ends - counts), counts)
        places += np.arange(len(places))
        return np.repeat(keys, counts) + self._copies.take(places)


def _hashes(rows: Floats) -> Integers:
    weights = np.random.default_rng(0).integers(1 << 62, size=rows.shape[1]) * 2 + 1
    hashes = np.empty(len(rows), np.int64)
    for block in row_blocks(rows):
        bits = rows[block].view(np.int64)
        # Round numbers differ only in their high bits, which a product would shift away.
        hashes[block] = np.einsum("ij,j->i", bits ^ (bits >> 32), weights)
    return hashes
