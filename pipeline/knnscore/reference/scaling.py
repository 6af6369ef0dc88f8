"""Fits the scaling to the encoded reference."""

from dataclasses import replace

import numpy as np

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.scaling import FROM_ALL_VALUES, commonest, median
from knnscore.job import EncodingSettings
from knnscore.reference.rows import EncodedReference


def with_scaling(encoder: Encoder, rows: EncodedReference, settings: EncodingSettings) -> Encoder:
    """The encoder for these rows, to the bit the same in whatever order they are.

    Where gaps are imputed, they count as what fills them.
    """
    is_category, (low, high) = encoder.scaling.is_category, np.nan_to_num(rows.extremes)
    methods = np.array(
        [settings.scaling(vector=one.kind == "vector") for one in encoder.dimension_owners]
    )
    constant = low == high
    by_range = (methods != "none") & (constant | ~is_category)
    offset = np.where(by_range & ~is_category, low, 0)
    spread = np.where(by_range, high - low, 1)
    by_values = np.isin(methods, list(FROM_ALL_VALUES)) & ~constant & ~is_category
    fill = low.copy() if encoder.imputes else None
    needed = np.flatnonzero(by_values | (~constant & encoder.imputes)).tolist()
    for index, ordered in zip(needed, rows.sorted_dimensions(needed), strict=True):
        if fill is not None:
            known = int(np.searchsorted(ordered, np.nan))
            fill[index] = (commonest if is_category[index] else median)(ordered[:known])
            if by_values[index] and known < len(ordered):
                ordered[known:] = fill[index]
                ordered.sort()
        if by_values[index]:
            offset[index], spread[index] = FROM_ALL_VALUES[methods[index]](ordered)
    scaling = replace(encoder.scaling, offset=offset, spread=spread, constant=constant, fill=fill)
    return replace(encoder, metric=settings.metric, scaling=scaling)
