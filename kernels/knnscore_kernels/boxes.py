"""What the tree filter searches: points in k-d order, inside nested boxes, 32 to a node."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knnscore_kernels.arrays import (
    Array,
    Integers,
    aligned,
    as_aligned,
    as_row_numbers,
    padded,
    round_up,
    sample,
)
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.contract import USUAL_K
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.partition import kd_order
from knnscore_kernels.points import Points
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.shapes import LANES, TILE, bucket, grouping, shared_size

_WIDEST_TO_TURN = 128  # Turning costs each row the square of this.


@dataclass(frozen=True)
class Boxes:
    """A tree's levels, from the root down.

    Levels of boxes are [nodes, groups, 2, size, 32], low then high corners. The last level is the
    leaves, [leaves, groups, size, 32]. Spare lanes are infinitely far away.
    """

    frame: Frame
    levels: tuple[Array, ...]
    ranks: tuple[Array, ...]  # If any: [nodes, 2, 32] lowest and highest, then [leaves, 1, 32].
    order: Integers  # The point at each position in the leaves.

    @classmethod
    def over(cls, points: Points, norm: Norm, dtype: str, ranks: Ranks | None) -> Self:
        count, columns = points.shape
        turn = norm.power == 2 and dtype == "float32" and columns <= _WIDEST_TO_TURN
        frame = Frame.around(points, norm, dtype, turn)
        placed = frame.coordinates(points)
        order = kd_order([placed, ranks.guide(placed)] if ranks else [placed], LANES)
        # Going by rows, not points, lets references share a shape however many copies they have.
        room = shared_size(points.row_count, columns)
        while room >= 2 * max(count, TILE):
            room = round_up(room // 2, LANES)
        # Spare lanes stay out of reach by an infinite gap, so one column must have no cap.
        columns += frame.caps is not None and bool(np.isfinite(frame.caps).all())
        # Small references cost little to pad, and then share one compiled search.
        groups = grouping(bucket(columns, 8) if room <= TILE else columns)
        levels = _levels(placed, order, room, groups)
        return cls(
            frame, levels, _rank_levels(ranks, order, room) if ranks else (), as_row_numbers(order)
        )

    def grouped(self, placed: Array, count: int, fill: float = 0) -> Array:
        """[N, D] coordinates as [count, groups, size]."""
        groups, size = self.levels[-1].shape[1:3]
        return padded(placed, count, groups * size, fill=fill).reshape(count, groups, size)

    def rows_visited(self, groups: Integers | None) -> float:
        """Estimates how many points a search measures, taking some of them as queries.

        Each of those looks only within its own one of the points' [N] `groups`.
        """
        term = self.frame.norm.term
        leaves, count = self.levels[-1], len(self.order)
        boxes = self.levels[-2][: -(-count // TILE)]
        groups = _in_lanes(np.zeros(count, np.int8) if groups is None else groups[self.order], -1)
        visited = []
        for position in sample(np.arange(count), 32):
            leaf, lane = divmod(position, LANES)
            point, eligible = leaves[leaf, :, :, lane, None], groups == groups[leaf, lane]
            open_leaves = np.flatnonzero(eligible.any(axis=1))
            spread = np.repeat(point, LANES, axis=-1)  # Gives NumPy long inner loops.
            gaps = np.maximum(spread, boxes[:, :, 0])
            np.minimum(gaps, boxes[:, :, 1], out=gaps)
            gaps -= spread
            to_boxes = np.einsum("ngsl->nl", term(gaps)).ravel()[open_leaves]
            nearest = open_leaves[np.argsort(to_boxes)[:LANES]]
            to_rows = np.sort(term(leaves[nearest] - point).sum(axis=(1, 2))[eligible[nearest]])
            visited.append(np.count_nonzero(to_boxes <= to_rows[: USUAL_K + 1][-1]))
        return LANES * float(np.mean(visited))


def _levels(
    placed: Array, order: Integers, room: int, groups: tuple[int, int]
) -> tuple[Array, ...]:
    """The levels over [N, D] coordinates taken in `order`, with leaves for `room` of them."""
    width, used = groups[0] * groups[1], -(-len(order) // LANES)
    leaves = aligned((room // LANES, *groups, LANES), placed.dtype)
    leaves[used:] = 0
    lows, highs = np.empty((2, used, *groups), placed.dtype)

    def fill(block: slice) -> None:
        rows = placed.take(order[block.start * LANES : block.stop * LANES], axis=0)
        rows = padded(rows, len(rows), width).reshape(-1, *groups)
        leaves[block] = _in_lanes(rows, np.inf)
        lows[block], highs[block] = _corners(rows, rows)

    in_blocks(fill, leaves[:used].reshape(used, -1))
    levels, count = [leaves], len(leaves)
    while count > 1:
        count = -(-count // LANES)
        levels.insert(0, as_aligned(padded(_nodes(lows, highs), count)))
        lows, highs = _corners(lows, highs)
    return tuple(levels)


def _nodes(lows: Array, highs: Array) -> Array:
    """The [N, groups, size] corners of boxes, as a level."""
    return np.stack([_in_lanes(lows, np.inf), _in_lanes(highs, -np.inf)], axis=2)


def _corners(lows: Array, highs: Array) -> tuple[Array, Array]:
    """The least of each 32 lows, and the greatest of each 32 highs."""
    # With the lanes outermost, NumPy reduces whole vectors at a time.
    lows, highs = (
        np.ascontiguousarray(np.moveaxis(_in_lanes(values, fill), -1, 0))
        for values, fill in ((lows, np.inf), (highs, -np.inf))
    )
    return lows.min(axis=0), highs.max(axis=0)


def _rank_levels(ranks: Ranks, order: Integers, room: int) -> tuple[Array, ...]:
    levels = _levels(ranks.of_points.astype(np.float64)[:, None], order, room, (1, 1))
    whole = (np.clip(level, -1, 2**31 - 1).astype(np.int32) for level in levels)
    return tuple(as_aligned(level.reshape(len(level), -1, LANES)) for level in whole)


def _in_lanes(points: Array, fill: float) -> Array:
    """[N, ...] points as [N / 32, ..., 32]. An infinite `fill` keeps spare lanes out of reach."""
    points = padded(points, round_up(len(points), LANES), fill=fill)
    return np.moveaxis(points.reshape(-1, LANES, *points.shape[1:]), 1, -1)
