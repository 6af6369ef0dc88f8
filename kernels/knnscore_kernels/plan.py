"""Chooses the first filter for a reference. The choice is the same on every machine."""

import math

from knnscore_kernels.boxes import Boxes
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.shapes import TILE
from knnscore_kernels.sketches import FAST_PRODUCT, SLOW_PRODUCT
from knnscore_kernels.tiles import Tiles

RARELY_PRUNES = 128  # Past this many columns, a tree is not worth building to find out.
_ALWAYS_PRUNES = 8  # Up to this many, no estimate is needed.
_GAP_NANOSECONDS = 0.01
_PRODUCT_NANOSECONDS = math.sqrt(FAST_PRODUCT * SLOW_PRODUCT)


def arrange(points: Points, norm: Norm, ranks: Ranks | None) -> Boxes | Tiles:
    """A tree's boxes where they prune enough to beat a sweep, and otherwise a sweep's tiles."""
    rows, columns = points.shape

    def beats_sweep(visited: float) -> bool:
        """Goes by rough nanoseconds for one query. Near the crossover, either choice does well."""
        spare = (0.15 * columns * visited - 5000 - 0.3 * rows) / (rows * columns)
        return spare < (_GAP_NANOSECONDS if norm.power == 1 else _PRODUCT_NANOSECONDS)

    if (
        points.caps is not None  # Sketches cannot cap a gap.
        or columns <= _ALWAYS_PRUNES
        or (ranks and beats_sweep(float((ranks.group_sizes() ** 2).sum() / rows)))
    ):
        return Boxes.over(points, norm, "float32", ranks)
    if columns <= RARELY_PRUNES:
        boxes = Boxes.over(points, norm, "float32", ranks)
        if rows <= TILE or beats_sweep(boxes.rows_visited(ranks.groups() if ranks else None)):
            return boxes
        del boxes
    return Tiles.over(points, norm, ranks)
