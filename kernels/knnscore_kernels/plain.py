"""The plain filter: TensorFlow's ready-made operations score every pair, so nothing is compiled.

docs/kernel.md derives the bounds.
"""

import math

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, Floats, Integers, padded, round_up, spans
from knnscore_kernels.contents import Contents
from knnscore_kernels.frame import ROUNDING_64
from knnscore_kernels.nearest import Candidates
from knnscore_kernels.small import multiplies
from knnscore_kernels.xla import CPU, as_tensor

_VALUES_AT_ONCE = 1 << 20
_GROUP = 16


class Plain:
    """Shortlists points. It holds a copy of them, so it lasts for one search."""

    def __init__(self, contents: Contents) -> None:
        self._frame, self._count = contents.arranged.frame, len(contents.points)
        self._multiplies = multiplies(contents)
        self._room = round_up(self._count, _GROUP)
        placed = self._frame.coordinates(contents.points)
        points = padded(_with_squares(placed) if self._multiplies else placed, self._room)
        # Padding scores infinity: by its squared length, or by this addition.
        self._padding = np.where(np.arange(self._room) < self._count, 0, np.inf).astype(
            points.dtype
        )
        if self._multiplies:
            points[:, -2] += self._padding
        self._points = as_tensor(np.ascontiguousarray(points.T))
        self._ranks = None
        if contents.ranks is not None:
            self._ranks = as_tensor(padded(contents.ranks.of_points.astype(np.int64), self._room))

    def queries_at_once(self, places: int) -> int:
        return max(_VALUES_AT_ONCE // max(places, self._points.shape[0]), 1)

    def shortlist(
        self, queries: Floats, k: int, places: int, within: Integers | None, reach: Floats
    ) -> Candidates:
        frame, norm = self._frame, self._frame.norm
        placed, errors = frame.place(queries)
        slack = _product_error(queries.shape[1]) if self._multiplies else 0
        stretch = 1 + 3 * (frame.relative_error + slack)
        margins = 3 * errors * (1 + slack / frame.placing_error)
        # The k-th least of the groups' least scores is no less than the k-th least of all.
        depth = _GROUP if self._count >= 8 * _GROUP * k else 1
        sizes, runs = np.empty(len(queries), np.int64), []
        with tf.device(CPU):
            for span in spans(len(queries), _VALUES_AT_ONCE // self._room):
                scores = self._scores(placed[span], None if within is None else within[span])
                grouped = tf.reshape(scores, [len(scores), depth, -1])
                least = tf.cast(tf.reduce_min(grouped, axis=1), tf.float64)
                kth = norm.root(np.maximum(tf.raw_ops.NthElement(input=least, n=k - 1), 0))
                ceilings = norm.term(
                    np.minimum(kth, reach[span] * frame.scale) * stretch + margins[span]
                )
                owners, points = _under(ceilings, scores, least)
                sizes[span] = np.bincount(owners, minlength=len(scores))
                runs.append(points[sizes[span][owners] < places])
        return Candidates(np.where(sizes < places, sizes, 0), np.concatenate(runs), sizes >= places)

    def _scores(self, queries: Array, within: Integers | None) -> tf.Tensor:
        """[Q, points and padding], and infinite where a query may not have the point."""
        if self._multiplies:
            factors = _with_squares(queries)
            factors[:, :-2] *= -2
            factors[:, -2:] = factors[:, :-3:-1]
            scores = tf.matmul(factors, self._points)
        else:
            scores = self._summed_gaps(queries)
        if within is None or self._ranks is None:
            return scores
        eligible = (self._ranks >= within[:, :1]) & (self._ranks < within[:, 1:])
        return tf.where(eligible, scores, np.inf)

    def _summed_gaps(self, queries: Array) -> tf.Tensor:
        norm, caps = self._frame.norm, self._frame.caps
        scores = tf.constant(self._padding[None])
        for column, values in enumerate(tf.unstack(self._points)):
            gaps = tf.abs(values[None] - queries[:, column, None])
            if caps is not None and caps[column] < np.inf:
                gaps = tf.minimum(gaps, caps[column])
            scores += gaps if norm.power == 1 else tf.square(gaps)
        return scores


def _under(ceilings: Floats, scores: tf.Tensor, least: tf.Tensor) -> tuple[Integers, Integers]:
    """The query and point of each score under its query's ceiling, given each group's least."""
    room, step = scores.shape[1], least.shape[1]
    owners, groups = tf.where(least < ceilings[:, None]).numpy().T
    members = groups[:, None] + np.arange(0, room, step)
    found = tf.gather(tf.reshape(scores, [-1]), owners[:, None] * room + members)
    pairs, levels = tf.where(tf.cast(found, tf.float64) < ceilings[owners, None]).numpy().T
    return owners[pairs], members[pairs, levels]


def _with_squares(rows: Array) -> Floats:
    """[N, D] rows in float64, each followed by its squared length and by 1."""
    wide = np.ones((len(rows), rows.shape[1] + 2))
    wide[:, :-2] = rows
    wide[:, -2] = np.einsum("ij,ij->i", wide[:, :-2], wide[:, :-2])
    return wide


def _product_error(columns: int) -> float:
    """How far a distance found by products may be off, as a share of the two rows' lengths."""
    return 2 * math.sqrt(2 * (columns + 4) * ROUNDING_64)
