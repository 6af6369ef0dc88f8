"""Turns the comparisons of sketches into shortlists.

Rows come in tiles of 32 lanes, each lane 32 adjacent rows deep. The least score of every lane
takes only element-wise work, and usually rules out the whole tile.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.measuring import Measured
from knnscore_kernels.shapes import LANES, TILE
from knnscore_kernels.shortlist import Layout, Progress, Request, Shortlist
from knnscore_kernels.xla import read, read_lane, repeat

_BANDS = 4  # A tile's depth is taken in bands, as XLA vectorizes only short reductions well.


class Terms(NamedTuple):
    """What turns the comparison of two sketches into a least distance."""

    weights: tf.Tensor  # Queries: [batch]. Rows: [tiles, depth, lanes].
    offsets: tf.Tensor  # As the weights.
    errors: tf.Tensor  # Queries: [batch]. Rows: the largest in each of [tiles, lanes].


class Operands(NamedTuple):
    """All that a batch is sifted with, but for the comparisons."""

    request: Request
    placed: tf.Tensor  # The queries, in windows.
    queries: Terms
    measured: Measured
    rows: Terms
    ranks: tuple[tf.Tensor, ...]  # Nothing, or the rows' ranks, laid out as their weights.


def sift(
    keys: tf.Tensor,
    operands: Operands,
    comparisons: tf.Tensor,
    members: tf.Tensor,
    count: tf.Tensor,
    first_tile: tf.Tensor,
    *,
    layout: Layout,
    excess: tf.Tensor | None = None,
) -> tf.Tensor:
    """Adds to the shortlists of a block of queries the rows of some tiles that are still in reach.

    The block is the first `count` of the queries that `members` numbers. `comparisons` is
    [members, rows in those tiles]. With an `excess` for each query to take off them, they come from
    a convolution instead, as [rows in one tile, batch].
    """
    request, placed, queries, measured, rows, row_ranks = operands
    norm = layout.norm
    block_size = members.shape[0]
    if excess is None:
        tiles = comparisons.shape[1] // TILE
        comparisons = tf.reshape(comparisons, [block_size, tiles, LANES, LANES])
    else:
        tiles, comparisons = 1, tf.reshape(comparisons, [LANES, LANES, block_size])
        least_of_lanes = _least_of_lanes(operands, comparisons, excess, first_tile, layout)

    def measure(shortlist: Shortlist, progress: Progress, position: tf.Tensor) -> Progress:
        score = measured.score(position, placed, shortlist.query, norm)
        return shortlist.add(progress, layout.bits(score), position)

    def least_scores(sketch_bits: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        distances = norm.root(tf.bitcast(tf.maximum(sketch_bits, 0), tf.float32), tf.sqrt)
        return norm.term(tf.maximum(distances, errors) - errors)

    def sift_tile(
        shortlist: Shortlist, progress: Progress, turn: tf.Tensor, index: tf.Tensor
    ) -> Progress:
        query, tile = shortlist.query, first_tile + index
        errors = read(queries.errors, query) + read(rows.errors, tile)

        def sketch_bits(part: Callable[..., tf.Tensor], compared: tf.Tensor) -> tf.Tensor:
            """As integers, negative scores are still least, and a minimum need not handle NaN."""
            weights = read(queries.weights, query) * part(rows.weights, tile)
            offsets = read(queries.offsets, query) + part(rows.offsets, tile)
            scores = offsets + weights * tf.cast(compared, tf.float32)
            if row_ranks:
                ranks = part(row_ranks[0], tile)
                scores = shortlist.only_eligible(scores, ranks, ranks)
            return layout.bits(scores)

        def lower(band: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
            def in_band(tensor: tf.Tensor, *at: tf.Tensor) -> tf.Tensor:
                return read(_in_bands(tensor), *at, band)

            bits = sketch_bits(in_band, in_band(comparisons, turn, index))
            return tf.minimum(least, tf.reduce_min(bits, axis=0))

        def enter_lane(progress: Progress, _: tf.Tensor, lane: tf.Tensor) -> Progress:
            def in_lane(tensor: tf.Tensor, *at: tf.Tensor) -> tf.Tensor:
                return read_lane(read(tensor, *at), lane)

            if excess is None:
                bits = sketch_bits(in_lane, in_lane(comparisons, turn, index))
            else:
                bits = sketch_bits(in_lane, read_lane(comparisons, lane, turn) - read(excess, turn))
            first = (tile * LANES + lane) * LANES
            return shortlist.nearest_first(
                progress,
                least_scores(bits, read(errors, lane)),
                lambda progress, _, depth: measure(shortlist, progress, first + depth),
            )

        if excess is None:
            least = repeat(_BANDS, lower, tf.fill([LANES], layout.bits(np.inf)))
        else:
            least = read_lane(least_of_lanes, turn)
        return shortlist.nearest_first(progress, least_scores(least, errors), enter_lane)

    def search(turn: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        shortlist = Shortlist(layout, request, read(members, turn))
        progress = shortlist.progress(keys)
        return repeat(
            tiles, lambda index, so_far: sift_tile(shortlist, so_far, turn, index), progress
        ).keys

    return repeat(tf.minimum(count, block_size), search, keys)


def _least_of_lanes(
    operands: Operands, products: tf.Tensor, excess: tf.Tensor, tile: tf.Tensor, layout: Layout
) -> tf.Tensor:
    """The [lanes, batch] bits of the least scores, from [depth, lanes, batch] products."""
    queries, rows = operands.queries, operands.rows

    def lower(band: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
        for offset in range(LANES // _BANDS):
            depth = band * (LANES // _BANDS) + offset
            weights = queries.weights * read(rows.weights, tile, depth)[:, None]
            offsets = queries.offsets + read(rows.offsets, tile, depth)[:, None]
            compared = tf.cast(read(products, depth) - excess, tf.float32)
            least = tf.minimum(least, layout.bits(offsets + weights * compared))
        return least

    return repeat(_BANDS, lower, tf.fill(products.shape[1:], layout.bits(np.inf)))


def _in_bands(tiles: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tiles, [*tiles.shape[:-2], _BANDS, LANES // _BANDS, LANES])
