"""The sweep filter, for data that boxes cannot prune: compare the sketches of every pair.

Only the rows that a sketch leaves within reach are measured in float32.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import (
    Array,
    Floats,
    Integers,
    aligned,
    padded,
    round_up,
    sample,
)
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.projection import project
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.shortlist import Candidates, Layout, Packed, Request, pack
from knnscore_kernels.sift import TILE, Side, sift
from knnscore_kernels.sketches import Gaps, Products, Sketch, Sketched, telling_columns
from knnscore_kernels.xla import CPU, LANES, Compiled, as_tensor, bucket, grouping, read, repeat

Compare = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_FEW = 32  # So few queries are not worth a full block.
_BLOCK = 512
_BATCH = 2048
_VALUES_A_BATCH = 1 << 21
_KEYS_A_QUERY = 256
_TILES_A_TRANSFER = 8


class _View:
    """A sketch, and the columns that it is made from if not all."""

    def __init__(self, sketch: Sketch, columns: Integers | None = None) -> None:
        self.sketch, self._columns = sketch, columns

    def encode(self, points: Array) -> Sketched:
        blocks: dict[int, Sketched] = {}

        def encode(block: slice) -> None:
            rows = points[block]
            chosen = rows if self._columns is None else rows.take(self._columns, axis=1)
            blocks[block.start] = self.sketch.encode(chosen)

        in_blocks(encode, points)
        in_order = (blocks[start] for start in sorted(blocks))
        return Sketched(*map(np.concatenate, zip(*in_order, strict=True)))


class Sweep:
    """Shortlists rows slab by slab. Sketches are compared on `accelerator`, or else on the CPU."""

    def __init__(
        self,
        reference: Floats,
        norm: Norm,
        accelerator: str | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self._accelerator = accelerator
        self._device = accelerator or CPU
        self._frame = Frame(reference, norm, np.float32, turn=False)
        points, _ = self._frame.place(reference)
        count, columns = points.shape
        self._columns = columns
        self._groups = grouping(-(-columns // LANES))
        self._batch = max(min(_BATCH, _VALUES_A_BATCH // bucket(columns)), _FEW)
        self._slab = TILE * (_TILES_A_TRANSFER if accelerator else 1)
        telling = telling_columns(points, norm)
        self._full = _View(
            Products(len(telling), self._device)
            if norm.power == 2
            else Gaps(sample(points, 1024)[:, telling]),
            telling,
        )
        self._first, self._forecast = self._full, None
        if norm.power == 2 and (found := project(points, ranks, len(telling), self._device)):
            projected, self._forecast = found
            self._first = _View(projected)
        sketched = self._first.encode(points)
        # A lane shares its worst error, so rows with large errors are best kept together.
        self._order = np.argsort(sketched.errors)
        self._points = self._grouped(points, round_up(count, self._slab), self._order)
        self._ranks: tuple[tf.Tensor, ...] = ()
        if ranks:
            self._ranks = (as_tensor(self._tiled(ranks.of_rows[self._order]).astype(np.int32)),)
        self._laid_out = {self._first: self._lay_out(self._first, sketched.take(self._order))}
        self._lock = threading.Lock()

    def queries_at_once(self, places: int) -> int:
        return self._layout(self._batch).queries_at_once(places)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None
    ) -> Candidates:
        batch = _FEW if len(queries) <= _FEW else self._batch
        block = batch if self._accelerator else min(batch, _BLOCK)
        layout = self._layout(batch)
        points, errors = self._frame.place(queries)
        unsuited = self._forecast and not self._forecast.pays(points, k, within)
        view = self._full if unsuited else self._first
        row_codes, rows = self._rows_in(view)
        sketched = view.encode(points)
        request = layout.request(self._frame, errors, k, places, within)
        blocks = padded(sketched.codes, batch).reshape(batch // block, block, -1)
        codes = as_tensor(view.sketch.arrange(blocks), self._device)
        terms = (sketched.weights * view.sketch.gain, sketched.offsets, sketched.errors)
        side = Side(
            self._grouped(points, batch),
            *(as_tensor(padded(values, batch)) for values in terms),
        )
        sweep = _sweep_across if self._accelerator else _sweep
        packed: Packed = sweep(
            request,
            _Codes(codes, row_codes),
            side,
            rows,
            layout=layout,
            compare=view.sketch.compare,
        )
        return packed.unpack(len(queries), self._order)

    def _layout(self, batch: int) -> Layout:
        capacity = max(batch, 512) * _KEYS_A_QUERY
        return Layout(self._frame.norm, tf.float32, 31, batch, capacity)

    def _rows_in(self, view: _View) -> tuple[tf.Tensor, Side]:
        """Beside a projection, the full sketch is made only once some queries need it."""
        with self._lock:
            if view not in self._laid_out:
                points = np.asarray(self._points).reshape(self._points.shape[0], -1)
                sketched = view.encode(points[: len(self._order), : self._columns])
                self._laid_out[view] = self._lay_out(view, sketched)
            return self._laid_out[view]

    def _lay_out(self, view: _View, rows: Sketched) -> tuple[tf.Tensor, Side]:
        slabs = self._tiled(rows.codes).reshape(-1, self._slab, rows.codes.shape[1])
        return as_tensor(view.sketch.arrange(slabs), self._device), Side(
            self._points,
            as_tensor(self._tiled(rows.weights)),
            as_tensor(self._tiled(rows.offsets, np.inf)),
            as_tensor(self._tiled(rows.errors).max(axis=1)),
            self._ranks,
        )

    def _tiled(self, values: Array, fill: float = 0) -> Array:
        values = padded(values, round_up(len(values), self._slab), fill=fill)
        return values.reshape(-1, LANES, LANES, *values.shape[1:]).swapaxes(1, 2)

    def _grouped(self, points: Array, count: int, order: Integers | None = None) -> tf.Tensor:
        groups, size = self._groups
        whole = aligned((count, groups * size * LANES), points.dtype)
        whole[len(points) :], whole[:, points.shape[1] :] = 0, 0

        def copy(block: slice) -> None:
            whole[block, : points.shape[1]] = points[block if order is None else order[block]]

        in_blocks(copy, points)
        return as_tensor(whole.reshape(count, groups, size, LANES))


class _Codes(NamedTuple):
    queries: tf.Tensor  # [blocks, ...]
    rows: tf.Tensor  # [slabs, ...]


def _compare(codes: _Codes, block: tf.Tensor, slab: tf.Tensor, *, compare: Compare) -> tf.Tensor:
    return compare(read(codes.queries, block), read(codes.rows, slab))


@Compiled
def _sweep(
    request: Request, codes: _Codes, queries: Side, rows: Side, *, layout: Layout, compare: Compare
) -> Packed:
    """The whole sweep in one call. Each slab meets every block of queries while it is in cache."""
    block_size = layout.batch // codes.queries.shape[0]
    blocks = (request.size + block_size - 1) // block_size

    def step(index: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        slab, block = index // blocks, index % blocks
        comparisons = _compare(codes, block, slab, compare=compare)
        return sift(keys, request, comparisons, block, slab, queries, rows, layout=layout)

    return pack(repeat(blocks * codes.rows.shape[0], step, layout.empty()), request, layout=layout)


_compare_alone, _sift_alone, _pack_alone = Compiled(_compare), Compiled(sift), Compiled(pack)


def _sweep_across(
    request: Request, codes: _Codes, queries: Side, rows: Side, *, layout: Layout, compare: Compare
) -> Packed:
    """The same steps, a call each: sifting is serial work, which an accelerator does badly."""
    with tf.device(CPU):
        keys, block = layout.empty(), tf.constant(0)
    for index in range(codes.rows.shape[0]):
        slab = as_tensor(np.array(index, np.int32))
        comparisons = _compare_alone(codes, block, slab, compare=compare, device=codes.rows.device)
        keys = _sift_alone(keys, request, comparisons, block, slab, queries, rows, layout=layout)
    packed: Packed = _pack_alone(keys, request, layout=layout)
    return packed
