"""Counts, for some scored queries, all that the metrics and the report are made from."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from knnscore import schema
from knnscore.encoding.scaling import Floats
from knnscore.metrics.drift import DISTANCES, Drift
from knnscore.metrics.misses import MISSES_KEPT, NEIGHBORS_SHOWN, Miss, Misses
from knnscore.metrics.slices import Slices
from knnscore.metrics.totals import Totals
from knnscore.queries import QueryBatch
from knnscore.reference.fitted import Reference
from knnscore.search.neighbors import Neighbors
from knnscore.search.voters import first_rows
from knnscore.targets import Target
from knnscore.targets.target import Actual, Answers
from knnscore.values.types import as_text


def tally(
    reference: Reference, target: Target, batch: QueryBatch, found: Neighbors, answers: Answers
) -> Totals:
    """`found.queries` are the places of the scored rows in the batch."""
    actual, nearest = batch.actual.take(found.queries), found.nearest
    errors, sizes = target.errors(actual, answers)
    worst = np.flatnonzero(sizes > 0)
    if len(worst) > MISSES_KEPT:
        worst = np.sort(worst[np.argpartition(-sizes[worst], MISSES_KEPT)[:MISSES_KEPT]])
    missed = found.of(worst), actual.take(worst), answers[0][worst], sizes[worst]
    return replace(
        target.tally(actual, answers),
        scored=len(found),
        exact_matches=int(np.count_nonzero(nearest <= 0)),
        self_excluded=int(np.count_nonzero(np.bincount(found.excluded.owners))),
        unreadable_targets=int(np.count_nonzero(actual.unreadable)),
        drift=Drift(nearest=DISTANCES.count(nearest)),
        slices={
            name: Slices.of(one.take(found.queries), errors) for name, one in batch.slices.items()
        },
        misses=Misses() + _misses(reference, target, batch, *missed) if len(worst) else Misses(),
    )


def _misses(
    reference: Reference,
    target: Target,
    batch: QueryBatch,
    found: Neighbors,
    actual: Actual,
    predicted: Floats,
    sizes: Floats,
) -> Misses:
    listed = first_rows(reference, found, min(NEIGHBORS_SHOWN, target.settings.k))
    ids = as_text(pa.chunked_array([reference.ids(listed.rows)])).fill_null("").to_pylist()
    targets = [target.as_shown(one, actual) for one in reference.targets(listed.rows).tolist()]
    neighbors = iter(zip(ids, listed.distances.tolist(), targets, strict=True))
    return Misses(
        tuple(
            Miss(
                size,
                query,
                target.as_shown(truth, actual),
                target.as_shown(guess, actual),
                tuple(next(neighbors) for _ in range(count)),
            )
            for size, query, truth, guess, count in zip(
                sizes.tolist(),
                _names(batch, found, has_id=bool(target.encoder.roles.id)),
                actual.values.tolist(),
                predicted.tolist(),
                listed.sizes.tolist(),
                strict=True,
            )
        )
    )


def _names(batch: QueryBatch, found: Neighbors, *, has_id: bool) -> list[str]:
    """What the report calls each of the queries: its id, or its file and row."""
    if has_id:
        return list(as_text(batch.copied[0].take(found.queries)).to_pylist())
    files, numbers = (batch.copied[column].take(found.queries).to_pylist() for column in (0, 1))
    return [
        schema.place(file and file.rpartition("/")[2], row)
        for file, row in zip(files, numbers, strict=True)
    ]
