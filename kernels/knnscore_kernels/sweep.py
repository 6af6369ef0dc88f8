"""The sweep filter, for data that boxes cannot prune: compare the sketches of every pair.

Only the rows that a sketch leaves within reach are measured in float32.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Floats, padded, round_up, row_blocks
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.shortlist import Candidates, Layout, Packed, Request, pack
from knnscore_kernels.sift import TILE, Side, sift
from knnscore_kernels.sketches import Gaps, Products, Sketch, Sketched
from knnscore_kernels.xla import CPU, LANES, Compiled, constant, grouping, read, repeat

Compare = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_BATCHES = (32, 512)
_PLACES = (256, 4096)
_TILES_A_TRANSFER = 8
_ERROR_HEADROOM = 1 + 2.0**-10  # For the rounding of an error, and of subtracting it.


class Sweep:
    """Shortlists rows slab by slab. Sketches are compared on `accelerator`, or else on the CPU."""

    def __init__(self, reference: Floats, norm: Norm, accelerator: str | None = None) -> None:
        self._accelerator = accelerator
        self._device = accelerator or CPU
        self._frame = Frame(reference, norm, np.float32, turn=False)
        points = self._frame.place_reference(reference)
        count, columns = points.shape
        self._sketch: Sketch = Products(columns, self._device) if norm.power == 2 else Gaps(points)
        self._groups = grouping(-(-columns // LANES))
        sketched = self._encode(points)
        # A lane shares its worst error, so rows with large errors are best kept together.
        self._order = np.argsort(sketched.errors)
        slab = TILE * (_TILES_A_TRANSFER if accelerator else 1)
        size = round_up(count, slab)

        def tiled(values: Array, fill: float = 0) -> Array:
            values = padded(values.take(self._order, axis=0), size, fill=fill)
            return values.reshape(-1, LANES, LANES, *values.shape[1:]).swapaxes(1, 2)

        slabs = tiled(sketched.codes).reshape(-1, slab, columns)
        self._codes = constant(np.stack(list(map(self._sketch.arrange, slabs))), self._device)
        points = points.take(self._order, axis=0)
        self._rows = Side(
            self._grouped(points, size),
            constant(tiled(sketched.weights).astype(np.float32)),
            constant(tiled(sketched.offsets, np.inf).astype(np.float32)),
            constant(tiled(sketched.errors).max(axis=1).astype(np.float32)),
        )

    def queries_at_once(self, places: int) -> int:
        return _BATCHES[-1]

    def shortlist(self, queries: Floats, k: int, places: int) -> Candidates:
        batch = next(size for size in _BATCHES if size >= len(queries))
        capacity = batch * (next(size for size in _PLACES if size >= places) + 1)
        layout = Layout(self._frame.norm, tf.float32, 31, batch, capacity)
        points, errors = self._frame.place(queries)
        request = layout.request(self._frame, errors, k, places)
        sketched = self._encode(points)
        codes = constant(self._sketch.arrange(padded(sketched.codes, batch)), self._device)
        terms = (sketched.weights * self._sketch.gain, sketched.offsets, sketched.errors)
        side = Side(
            self._grouped(points, batch),
            *(constant(padded(values.astype(np.float32), batch)) for values in terms),
        )
        job = _Job(request, codes, self._codes, side, self._rows)
        if self._accelerator:
            return _sweep_across(job, layout, self._sketch.compare, self._device).unpack(
                self._order
            )
        packed: Packed = _sweep(job, layout=layout, compare=self._sketch.compare)
        return packed.unpack(self._order)

    def _encode(self, points: Array) -> Sketched:
        blocks = [self._sketch.encode(points[block]) for block in row_blocks(points)]
        sketched = Sketched(*map(np.concatenate, zip(*blocks, strict=True)))
        return sketched._replace(errors=sketched.errors * _ERROR_HEADROOM)

    def _grouped(self, points: Array, count: int) -> tf.Tensor:
        groups, size = self._groups
        points = padded(points, count, groups * size * LANES)
        return constant(points.reshape(count, groups, size, LANES))


class _Job(NamedTuple):
    request: Request
    query_codes: tf.Tensor
    row_codes: tf.Tensor  # [slabs, ...]
    queries: Side
    rows: Side


def _compare_slab(
    query_codes: tf.Tensor, row_codes: tf.Tensor, slab: tf.Tensor, *, compare: Compare
) -> tf.Tensor:
    return compare(query_codes, read(row_codes, slab))


@Compiled
def _sweep(job: _Job, *, layout: Layout, compare: Compare) -> Packed:
    """The whole sweep in one call, which keeps each slab's comparisons in cache."""

    def sweep_slab(slab: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        comparisons = _compare_slab(job.query_codes, job.row_codes, slab, compare=compare)
        return sift(keys, job.request, comparisons, slab, job.queries, job.rows, layout=layout)

    keys = repeat(job.row_codes.shape[0], sweep_slab, layout.empty())
    return pack(keys, job.request, layout=layout)


_compare_alone, _sift_alone, _pack_alone = map(Compiled, (_compare_slab, sift, pack))


def _sweep_across(job: _Job, layout: Layout, compare: Compare, device: str) -> Packed:
    """The same steps, a call each: sifting is serial work, which an accelerator does badly."""
    with tf.device(CPU):
        keys = layout.empty()
    for index in range(job.row_codes.shape[0]):
        slab = constant(np.array(index, np.int32))
        comparisons = _compare_alone(
            job.query_codes, job.row_codes, slab, compare=compare, device=device
        )
        keys = _sift_alone(
            keys, job.request, comparisons, slab, job.queries, job.rows, layout=layout
        )
    packed: Packed = _pack_alone(keys, job.request, layout=layout)
    return packed
