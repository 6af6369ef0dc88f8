"""The tree filter: nested boxes, 32 to a node, searched nearest first in one compiled loop."""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Floats, padded, round_up, sample
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.partition import kd_order
from knnscore_kernels.shortlist import (
    Candidates,
    Layout,
    Packed,
    Progress,
    Request,
    Shortlist,
    extend_each,
    pack,
)
from knnscore_kernels.xla import LANES, Compiled, bucket, constant, grouping, read, sum_groups

_BATCH = 8192
_USUAL_K = 5


class Tree:
    """Shortlists rows by visiting only the leaves whose box is within a query's reach."""

    def __init__(self, reference: Floats, norm: Norm, dtype: type[np.floating]) -> None:
        turn = norm.power == 2 and dtype == np.float32
        self._frame = Frame(reference, norm, dtype, turn)
        points = self._frame.place_reference(reference)
        self._order = kd_order(points, LANES)
        count, columns = points.shape
        # Small references cost little to pad, and then share one compiled search.
        self._groups = grouping(bucket(columns, 8) if count <= LANES**2 else columns)
        self._levels = tuple(
            map(constant, _levels(self._grouped(points.take(self._order, axis=0), count)))
        )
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
        request = self._layout.request(self._frame, errors, k, places)
        points = constant(self._grouped(points, _BATCH))
        packed: Packed = _search(points, request, self._levels, layout=self._layout)
        return packed.unpack(self._order)

    def rows_visited(self) -> float:
        """Estimates how many rows a search measures, taking some of the rows as queries."""
        term = self._frame.norm.term
        boxes, leaves = np.asarray(self._levels[-2]), np.asarray(self._levels[-1])
        filled = -(-len(self._order) // LANES)
        visited = []
        for position in sample(np.arange(len(self._order)), 32):
            point = leaves[position // LANES, :, :, position % LANES, None]
            gaps = np.clip(point, boxes[:, :, 0], boxes[:, :, 1]) - point
            to_boxes = term(gaps).sum(axis=(1, 2)).ravel()[:filled]
            to_rows = term(leaves[np.argsort(to_boxes)[:LANES]] - point).sum(axis=(1, 2))
            visited.append(np.count_nonzero(to_boxes <= np.sort(to_rows, axis=None)[_USUAL_K]))
        return LANES * float(np.mean(visited))

    def _grouped(self, points: Array, count: int) -> Array:
        groups, size = self._groups
        return padded(points, count, groups * size).reshape(count, groups, size)


def _levels(points: Array) -> list[Array]:
    """Builds the tree over [N, groups, size] points in k-d order, from the root down.

    Levels of boxes are [nodes, groups, 2, size, 32], low then high corners.
    The last level is the leaves, [leaves, groups, size, 32].
    """
    leaves = _in_lanes(points, np.inf)
    lows, highs = leaves.min(axis=-1), _in_lanes(points, -np.inf).max(axis=-1)
    count = min(bucket(len(leaves), LANES), round_up(len(leaves), LANES**2))
    levels = [padded(leaves, count)]
    while count > 1:
        count = -(-count // LANES)
        boxes = np.stack([_in_lanes(lows, np.inf), _in_lanes(highs, -np.inf)], axis=2)
        lows, highs = boxes[:, :, 0].min(axis=-1), boxes[:, :, 1].max(axis=-1)
        levels.insert(0, padded(boxes, count))
    return levels


def _in_lanes(points: Array, fill: float) -> Array:
    """[N, ...] points as [N / 32, ..., 32]. An infinite `fill` keeps spare lanes out of reach."""
    points = padded(points, round_up(len(points), LANES), fill=fill)
    return np.moveaxis(points.reshape(-1, LANES, *points.shape[1:]), 1, -1)


@Compiled
def _search(
    queries: tf.Tensor, request: Request, levels: tuple[tf.Tensor, ...], *, layout: Layout
) -> Packed:
    """Fills a shortlist for each of [batch, groups, size] queries.

    A box is never farther than the rows inside it, so one out of reach holds no neighbour.
    """

    def visit(shortlist: Shortlist, progress: Progress, depth: int, node: tf.Tensor) -> Progress:
        is_leaf = depth == len(levels) - 1

        def terms(group: tf.Tensor) -> tf.Tensor:
            point = read(queries, shortlist.query, group)[:, None]
            nearest = read(levels[depth], node, group)
            if not is_leaf:
                nearest = tf.minimum(tf.maximum(point, nearest[0]), nearest[1])
            return layout.norm.term(nearest - point)

        def enter(progress: Progress, bits: tf.Tensor, lane: tf.Tensor) -> Progress:
            child = node * LANES + lane
            if is_leaf:
                return shortlist.add(progress, bits, child)
            return visit(shortlist, progress, depth + 1, child)

        scores = sum_groups(queries.shape[1], terms, layout.dtype)
        return shortlist.nearest_first(progress, scores, enter)

    keys = extend_each(
        layout.empty(),
        layout,
        request,
        lambda shortlist, progress: visit(shortlist, progress, 0, tf.constant(0)),
    )
    return pack(keys, request, layout=layout)
