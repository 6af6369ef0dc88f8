"""Leaves some reference rows out in turn, to learn what distances and errors are usual."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from knnscore.encoding.encoder import Conditions
from knnscore.errors import JobError
from knnscore.job import ScoringSettings
from knnscore.metrics.drift import DISTANCES
from knnscore.readers.source import batch_rows
from knnscore.reference.fitted import FittedModel, Reference
from knnscore.reference.profile import Calibration
from knnscore.reference.rows import Integers
from knnscore.reference.shard import Shard
from knnscore.search.eligibility import Queries, excludes_self
from knnscore.search.neighbors import Neighbors
from knnscore.search.searcher import find_neighbors
from knnscore.targets import target_for
from knnscore.values.sameness import Ids
from knnscore_kernels.arrays import spans

_ROWS_FOR_DISTANCES, _ROWS_FOR_INTERVALS = 2_000, 20_000
# A large wide reference gets fewer, so that they cost a small share of fitting it.
_FEWEST_FOR_DISTANCES, _PRODUCTS_FOR_DISTANCES = 200, 1 << 38
_DECIDE_ERRORS = {"interval", "k", "weights", "bandwidth", "aggregate", "ties"}


def calibrated(
    model: FittedModel, settings: ScoringSettings, reference: Reference | None = None
) -> FittedModel:
    """The model with a calibration for these settings: its own, if that will do."""
    rules = {
        "exclude_self": excludes_self(model.encoder, settings),
        "max_distance": settings.max_distance,
    }
    errors = settings.model_dump(mode="json", include=_DECIDE_ERRORS) if settings.interval else {}
    known = model.profile.calibration
    if (rules | errors).items() <= known.settings.items():
        return model
    reference = reference or Reference.open(model)
    nearest = known.nearest
    if not rules.items() <= known.settings.items():
        affordable = _PRODUCTS_FOR_DISTANCES // (model.profile.rows * model.encoder.width)
        size = min(max(affordable, _FEWEST_FOR_DISTANCES), _ROWS_FOR_DISTANCES)
        found = _left_out(reference, size, settings.model_copy(update={"k": 1, "ties": "earlier"}))
        nearest = DISTANCES.count(np.concatenate([[], *(one.nearest for one in found)]))
    half_width = _half_width(model, reference, settings) if settings.interval else None
    calibration = Calibration(rules | errors, nearest, half_width)
    return replace(model, profile=replace(model.profile, calibration=calibration))


def _half_width(model: FittedModel, reference: Reference, settings: ScoringSettings) -> float:
    """The conformal quantile of the errors."""
    level, target = settings.interval or 0, target_for(model.encoder, model.profile, settings)
    errors = [
        np.abs(target.predict(reference, found)[0] - reference.targets(found.queries))
        for found in _left_out(reference, _ROWS_FOR_INTERVALS, settings)
    ]
    ordered = np.sort(np.concatenate([[], *errors]))
    rank = math.ceil(round((len(ordered) + 1) * level, 9))
    if rank > len(ordered):
        raise JobError(
            f"--interval {level:g} needs at least {math.ceil(round(level / (1 - level), 9))} "
            f"reference rows that have a neighbour, and there are only {len(ordered)}."
        )
    return float(ordered[rank - 1])


def _left_out(reference: Reference, size: int, settings: ScoringSettings) -> Iterator[Neighbors]:
    """The neighbours of a sample of rows, which stand as the `queries`. Some may have none."""
    sample = np.sort(reference.sample(size))
    for span in spans(len(sample), batch_rows(reference.encoder.width + settings.k)):
        rows = sample[span]
        for found in find_neighbors(reference, _as_queries(reference, rows, settings), settings):
            yield replace(found, queries=rows[found.queries]).answered()


def _as_queries(reference: Reference, rows: Integers, settings: ScoringSettings) -> Queries:
    def look_up(shard: Shard, numbers: Integers) -> list[Any]:
        match, times = shard.conditions(numbers)
        return [shard.index.rows(numbers), match, *([] if times is None else [times])]

    points, match, *times = reference.gather(rows, look_up)
    ids = None
    if excludes_self(reference.encoder, settings):
        ids = Ids.of(pa.chunked_array([reference.ids(rows)]))
    return Queries(points, Conditions(match, times[0] if times else None), ids, rows)
