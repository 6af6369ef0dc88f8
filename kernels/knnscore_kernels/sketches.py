"""Small integer stand-ins for rows, which can be compared several times faster than floats.

By the triangle inequality, two rows are at least as far apart as their stand-ins, less the
distance from each row to its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from knnscore_kernels.arrays import (
    Array,
    Integers,
    Rows,
    aligned,
    padded,
    product,
    round_up,
)
from knnscore_kernels.batches import in_blocks
from knnscore_kernels.metrics import Norm
from knnscore_kernels.shapes import LANES, bucket

ROUNDING = 2.0**-24
LEAST_STEP = 2.0**-60  # The product of two steps stays a normal float32.
FAST_PRODUCT, SLOW_PRODUCT = 0.0025, 0.015  # Nanoseconds a column, with and without VNNI.
COLUMNS_A_PASS = 8
_SHARE_KEPT = 0.99
_WIDTHS_A_DOUBLING = 8


class Sketched(NamedTuple):
    """Stand-ins for N rows.

    The score between two stand-ins is at least `offset + offset + weight * weight * comparison`,
    where a query's weight is first multiplied by its sketch's `gain`.
    """

    codes: Array  # [N, D]
    weights: Array  # [N]
    offsets: Array  # [N]
    errors: Array  # [N]: at least the distance from a row to its stand-in.


class Sketch(Protocol):
    gain: ClassVar[float]

    def encode(self, points: Array) -> Sketched:
        """The stand-ins of [N, D] float32 points."""

    def arrange(self, codes: Array) -> Array:
        """[parts, N, D] codes, with each part in the form in which it is compared."""


def encode_all(
    encoders: list[Callable[[Array], Sketched]],
    rows: Rows,
    place: Callable[[Array], Array] = np.asarray,
) -> list[Sketched]:
    """The rows under each encoder. `place` gives their float32 coordinates, a block at a time."""
    wholes = [
        Sketched(*(aligned((len(rows), *part.shape[1:]), part.dtype) for part in first))
        for first in (encoder(place(rows[:1])) for encoder in encoders)
    ]

    def encode(block: slice) -> None:
        placed = place(rows[block])
        for encoder, whole in zip(encoders, wholes, strict=True):
            for into, part in zip(whole, encoder(placed), strict=True):
                into[block] = part

    in_blocks(encode, rows)
    return wholes


def telling_columns(typical: Array, norm: Norm) -> Integers:
    """The columns that make up nearly all of the score between nearby rows.

    Leaving the others out of a sketch only brings rows closer, and saves comparing them.
    """
    rows = typical.astype(np.float64)
    apart = np.einsum("ij,ij->i", rows, rows) - 2 * product(rows, rows.T)
    np.fill_diagonal(apart, np.inf)
    terms = norm.term(rows - rows[apart.argmin(axis=1)])
    # Each pair has an equal say, so that an outlier cannot make its column seem the only one.
    shares = np.nansum(terms / terms.sum(axis=1, keepdims=True), axis=0)
    order = np.argsort(-shares, kind="stable")
    needed = int(np.searchsorted(np.cumsum(shares[order]), _SHARE_KEPT * shares.sum())) + 1
    step = max(LANES, bucket(needed) // (2 * _WIDTHS_A_DOUBLING))
    return np.sort(order[: round_up(needed, step)])


@dataclass(frozen=True)
class Products:
    """For L2: some columns of each row as int8 multiples of its own step, to be multiplied."""

    columns: Integers
    gain: ClassVar[float] = -2.0

    def encode(self, points: Array, top: int = 127) -> Sketched:
        return in_steps(_only(points, self.columns), top)

    def arrange(self, codes: Array) -> Array:
        return codes


def in_steps(points: Array, top: int) -> Sketched:
    """Each of [N, D] points as int8 multiples of its own step, from `-top` to `top`."""
    steps = np.maximum(np.abs(points).max(axis=1) / top, LEAST_STEP)
    scaled = points / steps[:, None]
    codes = np.rint(scaled)
    scaled -= codes
    columns = points.shape[1]
    # A score is a difference of large terms. Taking off their rounding keeps it a lower bound.
    shrink = max(1 - 2 * (columns + 16) * ROUNDING, 0)
    offsets = np.einsum("ij,ij->i", codes, codes) * steps**2 * shrink
    errors = (Norm(2).of(scaled) + 128 * ROUNDING * columns**0.5) * steps
    return Sketched(codes.astype(np.int8), steps, offsets, errors * _headroom(columns))


@dataclass(frozen=True)
class Gaps:
    """For L1: some columns of the rows on one int16 grid, whose gaps are to be summed."""

    columns: Integers
    weight: float  # A float32, whose square is the grid's step.
    gain: ClassVar[float] = 1.0

    @classmethod
    def among(cls, typical: Array, columns: Integers) -> Self:
        typical = _only(typical, columns)
        far = np.quantile(Norm(1).of(typical - np.roll(typical, 1, axis=0)), 0.95)
        # Sums wrap at 2**16. That only lowers them, but a wrapped row must be measured in full.
        return cls(columns, float(np.sqrt(max(far / 2**15, LEAST_STEP), dtype=np.float32)))

    def encode(self, points: Array) -> Sketched:
        columns, step = len(self.columns), np.float32(self.weight) ** 2
        # Clamping brings no two points farther apart, so it adds nothing to the error.
        scaled = np.clip(_only(points, self.columns) / step, 1 - 2**14, 2**14 - 1)
        codes = np.rint(scaled)
        scaled -= codes
        errors = (Norm(1).of(scaled) + 2**14 * ROUNDING * columns) * step
        weights = np.full(len(points), self.weight, np.float32)
        return Sketched(
            codes.astype(np.int16), weights, np.zeros_like(weights), errors * _headroom(columns)
        )

    def arrange(self, codes: Array) -> Array:
        return padded(codes.mT, len(codes), round_up(codes.shape[2], COLUMNS_A_PASS))


def _only(points: Array, columns: Integers) -> Array:
    return points if len(columns) == points.shape[1] else points.take(columns, axis=1)


def _headroom(columns: int) -> float:
    """Covers the rounding of an error, and of subtracting it from a distance."""
    return 1 + 2 * (columns + 16) * ROUNDING
