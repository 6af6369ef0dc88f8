"""A query's shortlist: the rows that a filter cannot prove to be farther than the k-th.

A shortlist is a sorted run of int64 keys. A key holds a score in its high bits and a row's
position in its low bits. Scores are never negative, so their bits order as integers do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Floats, Integers, padded
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.nearest import Candidates
from knnscore_kernels.shapes import LANES
from knnscore_kernels.xla import as_tensor, read, read_lanes, repeat, write


class Packed(NamedTuple):
    """Candidates as a compiled search returns them."""

    sizes: tf.Tensor  # [batch], with -1 for a lost query.
    positions: tf.Tensor

    def unpack(self, count: int, order: Integers) -> Candidates:
        """For the first `count` queries. `order` gives the point at each position."""
        given = np.asarray(self.sizes)[:count]
        sizes = np.maximum(given, 0, dtype=np.int64)
        points = order.take(np.asarray(self.positions)[: sizes.sum()]).astype(np.int64)
        return Candidates(sizes, points, given < 0)


class Request(NamedTuple):
    """What a batch of queries asks of its shortlists."""

    size: tf.Tensor  # The number of queries.
    k: tf.Tensor
    places: tf.Tensor  # In each shortlist: a multiple of 32, and more than k.
    stretch: tf.Tensor  # A row is in reach below root(k-th score) * stretch + margin.
    margins: tf.Tensor  # [batch]
    ceilings: tf.Tensor  # [batch]: the scores that are out of reach from the start.
    within: tuple[tf.Tensor, ...]  # Nothing, or the [batch, 2] ranges of rank.


class Progress(NamedTuple):
    """The keys of a batch, and the score bits that the current query's next row must be under."""

    keys: tf.Tensor
    bound: tf.Tensor


@dataclass(frozen=True)
class Layout:
    """What is fixed about shortlists when a search is compiled. k is not."""

    norm: Norm
    dtype: tf.DType
    position_bits: int
    batch: int
    capacity: int

    @property
    def bits_dtype(self) -> tf.DType:
        return tf.int32 if self.dtype == tf.float32 else tf.int64

    def queries_at_once(self, places: int) -> int:
        return min(self.batch, self.capacity // (places + 1))

    def request(
        self,
        frame: Frame,
        errors: Floats,
        k: int,
        places: int,
        within: Integers | None,
        reach: Floats,
    ) -> Request:
        """Widens the k-th score by the error of its own row and that of a rival."""
        # A float64 score gives up its last bits to the position.
        lost = 2.0 ** (self.position_bits - 52) if self.dtype == tf.float64 else 0.0
        stretch, margins = 1 + 3 * (frame.relative_error + lost), 3 * errors
        ceilings = _ceilings(reach * frame.scale, stretch, margins, self.norm)
        ranges = () if within is None else (within.astype(np.int32),)
        return Request(
            size=as_tensor(np.array(len(errors), np.int32)),
            k=as_tensor(np.array(k, np.int32)),
            places=as_tensor(np.array(places, np.int32)),
            stretch=as_tensor(np.array(stretch, frame.dtype)),
            margins=as_tensor(padded(margins.astype(frame.dtype), self.batch)),
            ceilings=as_tensor(padded(ceilings.astype(frame.dtype), self.batch)),
            within=tuple(as_tensor(padded(each, self.batch)) for each in ranges),
        )

    def empty(self) -> tf.Tensor:
        """The keys of a batch. Each shortlist takes one for a zero, then one for each place."""
        return tf.zeros([self.capacity], tf.int64)

    def bits(self, scores: tf.Tensor | float) -> tf.Tensor:
        return tf.bitcast(tf.convert_to_tensor(scores, self.dtype), self.bits_dtype)

    def ranks(self, scores: tf.Tensor) -> tf.Tensor:
        """The bits of [32] scores, each ending in its lane, so that one minimum finds both."""
        return (self.bits(scores) & -LANES) | tf.range(LANES, dtype=self.bits_dtype)

    def lane(self, rank: tf.Tensor) -> tf.Tensor:
        return tf.cast(rank & (LANES - 1), tf.int32)

    def key(self, bits: tf.Tensor) -> tf.Tensor:
        """The least key with these score bits."""
        key = tf.bitwise.left_shift(tf.cast(bits, tf.int64), 64 - 8 * self.dtype.size)
        return key & -(1 << self.position_bits)

    def bits_of_key(self, key: tf.Tensor) -> tf.Tensor:
        bits = tf.bitwise.right_shift(key & -(1 << self.position_bits), 64 - 8 * self.dtype.size)
        return tf.cast(bits, self.bits_dtype)


def _ceilings(reach: Floats, stretch: float, margins: Floats, norm: Norm) -> Floats:
    """Scores above any that a filter can measure for a row within reach."""
    return norm.term(reach * stretch + margins)


Enter = Callable[[Progress, tf.Tensor, tf.Tensor], Progress]


class Shortlist:
    """The operations on one query's shortlist, for use inside a compiled loop."""

    def __init__(self, layout: Layout, request: Request, query: tf.Tensor) -> None:
        self.query = query
        self._layout = layout
        self._k, self._places = request.k, request.places
        self._start = query * (self._places + 1)
        self._stretch = request.stretch
        self._margin = read(request.margins, query)
        self._ceiling = layout.key(layout.bits(read(request.ceilings, query)))
        self._within = request.within

    def only_eligible(self, scores: tf.Tensor, lowest: tf.Tensor, highest: tf.Tensor) -> tf.Tensor:
        """Puts out of reach the scores of rows, or boxes, with no rank in the query's range."""
        low, high = (read(self._within[0], self.query, tf.constant(end)) for end in (0, 1))
        return tf.where(
            (highest >= low) & (lowest < high), scores, tf.constant(np.inf, scores.dtype)
        )

    def clear(self, keys: tf.Tensor) -> tf.Tensor:
        """Fills every place with the query's ceiling, which a row must then be under to get in."""

        def fill(block: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
            return write(keys, self._start + 1 + block * LANES, tf.fill([LANES], self._ceiling))

        return repeat(self._places // LANES, fill, keys)

    def progress(self, keys: tf.Tensor) -> Progress:
        last = self._layout.bits_of_key(read(keys, self._start + self._places))
        return Progress(keys, tf.minimum(self._reach(keys), last))

    def add(self, progress: Progress, bits: tf.Tensor, position: tf.Tensor) -> Progress:
        """Inserts a row in order, and drops the last. Adding a row out of reach does no harm."""
        key = self._layout.key(bits) | tf.cast(position, tf.int64)

        def shift_block(before: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            block = tf.maximum(
                read_lanes(keys, before), tf.minimum(read_lanes(keys, before + 1), key)
            )
            return before - LANES, write(keys, before + 1, block)

        _, keys = tf.while_loop(
            lambda before, keys: (before >= self._start) & (read(keys, before + LANES) > key),
            shift_block,
            (self._start + self._places - LANES, progress.keys),
        )
        return self.progress(keys)

    def nearest_first(self, progress: Progress, scores: tf.Tensor, enter: Enter) -> Progress:
        """Calls `enter(progress, score bits, lane)` up [32] scores, until one is out of reach."""
        layout = self._layout
        ranks = layout.ranks(scores)

        def step(rank: tf.Tensor, progress: Progress) -> tuple[tf.Tensor, Progress]:
            following = tf.reduce_min(tf.where(ranks > rank, ranks, layout.bits(np.inf)))
            return following, enter(progress, rank & -LANES, layout.lane(rank))

        _, progress = tf.while_loop(
            lambda rank, progress: (rank & -LANES) < progress.bound,
            step,
            (tf.reduce_min(ranks), progress),
        )
        return progress

    def move_out(self, packed: Packed, end: tf.Tensor) -> tuple[Packed, tf.Tensor]:
        """Writes the positions of the rows in reach at `end`. Returns the new end too.

        A list that is in reach to its last place may have lost a row, so it gives none.
        """
        keys = packed.positions
        reach = tf.minimum(self._layout.key(self._reach(keys)), self._ceiling)
        (count,) = tf.while_loop(
            lambda count: (count < self._places) & (read(keys, self._start + count + 1) < reach),
            lambda count: (count + 1,),
            (tf.where(read(keys, self._start + self._k) < reach, self._k, 0),),
        )
        size = tf.where(count < self._places, count, -1)

        def move_block(block: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
            moved = read_lanes(keys, self._start + 1 + block * LANES)
            return write(keys, end + block * LANES, moved & ((1 << self._layout.position_bits) - 1))

        keys = repeat((size + LANES - 1) // LANES, move_block, keys)
        return Packed(write(packed.sizes, self.query, size), keys), end + tf.maximum(size, 0)

    def _reach(self, keys: tf.Tensor) -> tf.Tensor:
        """The bits of a score from which on no row can be among the k nearest."""
        layout = self._layout
        kth = tf.bitcast(layout.bits_of_key(read(keys, self._start + self._k)), layout.dtype)
        radius = layout.norm.root(kth, tf.sqrt) * self._stretch + self._margin
        return layout.bits(layout.norm.term(radius))


def cleared(request: Request, *, layout: Layout) -> tf.Tensor:
    """The keys of a batch, with every shortlist clear."""
    return repeat(
        request.size,
        lambda query, keys: Shortlist(layout, request, query).clear(keys),
        layout.empty(),
    )


def pack(keys: tf.Tensor, request: Request, *, layout: Layout) -> Packed:
    """Turns finished shortlists, in place, into one run of positions."""
    packed: Packed = repeat(
        request.size,
        lambda query, state: Shortlist(layout, request, query).move_out(*state),
        (Packed(tf.zeros([layout.batch], tf.int32), keys), tf.constant(0)),
    )[0]
    return packed
