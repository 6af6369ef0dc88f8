"""Decides whether a search is small enough for the plain filter to be sooner than compiling."""

import math
from collections import Counter

from knnscore_kernels import forks
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.contents import Contents

_BUDGET_SECONDS = 0.25  # About half of what compiling a search takes.
_MOST_VALUES = 1 << 22

_spent: Counter[object] = Counter()  # Milliseconds, for each kind of compiled search put off.


def is_sooner(contents: Contents, queries: int) -> bool:
    """Whether to search plainly. It stops for good once that has cost about as much as compiling.

    Indexes that would share a compilation share that budget.
    """
    (rows, columns), arranged = contents.points.shape, contents.arranged
    if rows * columns > _MOST_VALUES or forks.lost_threads():
        return False
    searched = arranged.levels[-1] if isinstance(arranged, Boxes) else arranged.full.codes
    kind = (arranged.frame.norm, searched.shape, contents.ranks is None)
    a_pair = 5 + 0.08 * columns if multiplies(contents) else 5 + 1.4 * columns
    nanoseconds = rows * (queries * a_pair + 20 + 5 * columns)
    _spent[kind] += math.ceil(nanoseconds / 1e6)
    return _spent[kind] <= 1000 * _BUDGET_SECONDS


def multiplies(contents: Contents) -> bool:
    """Whether the plain filter can score pairs with a matrix product."""
    return contents.metric.norm.power == 2 and contents.points.caps is None
