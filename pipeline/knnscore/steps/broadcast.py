"""Fits the reference on one worker, and takes it apart and together again for the side input."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from knnscore.model.reference import Fit, Reference, fit_reference
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import REJECTED_REFERENCE
from knnscore.publish.stage import Receipt
from knnscore.readers.source import Source
from knnscore.steps.order import Order

# The position of the chunk's first row, and its rows as an Arrow stream.
Chunk = tuple[int, bytes]

_CHUNK_BYTES = 4 << 20
# Runners cap a view at 2 GiB. The margin covers ids, and row counts that are only estimates.
_VIEW_BYTES = 128 << 20


def views_needed(sources: Sequence[Source], features: int) -> int:
    """How many side-input views to spread the reference over."""
    return sum(source.estimated_rows for source in sources) * (features + 2) * 8 // _VIEW_BYTES + 1


def fit_and_stage(sources: Sequence[Source], order: Order) -> tuple[Reference, Receipt]:
    """The fitted reference, and a receipt for the list of its rejected rows, if it has any."""
    reference, rejected = fit_reference(sources, order.roles, order.job)
    if not rejected.num_rows:
        return reference, Receipt()
    path = f"{REJECTED_REFERENCE}/part-000000-000000.{order.job.format}"
    with part_writer(order.stage.path(path)) as writer:
        writer.write(rejected)
    return reference, Receipt(
        files=(order.stage.describe(path, writer.rows),), escaped=writer.escaped
    )


def to_chunks(reference: Reference) -> Iterator[Chunk]:
    width = reference.points.shape[1]
    step = max(1, _CHUNK_BYTES // (8 * (width + 2)))
    for start in range(0, reference.fit.rows, step):
        rows = slice(start, start + step)
        points = pa.FixedSizeListArray.from_arrays(reference.points[rows].ravel(), width)
        batch = pa.record_batch(
            {"point": points, "target": reference.targets[rows], "id": reference.ids[rows]}
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        yield start, sink.getvalue().to_pybytes()


def from_chunks(fit: Fit, chunks: Iterable[Chunk]) -> Reference:
    """Puts the reference together from its chunks, which may come in any order."""
    points = np.empty((fit.rows, len(fit.roles.features)))
    targets = np.empty(fit.rows, np.int64 if fit.classes else np.float64)
    ids = {}
    for start, content in chunks:
        batch = pa.ipc.open_stream(content).read_next_batch()
        rows = slice(start, start + batch.num_rows)
        points[rows] = batch["point"].flatten().to_numpy().reshape(batch.num_rows, -1)
        targets[rows] = batch["target"].to_numpy()
        # Copied, so that the ids do not keep the whole chunk alive.
        ids[start] = pa.concat_arrays([batch["id"]])
    if sum(map(len, ids.values())) != fit.rows:
        raise RuntimeError("The runner delivered only part of the reference.")
    return Reference(fit, points, targets, pa.concat_arrays([ids[key] for key in sorted(ids)]))
