"""Compares the codes of sketches, in whichever type this processor is fastest with."""

import functools
import timeit
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla import xla_data_pb2

from knnscore_kernels.arrays import Array
from knnscore_kernels.sketches import COLUMNS_A_PASS, FAST_PRODUCT, SLOW_PRODUCT
from knnscore_kernels.xla import CPU, Compiled, as_tensor, read, repeat

Compare = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_AS_FAST, _WITH_INT8_INSTRUCTIONS = 0.7, 2.2  # The speed of int8 over that of float32.
_OVER_COLUMNS = xla_data_pb2.DotDimensionNumbers(
    lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[1]
).SerializeToString()
_NO_TF32 = xla_data_pb2.PrecisionConfig(
    operand_precision=[xla_data_pb2.PrecisionConfig.HIGHEST] * 2
).SerializeToString()


def products(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The [Q, N] products of [Q, D] and [N, D] codes, computed in the type of the queries."""
    return gen_xla_ops.xla_dot_v2(
        queries,
        tf.cast(rows, queries.dtype),
        dimension_numbers=_OVER_COLUMNS,
        precision_config=_NO_TF32,
        preferred_element_type=tf.int32 if queries.dtype == tf.int8 else tf.float32,
    )


multiply = Compiled(products)


def gaps(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """L1 distances modulo 2**16, between codes laid out as [D, Q] and [D, N]."""

    def add_columns(index: tf.Tensor, totals: tf.Tensor) -> tf.Tensor:
        for offset in range(COLUMNS_A_PASS):
            column = index * COLUMNS_A_PASS + offset
            totals += tf.abs(read(queries, column)[:, None] - read(rows, column))
        return totals

    zeros = tf.zeros([queries.shape[1], rows.shape[1]], tf.int16)
    return tf.bitcast(repeat(rows.shape[0] // COLUMNS_A_PASS, add_columns, zeros), tf.uint16)


def for_products(codes: Array, device: str) -> Array:
    """The queries' [..., D] int8 codes, in the type in which they are best multiplied."""
    fits_int32 = codes.shape[-1] * 127**2 < 2**31
    return codes if fits_int32 and _int8_speedup(device) > _AS_FAST else codes.astype(np.float32)


def product_nanoseconds(device: str) -> float:
    """Roughly what one column adds to comparing two L2 sketches."""
    return FAST_PRODUCT if has_fast_int8(device) else SLOW_PRODUCT


def has_fast_int8(device: str) -> bool:
    return device != CPU or _int8_speedup(device) > _WITH_INT8_INSTRUCTIONS


@functools.cache
def _int8_speedup(device: str) -> float:
    """Times a product both ways. int8 wins only where the device and TensorFlow both support it."""
    tables = [as_tensor(np.ones((512, 512), dtype), device) for dtype in (np.float32, np.int8)]

    def seconds(codes: tf.Tensor) -> float:
        return timeit.timeit(lambda: multiply(codes, codes, device=device).numpy(), number=1)

    # In turns, so that a busy moment cannot slow just one of them.
    floats, integers = np.min([list(map(seconds, tables)) for _ in range(10)], axis=0)
    return float(floats / integers)
