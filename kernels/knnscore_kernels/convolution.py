"""Multiplies int8 codes by oneDNN's 1x1 convolution, on processors where XLA is slow at that.

With AVX2 alone, it is the one TensorFlow operation that multiplies bytes without widening them.
"""

import functools
import timeit

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from knnscore_kernels import comparisons, forks
from knnscore_kernels.arrays import Array
from knnscore_kernels.xla import CPU, as_tensor

TOP = 63
"""The greatest magnitude of a query's code. Two products with bytes must fit in an int16."""

_RAISED_BY = 128  # Rows go in as unsigned bytes.
_FEWEST_CODES = 1 << 22  # Each batch takes some milliseconds to set a convolution up.
_NARROWEST = 128
_WIDEST = 2**31 // (255 * TOP)
_WORTHWHILE = 1.4  # Its speed over XLA's, which has to pay for coarser codes and more calls.


class Convolution:
    """The products of some queries' [Q, D] codes with those of any rows.

    The operation keeps the first queries that it sees, so each batch has to have its own.
    """

    def __init__(self, queries: Array, rows: int) -> None:
        self.excess = as_tensor(queries.sum(axis=1, dtype=np.int32) * np.int32(_RAISED_BY))
        self._queries = as_tensor(queries.T[None, None])
        specs = (
            tf.TensorSpec([rows, queries.shape[1]], tf.int8),
            tf.TensorSpec.from_tensor(self._queries),
        )
        traced = tf.function(_convolve, autograph=False).get_concrete_function(*specs)
        self._function = traced.inference_fn

    def __call__(self, rows: Array) -> tf.Tensor:
        """[rows, Q] products, each too great by its query's `excess`."""
        with tf.device(CPU):
            return self._function.call_flat(as_tensor(rows), self._queries)[0]


def _convolve(rows: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    """Names oneDNN's own operation, which is there even where TF_ENABLE_ONEDNN_OPTS is 0."""
    image = tf.bitwise.bitwise_xor(tf.bitcast(rows, tf.uint8), _RAISED_BY)[None, None]
    ranges = map(tf.constant, (0.0, 255.0, -127.0, 127.0))
    operation = rows.graph.create_op(
        "_MklQuantizedConv2D",
        [tf.bitcast(image, tf.quint8), tf.bitcast(queries, tf.qint8), *ranges],
        name="products",
        attrs={
            "Tinput": AttrValue(type=tf.quint8.as_datatype_enum),
            "Tfilter": AttrValue(type=tf.qint8.as_datatype_enum),
            "out_type": AttrValue(type=tf.qint32.as_datatype_enum),
            "strides": AttrValue(list=AttrValue.ListValue(i=[1, 1, 1, 1])),
            "padding": AttrValue(s=b"VALID"),
            "is_filter_const": AttrValue(b=True),
            "_kernel": AttrValue(s=b"QuantizedMklOp"),
        },
    )
    return tf.reshape(tf.bitcast(operation.outputs[0], tf.int32), [rows.shape[0], -1])


def is_best(rows: int, width: int) -> bool:
    """Whether so many rows' codes are best multiplied by a convolution, in this process."""
    suits = _NARROWEST <= width <= _WIDEST and rows * width >= _FEWEST_CODES
    return suits and not forks.lost_threads() and _is_fast()


def is_right() -> bool:
    """Whether TensorFlow has the operation here, and it multiplies exactly."""
    rows = np.random.default_rng(0).choice(np.array([-127, 127], np.int8), (64, 256))
    queries = np.sign(rows) * np.int8(TOP)
    try:
        # The greatest codes would show saturation, and the second queries any trace of the first.
        for codes in (-queries, queries):
            convolve = Convolution(codes, len(rows))
            found = np.asarray(convolve(rows)) - np.asarray(convolve.excess)
            if not np.array_equal(found, rows.astype(np.int32) @ codes.T):
                return False
    except (tf.errors.OpError, ValueError, RuntimeError):
        return False
    return True


@functools.cache
def _is_fast() -> bool:
    if comparisons.has_fast_int8(CPU) or not is_right():
        return False
    rows = np.ones((1024, 384), np.int8)
    convolve = Convolution(rows[:512], len(rows))
    tensors = as_tensor(comparisons.for_products(rows[:512], CPU)), as_tensor(rows)
    calls = (lambda: comparisons.multiply(*tensors)), (lambda: convolve(rows))
    xla, ours = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(5)], 0)
    return bool(xla > _WORTHWHILE * ours)
