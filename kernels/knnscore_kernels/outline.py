"""Bounds the distance to a whole tree by the gap to its top boxes, in one compiled call."""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Floats, padded, spans
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.metrics import Norm
from knnscore_kernels.shapes import bucket
from knnscore_kernels.xla import Compiled, as_tensor, read, repeat, sum_groups, write

_VALUES_A_CALL = 1 << 17


class Outline:
    """At most 32 boxes that hold every point of a tree."""

    def __init__(self, boxes: Boxes) -> None:
        frame = self._frame = boxes.frame
        self._batch = max(_VALUES_A_CALL // bucket(len(frame.centre), 8), 1)
        caps = () if frame.caps is None else boxes.grouped(frame.caps[None], 1, np.inf)
        self._tensors = (
            as_tensor(np.array(frame.scale)),
            as_tensor(frame.centre),
            () if frame.axes is None else (as_tensor(frame.axes),),
            as_tensor(boxes.top_boxes()),
            tuple(map(as_tensor, caps)),
        )

    def least_lengths(self, queries: Floats) -> Floats:
        """For each of [Q, D] queries, a number that the norm of its gaps to no point is under."""
        frame, (gaps, lengths) = self._frame, np.empty((2, len(queries)))
        for span in spans(len(queries), self._batch):
            count = span.stop - span.start
            found = _gaps_and_lengths(
                as_tensor(padded(queries[span], self._batch)),
                as_tensor(np.array(count, np.int32)),
                *self._tensors,
                norm=frame.norm,
            )
            gaps[span], lengths[span] = (np.asarray(each)[:count] for each in found)
        least = (gaps - frame.errors(lengths)) / (1 + 2 * frame.relative_error)
        return np.fmax(least, 0) / frame.scale


@Compiled
def _gaps_and_lengths(
    queries: tf.Tensor,
    count: tf.Tensor,
    scale: tf.Tensor,
    centre: tf.Tensor,
    axes: tuple[tf.Tensor, ...],
    corners: tf.Tensor,
    caps: tuple[tf.Tensor, ...],
    *,
    norm: Norm,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Places queries as a frame does. Gives their distances to the nearest box and the centre."""
    (batch, columns), (groups, _, size, _) = queries.shape, corners.shape
    moved = queries * scale - centre
    lengths = norm.root(tf.reduce_sum(norm.term(moved), axis=1), tf.sqrt)
    placed = tf.cast(moved @ axes[0] if axes else moved, corners.dtype)
    placed = tf.reshape(tf.pad(placed, [[0, 0], [0, groups * size - columns]]), [-1, groups, size])
    bits = tf.int32 if corners.dtype == tf.float32 else tf.int64

    def note_least(query: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
        def terms(group: tf.Tensor) -> tf.Tensor:
            point, box = read(placed, query, group)[:, None], read(corners, group)
            gaps = tf.minimum(tf.maximum(point, box[0]), box[1]) - point
            return norm.term(tf.minimum(abs(gaps), read(caps[0], group)[:, None]) if caps else gaps)

        scores = sum_groups(groups, terms, corners.dtype)
        return write(least, query, tf.reduce_min(tf.bitcast(scores, bits)))

    least = tf.bitcast(repeat(count, note_least, tf.zeros([batch], bits)), corners.dtype)
    return norm.root(least, tf.sqrt), lengths
