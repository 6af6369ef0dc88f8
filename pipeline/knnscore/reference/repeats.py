"""Finds the rows that repeat another, id and all, as when a file was exported twice."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from knnscore.reference.rows import EncodedReference, Flags
from knnscore.reference.shard import Shard
from knnscore.storage.workspace import scratch_array
from knnscore.values.hashing import Hashes
from knnscore.values.sameness import Ids

_HASHES_AT_ONCE = 1 << 20


def find_repeats(
    rows: EncodedReference, shards: Sequence[Shard], kept_files: Mapping[str, int]
) -> Iterator[Flags]:
    """Marks, piece by piece, the rows that repeat an earlier one. Yields nothing if none does.

    The rows of the `kept_files` in an earlier model's `shards` come first. Rows without an id are
    never repeats: they cannot be told from different records that happen to be alike.
    """
    repeated = _repeated(rows.gathered(lambda some: some.hashes, np.uint64))
    if not len(repeated) and not shards:
        return
    seen, first_ids = scratch_array(repeated.shape, bool), scratch_array(repeated.shape, np.uint64)
    for block in rows.blocks():
        ids, marks = Ids.of(block.ids), np.zeros(len(block), dtype=bool)
        if len(repeated):
            slots = np.minimum(np.searchsorted(repeated, block.hashes), len(repeated) - 1)
            suspects = np.flatnonzero((repeated[slots] == block.hashes) & ~ids.absent)
            distinct, firsts = np.unique(slots[suspects], return_index=True)
            originals = suspects[firsts[~seen[distinct]]]
            seen[distinct], first_ids[slots[originals]] = True, ids.keys[originals]
            # Equal hashes alone would, once in a long while, cost a large reference a row.
            marks[suspects] = first_ids[slots[suspects]] == ids.keys[suspects]
            marks[originals] = False
        for shard in shards:
            owners, held = shard.rows_with_ids(ids)
            same = shard.lots.take(held) == block.hashes[owners] >> 32
            marks[owners[same & (shard.file_of(held, kept_files) >= 0)]] = True
        yield marks


def _repeated(hashes: Hashes) -> Hashes:
    """The hashes that occur more than once, in order. Overwrites the array."""
    hashes.sort()
    count = 0
    for start in range(0, len(hashes), _HASHES_AT_ONCE):
        block = hashes[start : start + _HASHES_AT_ONCE + 1]
        found = np.unique(block[1:][block[1:] == block[:-1]])
        hashes[count : count + len(found)] = found
        count += len(found)
    return hashes[:count]
