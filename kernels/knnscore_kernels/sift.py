"""Turns the comparisons of sketches into shortlists.

Rows come in tiles of 32 lanes, each lane 32 adjacent rows deep. The least score of every lane
takes only element-wise work, and usually rules out the whole tile.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.shortlist import Layout, Progress, Request, Shortlist
from knnscore_kernels.xla import LANES, read, read_lane, repeat, sum_groups

TILE = LANES * LANES

_BANDS = 4  # A tile's depth is taken in bands, as XLA vectorizes only short reductions well.


class Side(NamedTuple):
    """The float32 points of the queries or of the rows, and the terms of their sketches."""

    points: tf.Tensor  # [N, groups, size, 32]
    weights: tf.Tensor  # Queries: [batch]. Rows: [tiles, depth, lanes].
    offsets: tf.Tensor  # As the weights.
    errors: tf.Tensor  # Queries: [batch]. Rows: the largest in each of [tiles, lanes].
    ranks: tuple[tf.Tensor, ...] = ()  # Rows: nothing, or their ranks, as the weights.


def sift(
    keys: tf.Tensor,
    request: Request,
    comparisons: tf.Tensor,
    block: tf.Tensor,
    slab: tf.Tensor,
    queries: Side,
    rows: Side,
    *,
    layout: Layout,
) -> tf.Tensor:
    """Adds to the shortlists of a block of queries the rows of a slab that are still in reach.

    `comparisons` is [queries in a block, rows in a slab].
    """
    norm = layout.norm
    block_size, tiles = comparisons.shape[0], comparisons.shape[1] // TILE
    first_query = block * block_size
    comparisons = tf.reshape(comparisons, [block_size, tiles, LANES, LANES])

    def measure(shortlist: Shortlist, progress: Progress, row: tf.Tensor) -> Progress:
        def terms(group: tf.Tensor) -> tf.Tensor:
            point = read(queries.points, shortlist.query, group)
            return norm.term(read(rows.points, row, group) - point)

        score = tf.reduce_sum(sum_groups(rows.points.shape[1], terms, tf.float32))
        return shortlist.add(progress, layout.bits(score), row)

    def least_scores(sketch_bits: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        distances = norm.root(tf.bitcast(tf.maximum(sketch_bits, 0), tf.float32), tf.sqrt)
        return norm.term(tf.maximum(distances, errors) - errors)

    def sift_tile(shortlist: Shortlist, progress: Progress, index: tf.Tensor) -> Progress:
        query, tile = shortlist.query, slab * tiles + index
        errors = read(queries.errors, query) + read(rows.errors, tile)

        def sketch_bits(part: Callable[..., tf.Tensor]) -> tf.Tensor:
            """As integers, negative scores are still least, and a minimum need not handle NaN."""
            weights = read(queries.weights, query) * part(rows.weights, tile)
            offsets = read(queries.offsets, query) + part(rows.offsets, tile)
            compared = tf.cast(part(comparisons, query - first_query, index), tf.float32)
            scores = offsets + weights * compared
            if rows.ranks:
                ranks = part(rows.ranks[0], tile)
                scores = shortlist.only_eligible(scores, ranks, ranks)
            return layout.bits(scores)

        def lower(band: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
            bits = sketch_bits(lambda tensor, *at: read(_in_bands(tensor), *at, band))
            return tf.minimum(least, tf.reduce_min(bits, axis=0))

        def enter_lane(progress: Progress, _: tf.Tensor, lane: tf.Tensor) -> Progress:
            bits = sketch_bits(lambda tensor, *at: read_lane(read(tensor, *at), lane))
            first = (tile * LANES + lane) * LANES
            return shortlist.nearest_first(
                progress,
                least_scores(bits, read(errors, lane)),
                lambda progress, _, depth: measure(shortlist, progress, first + depth),
            )

        least = repeat(_BANDS, lower, tf.fill([LANES], layout.bits(np.inf)))
        return shortlist.nearest_first(progress, least_scores(least, errors), enter_lane)

    def search(turn: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        shortlist = Shortlist(layout, request, first_query + turn)
        progress = shortlist.open(keys)
        return repeat(
            tiles, lambda index, so_far: sift_tile(shortlist, so_far, index), progress
        ).keys

    return repeat(tf.minimum(request.size - first_query, block_size), search, keys)


def _in_bands(tiles: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tiles, [*tiles.shape[:-2], _BANDS, LANES // _BANDS, LANES])
