"""The tree filter: nested boxes, 32 to a node, searched nearest first in one compiled loop."""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Floats, Integers, padded, round_up, sample
from knnscore_kernels.contract import USUAL_K
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.partition import kd_order
from knnscore_kernels.restrictions import Restrictions
from knnscore_kernels.shortlist import (
    Candidates,
    Layout,
    Packed,
    Progress,
    Request,
    Shortlist,
    pack,
)
from knnscore_kernels.xla import (
    LANES,
    Compiled,
    as_tensor,
    bucket,
    grouping,
    read,
    repeat,
    sum_groups,
    write,
)

_BATCH = 8192
_BATCH_BY_HOME = 32_768
_CACHED_BYTES = 8 << 20  # Past this, ordering queries by their place in the tree repays its cost.
_WIDEST_TO_TURN = 128  # Turning costs each row the square of this.


class Tree:
    """Shortlists rows by visiting only the leaves whose box is within a query's reach."""

    def __init__(
        self, reference: Floats, norm: Norm, dtype: type[np.floating], restrictions: Restrictions
    ) -> None:
        turn = norm.power == 2 and dtype == np.float32 and reference.shape[1] <= _WIDEST_TO_TURN
        self._frame = Frame(reference, norm, dtype, turn, restrictions.caps)
        points, _ = self._frame.place(reference)
        ranks, caps = restrictions.ranks, self._frame.caps
        self._order = kd_order(ranks.guide(points) if ranks else points, LANES)
        count, columns = points.shape
        # Spare lanes stay out of reach by an infinite gap, so one column must have no cap.
        columns += caps is not None and bool(np.isfinite(caps).all())
        # Small references cost little to pad, and then share one compiled search.
        self._groups = grouping(bucket(columns, 8) if count <= LANES**2 else columns)
        self._spills_cache = points.nbytes > _CACHED_BYTES
        points = points.take(self._order, axis=0)
        self._levels = tuple(map(as_tensor, _levels(self._grouped(points, count))))
        self._caps: tuple[tf.Tensor, ...] = ()
        if caps is not None:
            self._caps = (as_tensor(self._grouped(caps[None], 1, np.inf)[0, ..., None]),)
        self._ranks = _rank_levels(ranks.of_rows[self._order]) if ranks else ()

    def queries_at_once(self, places: int) -> int:
        return self._layout(self._spills_cache).queries_at_once(places)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None
    ) -> Candidates:
        few = len(queries) <= self._layout(by_home=False).queries_at_once(places) // 4
        by_home = self._spills_cache and not few
        layout = self._layout(by_home)
        points, errors = self._frame.place(queries)
        packed: Packed = _search(
            as_tensor(self._grouped(points, layout.batch)),
            layout.request(self._frame, errors, k, places, within),
            self._levels,
            self._caps,
            self._ranks,
            layout=layout,
            by_home=by_home,
        )
        return packed.unpack(len(queries), self._order)

    def rows_visited(self, groups: Integers) -> float:
        """Estimates how many rows a search measures, taking some of the rows as queries.

        Each of those looks only within its own one of the rows' [N] `groups`.
        """
        term = self._frame.norm.term
        boxes, leaves = np.asarray(self._levels[-2]), np.asarray(self._levels[-1])
        groups = _in_lanes(groups[self._order], -1)
        visited = []
        for position in sample(np.arange(len(self._order)), 32):
            leaf, lane = divmod(position, LANES)
            point, eligible = leaves[leaf, :, :, lane, None], groups == groups[leaf, lane]
            open_leaves = np.flatnonzero(eligible.any(axis=1))
            gaps = np.clip(point, boxes[:, :, 0], boxes[:, :, 1]) - point
            to_boxes = term(gaps).sum(axis=(1, 2)).ravel()[open_leaves]
            nearest = open_leaves[np.argsort(to_boxes)[:LANES]]
            to_rows = np.sort(term(leaves[nearest] - point).sum(axis=(1, 2))[eligible[nearest]])
            visited.append(np.count_nonzero(to_boxes <= to_rows[: USUAL_K + 1][-1]))
        return LANES * float(np.mean(visited))

    def _layout(self, by_home: bool) -> Layout:
        batch = _BATCH_BY_HOME if by_home else _BATCH
        position_bits = (self._levels[-1].shape[0] * LANES - 1).bit_length()
        dtype = self._levels[-1].dtype
        return Layout(self._frame.norm, dtype, position_bits, batch, batch * (LANES + 1))

    def _grouped(self, points: Array, count: int, fill: float = 0) -> Array:
        groups, size = self._groups
        return padded(points, count, groups * size, fill=fill).reshape(count, groups, size)


def _levels(points: Array) -> list[Array]:
    """Builds the tree over [N, groups, size] points in k-d order, from the root down.

    Levels of boxes are [nodes, groups, 2, size, 32], low then high corners.
    The last level is the leaves, [leaves, groups, size, 32].
    """
    leaves = _in_lanes(points, np.inf)
    lows, highs = leaves.min(axis=-1), leaves.max(axis=-1)
    highs[-1] = points[(len(leaves) - 1) * LANES :].max(axis=0)
    count = min(bucket(len(leaves), LANES), round_up(len(leaves), LANES**2))
    levels = [padded(leaves, count)]
    while count > 1:
        count = -(-count // LANES)
        boxes = np.stack([_in_lanes(lows, np.inf), _in_lanes(highs, -np.inf)], axis=2)
        lows, highs = boxes[:, :, 0].min(axis=-1), boxes[:, :, 1].max(axis=-1)
        levels.insert(0, padded(boxes, count))
    return levels


def _rank_levels(ranks: Integers) -> tuple[tf.Tensor, ...]:
    """The lowest and highest rank in each box, [nodes, 2, 32], then each row's, [leaves, 1, 32]."""
    levels = _levels(ranks.astype(np.float64)[:, None, None])
    whole = (np.clip(level, -1, 2**31 - 1).astype(np.int32) for level in levels)
    return tuple(as_tensor(level.reshape(len(level), -1, LANES)) for level in whole)


def _in_lanes(points: Array, fill: float) -> Array:
    """[N, ...] points as [N / 32, ..., 32]. An infinite `fill` keeps spare lanes out of reach."""
    points = padded(points, round_up(len(points), LANES), fill=fill)
    return np.moveaxis(points.reshape(-1, LANES, *points.shape[1:]), 1, -1)


@Compiled
def _search(
    queries: tf.Tensor,
    request: Request,
    levels: tuple[tf.Tensor, ...],
    caps: tuple[tf.Tensor, ...],
    ranks: tuple[tf.Tensor, ...],
    *,
    layout: Layout,
    by_home: bool,
) -> Packed:
    """Fills a shortlist for each of [batch, groups, size] queries.

    A box is never farther than the rows inside it, so one out of reach holds no neighbour.
    `caps` and `ranks` are empty unless the reference has categories or ranks.
    """

    leaf_depth = len(levels) - 1

    def scores(shortlist: Shortlist, depth: int, node: tf.Tensor) -> tf.Tensor:
        """From a query to each of a node's 32 boxes, or of a leaf's 32 rows."""

        def terms(group: tf.Tensor) -> tf.Tensor:
            point = read(queries, shortlist.query, group)[:, None]
            nearest = read(levels[depth], node, group)
            if depth < leaf_depth:
                nearest = tf.minimum(tf.maximum(point, nearest[0]), nearest[1])
            gaps = nearest - point
            if caps:
                gaps = tf.minimum(abs(gaps), read(caps[0], group))
            return layout.norm.term(gaps)

        sums = sum_groups(queries.shape[1], terms, layout.dtype)
        if ranks:
            held = read(ranks[depth], node)
            return shortlist.only_eligible(sums, held[0], held[-1])
        return sums

    def visit(shortlist: Shortlist, progress: Progress, depth: int, node: tf.Tensor) -> Progress:
        def enter(progress: Progress, bits: tf.Tensor, lane: tf.Tensor) -> Progress:
            child = node * LANES + lane
            if depth == leaf_depth:
                return shortlist.add(progress, bits, child)
            return visit(shortlist, progress, depth + 1, child)

        return shortlist.nearest_first(progress, scores(shortlist, depth, node), enter)

    def note_home(query: tf.Tensor, homes: tf.Tensor) -> tf.Tensor:
        shortlist, node = Shortlist(layout, request, query), tf.constant(0)
        for depth in range(leaf_depth - 1):
            nearest = tf.reduce_min(layout.ranks(scores(shortlist, depth, node)))
            node = node * LANES + layout.lane(nearest)
        return write(
            homes, query, tf.cast(node, tf.int64) * layout.batch + tf.cast(query, tf.int64)
        )

    if by_home:
        # Queries near the same leaves take their turns together, while those are in cache.
        unused = tf.fill([layout.batch], tf.constant(tf.int64.max, tf.int64))
        turns = tf.cast(tf.sort(repeat(request.size, note_home, unused)) % layout.batch, tf.int32)

    def search(turn: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        shortlist = Shortlist(layout, request, read(turns, turn) if by_home else turn)
        return visit(shortlist, shortlist.open(keys), 0, tf.constant(0)).keys

    keys = repeat(request.size, search, layout.empty())
    return pack(keys, request, layout=layout)
