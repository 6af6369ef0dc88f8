"""Finds identical reference rows, so that each is measured once."""

import functools

import numpy as np

from knnscore_kernels.arrays import Floats, Integers, Rows, as_row_numbers, row_blocks, runs
from knnscore_kernels.nearest import Copies


def find_copies(reference: Rows, hashes: Integers, ranks: Integers | None) -> Copies | None:
    """The rows of each point, or None if no row repeats. Rows of different `ranks` differ."""
    if ranks is not None:
        hashes = hashes + ranks
    repeats = np.flatnonzero(np.diff(np.sort(hashes)) == 0) + 1
    if len(repeats) == 0:
        return None
    rows = np.argsort(hashes, kind="stable")
    is_first = np.ones(len(reference), bool)
    # Equal hashes prove nothing. A collision only leaves some copies uncollapsed.
    for block in row_blocks(len(repeats), reference.shape[1]):
        later, earlier = rows[repeats[block]], rows[repeats[block] - 1]
        is_first[repeats[block]] = (reference[later] != reference[earlier]).any(axis=1)
        if ranks is not None:
            is_first[repeats[block]] |= ranks[later] != ranks[earlier]
    if is_first.all():
        return None
    starts = np.flatnonzero(is_first)
    by_appearance = np.argsort(rows[starts])
    counts = np.diff(starts, append=len(reference))[by_appearance]
    by_point = rows.take(runs(starts[by_appearance], counts))
    return Copies(as_row_numbers(by_point), as_row_numbers(np.append(0, np.cumsum(counts))))


def hashes_of(rows: Floats) -> Integers:
    """A hash of each of [N, D] rows, which it overwrites."""
    rows += 0.0  # Gives both zeros the same bits.
    bits = rows.view(np.int64)
    # Round numbers differ only in their high bits, which a product would shift away.
    bits ^= bits >> 32
    hashes: Integers = np.einsum("ij,j->i", bits, _weights(rows.shape[1]))
    return hashes


@functools.lru_cache(maxsize=1)
def _weights(columns: int) -> Integers:
    return np.random.default_rng(0).integers(1 << 62, size=columns) * 2 + 1
