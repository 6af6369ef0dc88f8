"""The kernel's array types, and ways to take part of an array."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

_CACHED_VALUES = 1 << 16


def spans(count: int, step: int) -> Iterator[slice]:
    """Slices of at most `step` items, and at least one, that cover `count` items in order."""
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_blocks(rows: Array) -> Iterator[slice]:
    """Slices of a [N, D] array that are small enough to stay in a core's cache."""
    return spans(len(rows), _CACHED_VALUES // rows.shape[1])


def sample(rows: Array, size: int) -> Array:
    """At most `size` of the rows, the same ones on every run."""
    if len(rows) <= size:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]


def padded(array: Array, *shape: int, fill: float = 0) -> Array:
    """The array with its leading axes filled out to `shape`; itself if it has that shape."""
    if array.shape[: len(shape)] == shape:
        return array
    whole = np.full(shape + array.shape[len(shape) :], fill, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
