"""Small integer stand-ins for rows, which can be compared several times faster than floats.

By the triangle inequality, two rows are at least as far apart as their stand-ins, less the
distance from each row to its own.
"""

import functools
import timeit
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2

from knnscore_kernels.arrays import Array, Integers, padded, round_up, sample
from knnscore_kernels.metrics import Norm
from knnscore_kernels.xla import CPU, LANES, Compiled, as_tensor, read, repeat

ROUNDING = 2.0**-24
LEAST_STEP = 2.0**-60  # The product of two steps stays a normal float32.
FASTEST_PRODUCT = 0.0025  # Nanoseconds a column.
_SHARE_KEPT = 0.99
_COLUMNS_A_PASS = 8
_AS_FAST, _WITH_INT8_INSTRUCTIONS = 0.7, 2.2  # The speed of int8 over that of float32.
_OVER_COLUMNS = xla_data_pb2.DotDimensionNumbers(
    lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[1]
).SerializeToString()
_NO_TF32 = xla_data_pb2.PrecisionConfig(
    operand_precision=[xla_data_pb2.PrecisionConfig.HIGHEST] * 2
).SerializeToString()


class Sketched(NamedTuple):
    """Stand-ins for N rows.

    The score between two stand-ins is at least `offset + offset + weight * weight * comparison`,
    where a query's weight is first multiplied by its sketch's `gain`.
    """

    codes: Array  # [N, D]
    weights: Array  # [N]
    offsets: Array  # [N]
    errors: Array  # [N]: at least the distance from a row to its stand-in.

    def take(self, rows: Integers) -> "Sketched":
        return Sketched(*(values.take(rows, axis=0) for values in self))


class Sketch(Protocol):
    gain: float

    def encode(self, points: Array) -> Sketched:
        """The stand-ins of [N, D] float32 points."""

    def arrange(self, codes: Array) -> Array:
        """[parts, N, D] codes, with each part in the form that `compare` takes."""

    @staticmethod
    def compare(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """The [Q, N] comparisons of two sets of arranged codes."""


def telling_columns(points: Array, norm: Norm) -> Integers:
    """The columns that make up nearly all of the score between nearby rows.

    Leaving the others out of a sketch only brings rows closer, and saves comparing them.
    """
    rows = sample(points, 512).astype(np.float64)
    apart = np.einsum("ij,ij->i", rows, rows) - 2 * rows @ rows.T
    np.fill_diagonal(apart, np.inf)
    terms = norm.term(rows - rows[apart.argmin(axis=1)])
    # Each pair has an equal say, so that an outlier cannot make its column seem the only one.
    shares = np.nansum(terms / terms.sum(axis=1, keepdims=True), axis=0)
    order = np.argsort(-shares)
    needed = np.searchsorted(np.cumsum(shares[order]), _SHARE_KEPT * shares.sum()) + 1
    return np.sort(order[: round_up(int(needed), LANES)])


class Products:
    """For L2: each row as int8 multiples of its own step, compared by a matrix product."""

    gain = -2.0

    def __init__(self, columns: int, device: str) -> None:
        fits_int32 = columns * 127**2 < 2**31
        self._dtype = np.int8 if fits_int32 and _int8_speedup(device) > _AS_FAST else np.float32

    def encode(self, points: Array) -> Sketched:
        largest = np.maximum(points.max(axis=1), -points.min(axis=1))
        steps = np.maximum(largest / 127, LEAST_STEP)
        scaled = points / steps[:, None]
        codes = np.rint(scaled)
        scaled -= codes
        columns = points.shape[1]
        # A score is a difference of large terms. Taking off their rounding keeps it a lower bound.
        shrink = max(1 - 2 * (columns + 16) * ROUNDING, 0)
        offsets = np.einsum("ij,ij->i", codes, codes) * steps**2 * shrink
        errors = (Norm(2).of(scaled) + 128 * ROUNDING * columns**0.5) * steps
        return Sketched(codes.astype(np.int8), steps, offsets, errors * _headroom(columns))

    def arrange(self, codes: Array) -> Array:
        return codes.astype(self._dtype, copy=False)

    @staticmethod
    def compare(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return gen_xla_ops.xla_dot_v2(
            queries,
            rows,
            dimension_numbers=_OVER_COLUMNS,
            precision_config=_NO_TF32,
            preferred_element_type=tf.int32 if queries.dtype == tf.int8 else tf.float32,
        )


class Gaps:
    """For L1: rows on one int16 grid, compared by summing the gaps between their codes."""

    gain = 1.0

    def __init__(self, typical: Array) -> None:
        far = np.quantile(Norm(1).of(typical - np.roll(typical, 1, axis=0)), 0.95)
        # Sums wrap at 2**16. That only lowers them, but a wrapped row must be measured in full.
        self._weight = np.sqrt(max(far / 2**15, LEAST_STEP), dtype=np.float32)
        self._step = self._weight**2

    def encode(self, points: Array) -> Sketched:
        columns = points.shape[1]
        # Clamping brings no two points farther apart, so it adds nothing to the error.
        scaled = np.clip(points / self._step, 1 - 2**14, 2**14 - 1)
        codes = np.rint(scaled)
        scaled -= codes
        errors = (Norm(1).of(scaled) + 2**14 * ROUNDING * columns) * self._step
        weights = np.full(len(points), self._weight)
        return Sketched(
            codes.astype(np.int16), weights, np.zeros_like(weights), errors * _headroom(columns)
        )

    def arrange(self, codes: Array) -> Array:
        return padded(codes.mT, len(codes), round_up(codes.shape[2], _COLUMNS_A_PASS))

    @staticmethod
    def compare(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """L1 distances modulo 2**16, between codes laid out as [D, Q] and [D, N]."""

        def add_columns(index: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
            for offset in range(_COLUMNS_A_PASS):
                column = index * _COLUMNS_A_PASS + offset
                totals += tf.abs(read(queries, column)[:, None] - read(rows, column))
            return totals

        zeros = tf.zeros([queries.shape[1], rows.shape[1]], tf.int16)
        return tf.bitcast(repeat(rows.shape[0] // _COLUMNS_A_PASS, add_columns, zeros), tf.uint16)


def _headroom(columns: int) -> float:
    """Covers the rounding of an error, and of subtracting it from a distance."""
    return 1 + 2 * (columns + 16) * ROUNDING


def product_nanoseconds(device: str) -> float:
    """Roughly what one column adds to comparing two L2 sketches."""
    is_fast = device != CPU or _int8_speedup(device) > _WITH_INT8_INSTRUCTIONS
    return FASTEST_PRODUCT if is_fast else 6 * FASTEST_PRODUCT


@functools.cache
def _int8_speedup(device: str) -> float:
    """Times a product both ways. int8 wins only where the device and TensorFlow both support it."""

    multiply = Compiled(Products.compare)
    tables = [as_tensor(np.ones((512, 512), dtype), device) for dtype in (np.float32, np.int8)]

    def seconds(codes: tf.Tensor) -> float:
        return timeit.timeit(lambda: multiply(codes, codes, device=device).numpy(), number=1)

    # In turns, so that a busy moment cannot slow just one of them.
    floats, integers = np.min([list(map(seconds, tables)) for _ in range(10)], axis=0)
    return float(floats / integers)
