"""The kernel's array types, and ways to take part of an array."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

_ALIGNMENT = 64
_CACHED_VALUES = 1 << 16
_PRODUCT_FOR_ONE_THREAD = 1 << 18  # Multiplications. OpenBLAS shares out any more.
_PRODUCT_WIDTH = 32


class Rows(Protocol):
    """An [N, D] array, or something that makes its rows on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, which: Integers | slice, /) -> Array: ...


def spans(count: int, step: int) -> Iterator[slice]:
    """Slices of at most `step` items, and at least one, that cover `count` items in order."""
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_blocks(count: int, columns: int) -> Iterator[slice]:
    """Slices of `count` rows that are small enough to stay in a core's cache."""
    return spans(count, _CACHED_VALUES // columns)


def sample(rows: Rows, size: int) -> Array:
    """At most `size` of the rows, the same ones on every run."""
    if len(rows) <= size:
        return rows[:]
    return rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]


def as_row_numbers(numbers: Integers) -> Array:
    """The numbers as int32, if they fit."""
    return numbers.astype(np.int32) if numbers.max() < 2**31 else numbers


def product(left: Array, right: Array) -> Array:
    """`left @ right`, in products too small to wake BLAS threads, which spin on our cores."""
    inner, columns = right.shape
    width = min(columns, _PRODUCT_WIDTH)
    height = stack_height(inner)
    stacks = padded(np.ascontiguousarray(left), round_up(len(left), height))
    stacks = stacks.reshape(-1, height, inner)
    result = np.empty((len(stacks), height, columns), np.result_type(left, right))
    for span in spans(columns, width):
        np.matmul(stacks, np.ascontiguousarray(right[:, span]), out=result[:, :, span])
    return result.reshape(-1, columns)[: len(left)]


def stack_height(inner: int) -> int:
    """`product` need not copy a left side whose rows are a multiple of this."""
    return min(max(_PRODUCT_FOR_ONE_THREAD // (inner * _PRODUCT_WIDTH), 1), 64)


def padded(array: Array, *shape: int, fill: float = 0) -> Array:
    """The array with its leading axes filled out to `shape`; itself if it has that shape."""
    if array.shape[: len(shape)] == shape:
        return array
    whole = aligned(shape + array.shape[len(shape) :], array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    for axis, size in enumerate(array.shape):
        whole.swapaxes(0, axis)[size:] = fill
    return whole


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array that TensorFlow can use where it lies, without copying it under the GIL."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + _ALIGNMENT, np.uint8)
    start = -space.ctypes.data % _ALIGNMENT
    return space[start : start + size].view(dtype).reshape(shape)


def as_aligned(array: Array) -> Array:
    if array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0:
        return array
    return aligned_copy(array)


def aligned_copy(array: Array) -> Array:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def runs(starts: Integers, sizes: Integers) -> Integers:
    """`range(start, start + size)` for each start and size, one after another."""
    places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    places += np.arange(len(places))
    return places


def spans_by_size(sizes: Integers, total: int) -> Iterator[slice]:
    """Slices that cover the items in order, each of one item or of sizes within `total`."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + total, side="right"))
        stop = max(fitting, start + 1)
        yield slice(start, stop)
        start = stop
