"""The sweep filter, for data that boxes cannot prune: compare sketches, a tile at a time.

Only the rows that a sketch leaves within reach are measured in float32.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from knnscore_kernels import comparisons, convolution
from knnscore_kernels.arrays import Array, Floats, Integers, padded, round_up
from knnscore_kernels.comparisons import Compare
from knnscore_kernels.forecast import best_sketches
from knnscore_kernels.measuring import Measured, in_windows
from knnscore_kernels.nearest import Candidates
from knnscore_kernels.points import Points
from knnscore_kernels.projection import Projected
from knnscore_kernels.shapes import TILE, bucket
from knnscore_kernels.shortlist import Layout, Packed, Request, Shortlist, cleared, pack
from knnscore_kernels.sift import Operands, Terms, sift
from knnscore_kernels.sketches import Products, Sketched, encode_all
from knnscore_kernels.stepwise import sweep_across, sweep_by_convolution
from knnscore_kernels.tiles import Sketches, Tiles
from knnscore_kernels.xla import CPU, Compiled, as_tensor, read, repeat, write

_FEW = 32  # So few queries are not worth a full block.
_BLOCK = 512
_BLOCK_IN_REACH = 64
_BATCH = 2048
_VALUES_A_BATCH = 1 << 21
_KEYS_A_QUERY = 256
_CONVOLVED_BATCH = 1040  # With a power of two, a column would crowd one set of the cache.
_CONVOLVED_KEYS_A_QUERY = 64  # Every step copies them.
_VISITED_TO_CONVOLVE = 0.4  # A convolution visits every tile, but at twice the speed.
_FULL_ENOUGH = 0.6  # A convolution always takes a whole batch.


def find_accelerator() -> str | None:
    gpus = tf.config.list_logical_devices("GPU")
    return gpus[0].name if gpus else None


class Sweep:
    """Shortlists points tile by tile. Sketches are compared on `accelerator`, or on the CPU."""

    def __init__(self, tiles: Tiles, points: Points, accelerator: str | None) -> None:
        self._tiles, self._points, self._accelerator = tiles, points, accelerator
        self._batch = max(min(_BATCH, _VALUES_A_BATCH // bucket(points.shape[1])), _FEW)
        self._may_convolve = (
            tiles.frame.norm.power == 2
            and accelerator is None
            and tiles.ranks is None
            and (tiles.regions is None or tiles.regions.visited > _VISITED_TO_CONVOLVE)
            and convolution.is_best(len(tiles.order), tiles.full.codes.shape[-1])
        )
        if self._may_convolve:
            self._batch = min(self._batch, _CONVOLVED_BATCH)
        self._used = -(-len(tiles.order) // TILE)
        self._measured = Measured.by(tiles.gauge, points.table, tiles.rows)
        self._ranks = () if tiles.ranks is None else (as_tensor(tiles.ranks),)
        self._tensors = {
            rows: (
                as_tensor(rows.codes),
                Terms(*map(as_tensor, (rows.weights, rows.offsets, rows.errors))),
            )
            for rows in (tiles.full, tiles.projected)
            if rows
        }

    def queries_at_once(self, places: int) -> int:
        return self._layout(self._batch).queries_at_once(places)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None, reach: Floats
    ) -> Candidates:
        tiles, device = self._tiles, self._accelerator or CPU
        layout = self._layout(_FEW if len(queries) <= _FEW else self._batch)
        placed, errors = tiles.frame.place(queries)
        request = layout.request(tiles.frame, errors, k, places, within, reach)
        ceilings = np.asarray(request.ceilings)[: len(queries)]
        rows = best_sketches(tiles, self._points, placed, k, within, ceilings, device)
        if (
            self._may_convolve
            and len(queries) > _FULL_ENOUGH * self._batch
            and convolution.is_best(len(tiles.order), rows.codes.shape[-1])
        ):
            packed = self._convolve(placed, request, rows, layout, places)
        else:
            packed = self._compare(placed, request, rows, layout)
        return packed.unpack(len(queries), tiles.order)

    def _compare(self, placed: Array, request: Request, rows: Sketches, layout: Layout) -> Packed:
        regions, device, batch = self._tiles.regions, self._accelerator or CPU, layout.batch
        codes, operands = self._sketch(placed, request, rows, rows.sketch.encode)
        blocks = 1 if self._accelerator or regions else max(batch // _BLOCK, 1)
        codes = rows.sketch.arrange(codes.reshape(blocks, batch // blocks, -1))
        compare = comparisons.gaps
        if layout.norm.power == 2:
            codes, compare = comparisons.for_products(codes, device), comparisons.products
        if self._accelerator:
            return sweep_across(operands, codes, rows.codes[: self._used], layout, compare, device)
        tiles = self._tensors[rows][0], as_tensor(np.array(self._used, np.int32))
        if regions:
            least = as_tensor(regions.least_scores(placed, len(rows.codes), batch))
            packed: Packed = _sweep_in_reach(
                operands, as_tensor(codes[0]), *tiles, least, layout=layout
            )
        else:
            packed = _sweep(operands, as_tensor(codes), *tiles, layout=layout, compare=compare)
        return packed

    def _convolve(
        self, placed: Array, request: Request, rows: Sketches, layout: Layout, places: int
    ) -> Packed:
        assert isinstance(rows.sketch, Products | Projected)
        encode = partial(rows.sketch.encode, top=convolution.TOP)
        codes, operands = self._sketch(placed, request, rows, encode)
        if places < _CONVOLVED_KEYS_A_QUERY:
            layout = replace(layout, capacity=layout.batch * _CONVOLVED_KEYS_A_QUERY)
        return sweep_by_convolution(operands, codes, rows.codes[: self._used], layout)

    def _sketch(
        self, placed: Array, request: Request, rows: Sketches, encode: Callable[[Array], Sketched]
    ) -> tuple[Array, Operands]:
        """The [batch, width] codes of the queries, and all else that they are sifted with."""
        (sketched,), batch = encode_all([encode], placed), request.margins.shape[0]
        terms = (sketched.weights * rows.sketch.gain, sketched.offsets, sketched.errors)
        return padded(sketched.codes, batch), Operands(
            request,
            as_tensor(in_windows(placed + self._tiles.gauge.shift, batch)),
            Terms(*(as_tensor(padded(values, batch)) for values in terms)),
            self._measured,
            self._tensors[rows][1],
            self._ranks,
        )

    def _layout(self, batch: int) -> Layout:
        capacity = max(batch, 512) * _KEYS_A_QUERY
        return Layout(self._tiles.frame.norm, tf.float32, 31, batch, capacity)


@Compiled
def _sweep(
    operands: Operands,
    query_codes: tf.Tensor,
    row_codes: tf.Tensor,
    tiles: tf.Tensor,
    *,
    layout: Layout,
    compare: Compare,
) -> Packed:
    """The whole sweep in one call. Each tile meets every block of queries while it is in cache."""
    block_size = layout.batch // query_codes.shape[0]
    blocks = (operands.request.size + block_size - 1) // block_size

    def step(index: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        tile, block = index // blocks, index % blocks
        compared = compare(read(query_codes, block), read(row_codes, tile))
        members = block * block_size + tf.range(block_size)
        left = operands.request.size - block * block_size
        return sift(keys, operands, compared, members, left, tile, layout=layout)

    keys = cleared(operands.request, layout=layout)
    return pack(repeat(blocks * tiles, step, keys), operands.request, layout=layout)


@Compiled
def _sweep_in_reach(
    operands: Operands,
    query_codes: tf.Tensor,
    row_codes: tf.Tensor,
    tiles: tf.Tensor,
    least_scores: tf.Tensor,
    *,
    layout: Layout,
) -> Packed:
    """An L2 sweep in which a tile meets only the queries that have it in reach.

    It makes two rounds of the tiles. The first is for the pairs whose [tiles, batch] least score
    is 0, which hold most neighbours, so that the second starts with a short reach.
    """
    request, block_size = operands.request, min(layout.batch, _BLOCK_IN_REACH)

    def visit(index: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        tile = index % tiles

        def enlist(query: tf.Tensor, state: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, ...]:
            waiting, count = state
            least = layout.bits(read(least_scores, tile, query))
            is_due = tf.equal(tf.equal(least, 0), index < tiles)
            is_due &= least < Shortlist(layout, request, query).progress(keys).bound
            return write(waiting, count, query), count + tf.cast(is_due, tf.int32)

        nobody = tf.zeros([round_up(layout.batch, block_size)], tf.int32), tf.constant(0)
        waiting, count = repeat(request.size, enlist, nobody)

        def step(block: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
            members = read(tf.reshape(waiting, [-1, block_size]), block)
            compared = comparisons.products(tf.gather(query_codes, members), read(row_codes, tile))
            left = count - block * block_size
            return sift(keys, operands, compared, members, left, tile, layout=layout)

        return repeat((count + block_size - 1) // block_size, step, keys)

    return pack(repeat(2 * tiles, visit, cleared(request, layout=layout)), request, layout=layout)
