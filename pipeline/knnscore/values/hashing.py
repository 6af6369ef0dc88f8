"""64-bit hashes of many values at once. Saved models hold them, so they must never change."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_WORD = 8
_LONGEST_IN_BULK = 64
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], np.uint64)
_VALUES_AT_ONCE = 1 << 16


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's last step: every bit of a value affects every bit of the result. 0 stays 0."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    values ^= values >> 31
    return values


def _odd_factors(count: int) -> Hashes:
    return mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def text_hashes(text: pa.Array) -> Hashes:
    """Of a string array without nulls."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    starts, lengths = ends[:-1] - ends[0], np.diff(ends)
    content = (data[ends[0] : ends[-1]].to_pybytes() if data else b"") + bytes(_WORD)
    words = np.ndarray(len(content) - _WORD + 1, "<u8", content, strides=(1,))
    hashes = mixed(lengths.astype(np.uint64))
    longest = min(lengths.max(initial=0), _LONGEST_IN_BULK)
    for start, factor in zip(range(0, longest, _WORD), _odd_factors(longest), strict=False):
        word = words[np.minimum(starts + start, len(words) - 1)]
        hashes += mixed((word & _FIRST_BYTES.take(lengths - start, mode="clip")) * factor)
    for row in np.flatnonzero(lengths > _LONGEST_IN_BULK).tolist():
        digest = hashlib.sha256(content[starts[row] : starts[row] + lengths[row]]).digest()
        hashes[row] = int.from_bytes(digest[:_WORD], "little")
    return hashes


def row_hashes(rows: NDArray[np.float64]) -> Hashes:
    """Of each of [N, D] rows."""
    factors, hashes = _odd_factors(rows.shape[1]), np.empty(len(rows), np.uint64)
    step = max(_VALUES_AT_ONCE // max(rows.shape[1], 1), 1)
    for start in range(0, len(rows), step):
        bits = rows[start : start + step].view(np.uint64)
        # Round numbers differ only in their high bits, which a product would shift away.
        hashes[start : start + step] = np.einsum("ij,j->i", bits ^ (bits >> 32), factors)
    return mixed(hashes)
