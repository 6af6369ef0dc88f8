"""What it takes to make XLA compile a search loop into one native function."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from knnscore_kernels import forks
from knnscore_kernels.arrays import Array, as_aligned
from knnscore_kernels.shapes import LANES
from knnscore_kernels.start import quiet_start

with quiet_start():
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops

CPU = "/device:CPU:0"

_BACKEND_OPTIONS = (
    # XLA interprets a loop one operation at a time unless it touches fewer bytes than this.
    f"xla_cpu_small_while_loop_byte_threshold={1 << 50}",
    # LLVM would unroll a loop over the lanes into scalar code before it could vectorize it.
    f"-unroll-full-max-count={LANES - 1}",
)
_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    # A search has a thread for each core already. XLA's own would only get in their way.
    "--xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "--xla_backend_extra_options": ",".join(_BACKEND_OPTIONS),
}


def _request_flags() -> None:
    """Adds to XLA_FLAGS what the user has not set. XLA reads them once, and only speed varies."""
    given = os.environ.get("XLA_FLAGS", "")
    if given.strip() and not given.lstrip().startswith("--"):
        return  # The name of a file of flags.
    added = [f"{name}={value}" for name, value in _FLAGS.items() if name not in given]
    os.environ["XLA_FLAGS"] = " ".join([given, *added]).strip()


_request_flags()


class Compiled:
    """A function compiled once for each set of shapes and settings, for all indexes and threads.

    Positional arguments are tensors, or tuples of them. Keywords are compile-time settings.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self.variants: dict[object, Any] = {}

    def __call__(self, *arguments: Any, device: str = CPU, **settings: object) -> Any:
        tensors = tf.nest.flatten(arguments)
        if forks.lost_threads():
            request = (self, tf.nest.map_structure(lambda _: None, arguments), settings)
            return tf.nest.map_structure(tf.constant, forks.call_helper(request, tensors))
        key = (*((each.dtype, *each.shape.as_list()) for each in tensors), *settings.items())
        with self._lock:
            if key not in self.variants:
                self.variants[key] = self._trace(arguments, settings)
            function, structure = self.variants[key]
        # The key has settled the types. Checking them again would cost more than a short search.
        with tf.device(device):
            return tf.nest.pack_sequence_as(structure, function.call_flat(*tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled, (f"{self._function.__module__}:{self._function.__qualname__}",)

    def _trace(self, arguments: tuple[Any, ...], settings: dict[str, object]) -> Any:
        """A function of a flat list of tensors, and the structure of its results."""
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)

        def flat(*tensors: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(specs, tensors), **settings)

        function = tf.function(flat, jit_compile=True, autograph=False)
        traced = function.get_concrete_function(*tf.nest.flatten(specs))
        return traced.inference_fn, traced.structured_outputs


@cache
def _compiled(name: str) -> Compiled:
    function = resolve_name(name)
    return function if isinstance(function, Compiled) else Compiled(function)


def serve() -> None:
    """Runs compiled functions for a forked process, until that closes standard input."""
    tensors: dict[int, tf.Tensor] = {}
    with suppress(EOFError, BrokenPipeError):
        while True:
            call: forks.Call = pickle.load(sys.stdin.buffer)
            for key in call.freed:
                del tensors[key]
            tensors |= {key: tf.constant(array) for key, array in call.sent.items()}
            function, shape, settings = call.request
            arguments = tf.nest.pack_sequence_as(shape, [tensors[key] for key in call.keys])
            results = function(*arguments, **settings)
            forks.send(tf.nest.map_structure(lambda one: one.numpy(), results), sys.stdout.buffer)


class _Writable:
    """Shows an array's memory as writable, as DLPack demands. No compiled function writes to it."""

    def __init__(self, array: Array) -> None:
        self._kept_alive = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def as_tensor(array: Array, device: str = CPU) -> tf.Tensor:
    """On the CPU, an aligned array is shared, not copied, and must not change afterwards."""
    if device == CPU:
        array = as_aligned(array)
        if not array.flags.writeable:
            array = np.asarray(_Writable(array))
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    if forks.lost_threads():
        raise forks.fork_error()
    with tf.device(device):
        return tf.constant(array)


def read(tensor: tf.Tensor, *index: tf.Tensor) -> tf.Tensor:
    """`tensor[index]`, without the wrap-around of negative indices, which slows a loop."""
    inner = tensor.shape[len(index) :].as_list()
    start = tf.stack([*index] + [0] * len(inner))
    return tf.reshape(gen_xla_ops.xla_dynamic_slice(tensor, start, [1] * len(index) + inner), inner)


def read_lanes(vector: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """`vector[start : start + LANES]`."""
    return gen_xla_ops.xla_dynamic_slice(vector, [start], [LANES])


def read_lane(tensor: tf.Tensor, *index: tf.Tensor) -> tf.Tensor:
    """`tensor[:, index]`."""
    sizes = [tensor.shape[0]] + [1] * len(index)
    return tf.reshape(gen_xla_ops.xla_dynamic_slice(tensor, [0, *index], sizes), [-1])


def read_part(matrix: tf.Tensor, row: tf.Tensor, start: tf.Tensor, size: int) -> tf.Tensor:
    """`matrix[row, start : start + size]`, with `start` moved back if that would overrun."""
    return gen_xla_ops.xla_dynamic_slice(matrix, [row, start], [1, size])[0]


def write(vector: tf.Tensor, start: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`vector` with one or more values put at `start`. Inside a loop, XLA works in place."""
    return gen_xla_ops.xla_dynamic_update_slice(vector, tf.reshape(values, [-1]), [start])


def repeat(count: tf.Tensor | int, step: Callable[[tf.Tensor, Any], Any], state: Any) -> Any:
    """`for index in range(count): state = step(index, state)`, as an XLA loop."""
    if isinstance(count, int) and count == 1:
        return step(tf.constant(0), state)
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, state: (index + 1, step(index, state)),
        (0, state),
    )[1]


def sum_groups(
    groups: int, terms: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType, lanes: int = LANES
) -> tf.Tensor:
    """The [lanes] sums over every group's [size, lanes] terms."""
    return repeat(
        groups,
        lambda group, total: total + tf.reduce_sum(terms(group), axis=0),
        tf.zeros([lanes], dtype),
    )
