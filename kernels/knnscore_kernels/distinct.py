"""Collapses identical reference rows, so that each is measured once."""

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, row_blocks, runs
from knnscore_kernels.nearest import Copies


def find_copies(reference: Floats, ranks: Integers | None = None) -> Copies | None:
    """The rows of each point, or None if no row repeats. Rows of different `ranks` differ."""
    hashes = _hashes(reference) + (0 if ranks is None else ranks)
    repeats = np.flatnonzero(np.diff(np.sort(hashes)) == 0) + 1
    if len(repeats) == 0:
        return None
    rows = np.argsort(hashes, kind="stable")
    is_first = np.ones(len(reference), bool)
    # Equal hashes prove nothing. A collision only leaves some copies uncollapsed.
    for block in row_blocks(reference[: len(repeats)]):
        later, earlier = rows[repeats[block]], rows[repeats[block] - 1]
        is_first[repeats[block]] = (reference[later] != reference[earlier]).any(axis=1)
        if ranks is not None:
            is_first[repeats[block]] |= ranks[later] != ranks[earlier]
    if is_first.all():
        return None
    starts = np.flatnonzero(is_first)
    by_appearance = np.argsort(rows[starts])
    counts = np.diff(starts, append=len(reference))[by_appearance]
    return Copies(rows.take(runs(starts[by_appearance], counts)), np.append(0, np.cumsum(counts)))


def _hashes(rows: Floats) -> Integers:
    weights = np.random.default_rng(0).integers(1 << 62, size=rows.shape[1]) * 2 + 1
    hashes = np.empty(len(rows), np.int64)
    for block in row_blocks(rows):
        bits = rows[block].view(np.int64)
        # Round numbers differ only in their high bits, which a product would shift away.
        hashes[block] = np.einsum("ij,j->i", bits ^ (bits >> 32), weights)
    return hashes
