"""The tree filter: nested boxes, 32 to a node, searched nearest first in one compiled loop."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Floats
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.partition import kd_order
from knnscore_kernels.shortlist import Candidates, Layout, Progress, Request, Shortlist
from knnscore_kernels.xla import LANES, Compiled, bucket, loop, padded, read, write

_BATCH = 4096


class Tree:
    """Shortlists rows by visiting only the leaves whose box is within a query's reach."""

    def __init__(self, reference: Floats, norm: Norm, dtype: type[np.floating]) -> None:
        turn = norm.power == 2 and dtype == np.float32
        self._frame = Frame(reference, norm, dtype, turn)
        points = self._frame.place_reference(reference)
        self._order = kd_order(points, LANES)
        count, columns = points.shape
        # Small references cost little to pad, and then share one compiled search.
        self._columns = bucket(columns, 8) if count <= LANES**2 else columns
        points = np.pad(points.take(self._order, axis=0), [(0, 0), (0, self._columns - columns)])
        self._levels = _levels(points)
        self._layout = Layout(
            norm,
            tf.as_dtype(dtype),
            position_bits=(len(self._levels[-1]) * LANES - 1).bit_length(),
            batch=_BATCH,
            capacity=_BATCH * (LANES + 1),
        )

    def queries_at_once(self, places: int) -> int:
        return self._layout.queries_at_once(places)

    def shortlist(self, queries: Floats, k: int, places: int) -> Candidates:
        points, errors = self._frame.place(queries)
        keys, reaches = _search(
            padded(points, _BATCH, self._columns),
            *self._layout.request(self._frame, errors, k, places),
            *self._levels,
            layout=self._layout,
        )
        return self._layout.candidates(
            np.asarray(keys), np.asarray(reaches)[: len(queries)], places, self._order
        )


def _levels(points: Array) -> list[tf.Tensor]:
    """From the root down: boxes as [nodes, 2, D, 32] (low, high), then leaves as [leaves, D, 32]."""
    leaves = _in_lanes(points, np.inf)
    lows, highs = leaves.min(axis=2), _in_lanes(points, -np.inf).max(axis=2)
    count = min(bucket(len(leaves), LANES), -(-len(leaves) // LANES**2) * LANES**2)
    levels = [padded(leaves, count)]
    while count > 1:
        count = -(-count // LANES)
        boxes = np.stack([_in_lanes(lows, np.inf), _in_lanes(highs, -np.inf)], axis=1)
        lows, highs = boxes[:, 0].min(axis=2), boxes[:, 1].max(axis=2)
        levels.insert(0, padded(boxes, count))
    return levels


def _in_lanes(points: Array, fill: float) -> Array:
    """[N, D] points as [N / 32, D, 32], with spare lanes out of any query's reach."""
    points = np.pad(points, [(0, -len(points) % LANES), (0, 0)], constant_values=fill)
    return points.reshape(-1, LANES, points.shape[1]).transpose(0, 2, 1)


@Compiled
def _search(
    queries: tf.Tensor,
    sizes: tf.Tensor,
    stretch: tf.Tensor,
    margins: tf.Tensor,
    *levels: tf.Tensor,
    layout: Layout,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Fills a shortlist for each of [batch, D] queries. Returns the keys and [batch] reaches.

    A box is never farther than the rows inside it, so one out of reach holds no neighbour.
    """
    request = Request(sizes, stretch, margins)

    def search_one(query: tf.Tensor, keys: tf.Tensor, reaches: tf.Tensor) -> tuple[tf.Tensor, ...]:
        point = read(queries, query)[:, None]
        shortlist = Shortlist(layout, request, query)

        def visit(depth: int, node: tf.Tensor, progress: Progress) -> Progress:
            children = read(levels[depth], node)
            is_leaf = depth == len(levels) - 1
            if is_leaf:
                gaps = children - point
            else:
                gaps = tf.minimum(tf.maximum(point, children[0]), children[1]) - point

            def enter(progress: Progress, bits: tf.Tensor, lane: tf.Tensor) -> Progress:
                child = node * LANES + lane
                if is_leaf:
                    return shortlist.add(progress, bits, child)
                return visit(depth + 1, child, progress)

            scores = tf.reduce_sum(layout.norm.term(gaps), axis=0)
            return _nearest_first(layout, scores, enter, progress)

        keys = visit(0, tf.constant(0), shortlist.open(keys)).keys
        return query + 1, keys, write(reaches, query, layout.key(shortlist.reach(keys)))

    _, keys, reaches = loop(
        lambda query, *_: query < sizes[0],
        search_one,
        tf.constant(0),
        layout.empty(),
        tf.zeros([layout.batch], tf.int64),
    )
    return keys, reaches


def _nearest_first(
    layout: Layout,
    scores: tf.Tensor,
    enter: Callable[[Progress, tf.Tensor, tf.Tensor], Progress],
    progress: Progress,
) -> Progress:
    """Calls `enter` on each of 32 scores in rising order, until one is out of reach."""
    # With the lane in a score's last bits, one minimum finds both.
    ranks = tf.bitcast(scores, layout.bits_dtype) & -LANES | tf.range(
        LANES, dtype=layout.bits_dtype
    )

    def step(rank: tf.Tensor, progress: Progress) -> tuple[tf.Tensor, Progress]:
        following = tf.reduce_min(tf.where(ranks > rank, ranks, layout.infinity()))
        return following, enter(progress, rank & -LANES, tf.cast(rank & LANES - 1, tf.int32))

    last: Progress = loop(
        lambda rank, progress: rank & -LANES < progress.bound, step, tf.reduce_min(ranks), progress
    )[1]
    return last
