"""A query's shortlist: the rows that a filter cannot prove to be farther than the k-th.

A shortlist is a sorted run of int64 keys. A key holds a score in its high bits and a row's
position in its low bits. Scores are never negative, so their bits order as integers do.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Flags, Floats, Integers
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.xla import LANES, loop, padded, read, read_lanes, write


class Candidates(NamedTuple):
    """Pairs of a query and a row, in query order, holding every neighbour of `settled` queries."""

    queries: Integers
    rows: Integers
    settled: Flags


class Request(NamedTuple):
    """What a batch of queries asks of its shortlists, as tensors."""

    sizes: tf.Tensor  # The number of queries, k, and the places in a shortlist.
    stretch: tf.Tensor  # A row is in reach below root(k-th score) * stretch + margin.
    margins: tf.Tensor  # [batch]


class Progress(NamedTuple):
    """The keys of a batch, and the score bits that the current query's next row must be under."""

    keys: tf.Tensor
    bound: tf.Tensor


@dataclass(frozen=True)
class Layout:
    """How the shortlists of a batch share one buffer: each has a zero key, then its places."""

    norm: Norm
    dtype: tf.DType
    position_bits: int
    batch: int
    capacity: int

    @property
    def bits_dtype(self) -> tf.DType:
        return tf.int32 if self.dtype == tf.float32 else tf.int64

    @property
    def shift(self) -> int:
        """How far score bits move up in a key."""
        return 32 if self.dtype == tf.float32 else 0

    def queries_at_once(self, places: int) -> int:
        return min(self.batch, self.capacity // (places + 1))

    def request(self, frame: Frame, errors: Floats, k: int, places: int) -> Request:
        """Widens the k-th score by the error of its own row and that of a rival."""
        overwritten = 2.0 ** (self.position_bits - 52) if self.shift == 0 else 0.0
        return Request(
            sizes=tf.constant(np.array([len(errors), k, places], np.int32)),
            stretch=tf.constant(frame.dtype(1 + 3 * (frame.relative_error + overwritten))),
            margins=padded((3 * errors).astype(frame.dtype), self.batch),
        )

    def infinity(self) -> tf.Tensor:
        """The bits of a score that nothing is as far as."""
        return tf.bitcast(tf.constant(np.inf, self.dtype), self.bits_dtype)

    def key(self, bits: tf.Tensor) -> tf.Tensor:
        """The least key with these score bits."""
        return tf.bitwise.left_shift(tf.cast(bits, tf.int64), self.shift) & -self.positions

    @property
    def positions(self) -> int:
        return 1 << self.position_bits

    def empty(self) -> tf.Tensor:
        return tf.fill([self.capacity], self.key(self.infinity()))

    def candidates(self, keys: Array, reaches: Array, places: int, order: Integers) -> Candidates:
        """Reads shortlists, given the key that each reaches to and the row at each position.

        A list that is in reach to its last place may have lost a row, so its query is not settled.
        """
        count = len(reaches)
        lists = keys[: count * (places + 1)].reshape(count, places + 1)[:, 1:]
        in_reach = lists < reaches[:, None]
        settled = ~in_reach[:, -1]
        in_reach[~settled] = False
        found = np.flatnonzero(in_reach)
        queries = found // places
        positions = keys.take(found + queries + 1) & (self.positions - 1)
        return Candidates(queries, order.take(positions), settled)


class Shortlist:
    """The operations on one query's shortlist, for use inside a compiled loop."""

    def __init__(self, layout: Layout, request: Request, query: tf.Tensor) -> None:
        self._layout = layout
        self._k, self._places = request.sizes[1], request.sizes[2]
        self._start = query * (self._places + 1)
        self._stretch = request.stretch
        self._margin = read(request.margins, query)

    def open(self, keys: tf.Tensor) -> Progress:
        return self._progress(write(keys, self._start, tf.constant(0, tf.int64)))

    def add(self, progress: Progress, bits: tf.Tensor, position: tf.Tensor) -> Progress:
        """Inserts a row in order, and drops the last. Adding a row out of reach does no harm."""
        key = self._layout.key(bits) | tf.cast(position, tf.int64)

        def shift_block(before: tf.Tensor, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            kept = tf.minimum(read_lanes(keys, before + 1), key)
            return before - LANES, write(
                keys, before + 1, tf.maximum(kept, read_lanes(keys, before))
            )

        _, keys = loop(
            lambda before, keys: (before >= self._start) & (read(keys, before + LANES) > key),
            shift_block,
            self._start + self._places - LANES,
            progress.keys,
        )
        return self._progress(keys)

    def reach(self, keys: tf.Tensor) -> tf.Tensor:
        """The bits of a score from which on no row can be among the k nearest."""
        layout = self._layout
        kth = tf.bitcast(self._bits_at(keys, self._k), layout.dtype)
        radius = layout.norm.root(kth, tf.sqrt) * self._stretch + self._margin
        return tf.bitcast(layout.norm.term(radius), layout.bits_dtype)

    def _progress(self, keys: tf.Tensor) -> Progress:
        return Progress(keys, tf.minimum(self.reach(keys), self._bits_at(keys, self._places)))

    def _bits_at(self, keys: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        key = read(keys, self._start + place) & -self._layout.positions
        return tf.cast(tf.bitwise.right_shift(key, self._layout.shift), self._layout.bits_dtype)
