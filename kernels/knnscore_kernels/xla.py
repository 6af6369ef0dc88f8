"""What it takes to make XLA compile a search loop into one native function."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from knnscore_kernels.arrays import Array

_BACKEND_OPTIONS = (
    # XLA interprets a loop one operation at a time unless it touches fewer bytes than this.
    f"xla_cpu_small_while_loop_byte_threshold={1 << 50}",
    # LLVM would unroll a loop over 32 lanes into scalar code before it could vectorize it.
    "-unroll-full-max-count=31",
)
_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    "--xla_backend_extra_options": ",".join(_BACKEND_OPTIONS),
}

LANES = 32
"""The length of the vectors that the loops work on: two AVX-512 registers of float32."""


def _request_flags() -> None:
    """Adds to XLA_FLAGS what the user has not set. XLA reads them once, and only speed varies."""
    given = os.environ.get("XLA_FLAGS", "")
    if given and not given.lstrip().startswith("--"):
        return  # The name of a file of flags.
    added = [f"{name}={value}" for name, value in _FLAGS.items() if name not in given]
    os.environ["XLA_FLAGS"] = " ".join([given, *added]).strip()


_request_flags()


class Compiled:
    """A function compiled once for each set of shapes and settings, for all indexes and threads.

    Positional arguments are tensors. Keyword arguments are hashable compile-time settings.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(function, jit_compile=True, autograph=False)
        self._lock = threading.Lock()
        self.variants: dict[object, Any] = {}

    def __call__(self, *tensors: tf.Tensor, **settings: object) -> Any:
        key = (*((tensor.dtype, *tensor.shape) for tensor in tensors), *settings.items())
        with self._lock:
            if key not in self.variants:
                self.variants[key] = self._function.get_concrete_function(*tensors, **settings)
        return self.variants[key](*tensors)


def bucket(size: int, least: int = 1) -> int:
    """Rounds a size up to a power of two, so that few shapes are ever compiled."""
    return 1 << (max(size, least) - 1).bit_length()


def padded(array: Array, *shape: int, fill: float = 0) -> tf.Tensor:
    """The array as a tensor, with its leading axes filled out to `shape`."""
    whole = np.full(shape + array.shape[len(shape) :], fill, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return tf.constant(whole)


def read(tensor: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """`tensor[index]`, without the wrap-around of negative indices, which slows a loop."""
    inner = tensor.shape[1:].as_list()
    start = tf.stack([index] + [0] * len(inner))
    return tf.reshape(gen_xla_ops.xla_dynamic_slice(tensor, start, [1, *inner]), inner)


def read_lanes(vector: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """`vector[start : start + LANES]`."""
    return gen_xla_ops.xla_dynamic_slice(vector, [start], [LANES])


def write(vector: tf.Tensor, start: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`vector` with one or more values put at `start`. Inside a loop, XLA works in place."""
    return gen_xla_ops.xla_dynamic_update_slice(vector, tf.reshape(values, [-1]), [start])


def loop(condition: Callable[..., tf.Tensor], body: Callable[..., Any], *state: Any) -> Any:
    """`while condition(*state): state = body(*state)`, as an XLA loop."""
    return tf.while_loop(condition, body, state)
