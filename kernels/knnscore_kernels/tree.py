"""The tree filter: nested boxes, 32 to a node, searched nearest first in one compiled loop."""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Floats, Integers
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.nearest import Candidates
from knnscore_kernels.shapes import LANES
from knnscore_kernels.shortlist import (
    Layout,
    Packed,
    Progress,
    Request,
    Shortlist,
    pack,
)
from knnscore_kernels.xla import Compiled, as_tensor, read, repeat, sum_groups, write

_BATCH = 16_384
_FEW = 2048  # Too few to be worth ordering.
_BATCH_BY_HOME = 32_768
_CACHED_BYTES = 8 << 20  # Past this, ordering queries by their place in the tree repays its cost.


class Tree:
    """Shortlists points by visiting only the leaves whose box is within a query's reach."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._spills_cache = boxes.levels[-1].nbytes > _CACHED_BYTES
        self._levels = tuple(map(as_tensor, boxes.levels))
        self._ranks = tuple(map(as_tensor, boxes.ranks))
        self._caps: tuple[tf.Tensor, ...] = ()
        if (caps := boxes.frame.caps) is not None:
            self._caps = (as_tensor(boxes.grouped(caps[None], 1, np.inf)[0, ..., None]),)

    def queries_at_once(self, places: int) -> int:
        return self._layout(self._spills_cache).queries_at_once(places)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None, reach: Floats
    ) -> Candidates:
        few = len(queries) <= self._layout(by_home=False).queries_at_once(places)
        by_home = self._spills_cache and not few
        layout, frame = self._layout(by_home), self._boxes.frame
        placed, errors = frame.place(queries)
        packed: Packed = _search(
            as_tensor(self._boxes.grouped(placed, layout.batch)),
            layout.request(frame, errors, k, places, within, reach),
            self._levels,
            self._caps,
            self._ranks,
            layout=layout,
            by_home=by_home,
        )
        return packed.unpack(len(queries), self._boxes.order)

    def _layout(self, by_home: bool) -> Layout:
        batch = _BATCH
        if self._spills_cache:
            batch = _BATCH_BY_HOME if by_home else _FEW
        position_bits = (self._levels[-1].shape[0] * LANES - 1).bit_length()
        dtype = self._levels[-1].dtype
        return Layout(self._boxes.frame.norm, dtype, position_bits, batch, batch * (LANES + 1))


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
        return visit(shortlist, shortlist.progress(shortlist.clear(keys)), 0, tf.constant(0)).keys

    keys = repeat(request.size, search, layout.empty())
    return pack(keys, request, layout=layout)
