"""Sweeps that compare sketches outside the compiled loop, and so take a call for each step."""

import numpy as np
import tensorflow as tf

from knnscore_kernels.arrays import Array, spans
from knnscore_kernels.comparisons import Compare
from knnscore_kernels.convolution import Convolution
from knnscore_kernels.shapes import TILE
from knnscore_kernels.shortlist import Layout, Packed, cleared, pack
from knnscore_kernels.sift import Operands, sift
from knnscore_kernels.xla import Compiled, as_tensor

_TILES_A_TRANSFER = 8


@Compiled
def _compare_tiles(query_codes: tf.Tensor, row_codes: tf.Tensor, *, compare: Compare) -> tf.Tensor:
    return tf.concat([compare(query_codes, tile) for tile in tf.unstack(row_codes)], axis=1)


_cleared_alone, _sift_alone, _pack_alone = Compiled(cleared), Compiled(sift), Compiled(pack)


def sweep_across(
    operands: Operands,
    query_codes: Array,
    row_codes: Array,
    layout: Layout,
    compare: Compare,
    device: str,
) -> Packed:
    """Compares on an accelerator. Sifting is serial work, which it would do badly."""
    keys, count = _cleared_alone(operands.request, layout=layout), operands.request.size
    members = as_tensor(np.arange(layout.batch, dtype=np.int32))
    queries = as_tensor(query_codes[0], device)
    for span in spans(len(row_codes), _TILES_A_TRANSFER):
        rows = as_tensor(row_codes[span], device)
        compared = _compare_tiles(queries, rows, compare=compare, device=device)
        first_tile = as_tensor(np.array(span.start, np.int32))
        keys = _sift_alone(keys, operands, compared, members, count, first_tile, layout=layout)
    packed: Packed = _pack_alone(keys, operands.request, layout=layout)
    return packed


@Compiled
def _sift_convolved(
    keys: tf.Tensor,
    operands: Operands,
    products: tf.Tensor,
    excess: tf.Tensor,
    tile: tf.Tensor,
    *,
    layout: Layout,
) -> tf.Tensor:
    members, count = tf.range(layout.batch), operands.request.size
    return sift(keys, operands, products, members, count, tile, layout=layout, excess=excess)


def sweep_by_convolution(
    operands: Operands, query_codes: Array, row_codes: Array, layout: Layout
) -> Packed:
    """Multiplies by a convolution, which XLA cannot compile."""
    convolve = Convolution(query_codes, TILE)
    keys = _cleared_alone(operands.request, layout=layout)
    for number, codes in enumerate(row_codes):
        tile = as_tensor(np.array(number, np.int32))
        keys = _sift_convolved(
            keys, operands, convolve(codes), convolve.excess, tile, layout=layout
        )
    packed: Packed = _pack_alone(keys, operands.request, layout=layout)
    return packed
