"""Fits the reference on one worker, and takes it apart and together again for the side input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knnscore.job import Settings
from knnscore.model.evaluator import Evaluator
from knnscore.model.folds import Folds, training_sides
from knnscore.model.reference import Fit, Reference, fit_reference
from knnscore.model.scorer import Scorer
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import REJECTED_REFERENCE
from knnscore.publish.stage import Receipt
from knnscore.readers.source import Source
from knnscore.steps.order import Order

# Which reference it is part of, the position of its first row, and its rows as an Arrow stream.
Chunk = tuple[int, int, bytes]

_CHUNK_BYTES = 4 << 20
# Runners cap a view at 2 GiB. The margin covers ids, and row counts that are only estimates.
_VIEW_BYTES = 128 << 20


@dataclass(frozen=True)
class Fitted:
    """A run's one reference or, when a table is evaluated in folds, that of each fold."""

    references: Sequence[Reference]
    folds: Folds | None = None

    def scorer(self, settings: Settings) -> Scorer | Evaluator:
        if self.folds:
            return Evaluator(self.references, self.folds, settings)
        return Scorer(self.references[0], settings)


@dataclass(frozen=True)
class Header:
    """What is fitted, apart from the rows. It is small enough to go to every worker whole."""

    fits: tuple[Fit, ...]
    folds: Folds | None


def views_needed(sources: Sequence[Source], width: int) -> int:
    """How many side-input views to spread the reference over."""
    return sum(source.estimated_rows for source in sources) * (width + 3) * 8 // _VIEW_BYTES + 1


def fit_and_stage(sources: Sequence[Source], order: Order) -> tuple[Fitted, Receipt]:
    """What the command needs fitted, and a receipt for the list of any rejected rows."""
    job = order.job
    with order.carried_out():
        reference, rejected = fit_reference(sources, order.roles, job, scaled=job.command == "run")
        folds = None if job.command == "run" else Folds.draw(reference, job)
        evaluated = folds and job.command == "evaluate"
        fitted = Fitted(
            training_sides(reference, folds, job) if folds and evaluated else [reference], folds
        )
        if not rejected.num_rows:
            return fitted, Receipt()
        path = f"{REJECTED_REFERENCE}/part-000000-000000.{job.format}"
        with part_writer(order.stage.path(path)) as writer:
            writer.write(rejected)
        return fitted, Receipt(
            files=(order.stage.describe(path, writer.rows),), escaped=writer.escaped
        )


def take_apart(fitted: Fitted) -> tuple[Header, Iterator[Chunk]]:
    header = Header(tuple(reference.fit for reference in fitted.references), fitted.folds)
    return header, (chunk for item in enumerate(fitted.references) for chunk in _chunks(*item))


def _chunks(number: int, reference: Reference) -> Iterator[Chunk]:
    width = reference.points.shape[1]
    step = max(1, _CHUNK_BYTES // (8 * (width + 2)))
    for start in range(0, reference.fit.rows, step):
        values = reference.points[start : start + step].ravel()
        with np.errstate(over="ignore"):
            short = values.astype(np.float32)
        # Unscaled embeddings lose nothing as float32, and runners copy a side input many times.
        points = pa.FixedSizeListArray.from_arrays(
            short if (short == values).all() else values, width
        )
        table = reference.table.slice(start, step).append_column("point", points)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        yield number, start, sink.getvalue().to_pybytes()


def put_together(header: Header, chunks: Iterable[Chunk]) -> Fitted:
    """The chunks may come in any order."""
    points = [np.empty((fit.rows, fit.survey.width)) for fit in header.fits]
    rest = {}
    for number, start, content in chunks:
        batch = pa.ipc.open_stream(content).read_next_batch()
        values = batch["point"].flatten().to_numpy()
        points[number][start : start + batch.num_rows] = values.reshape(batch.num_rows, -1)
        # Copied, so that the other columns do not keep the whole chunk alive.
        rest[number, start] = pa.concat_batches([batch.drop_columns("point")])
    references = []
    for number, fit in enumerate(header.fits):
        table = pa.Table.from_batches(rest[key] for key in sorted(rest) if key[0] == number)
        if table.num_rows != fit.rows:
            raise RuntimeError("The runner delivered only part of the reference.")
        references.append(Reference(fit, points[number], table.combine_chunks()))
    return Fitted(references, header.folds)
