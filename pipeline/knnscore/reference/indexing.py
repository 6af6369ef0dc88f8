"""Builds each shard, and puts the model together."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knnscore.job import FileSettings
from knnscore.publish.manifest import REJECTED_REFERENCE, SHARDS
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel, Reference, rejected_schema
from knnscore.reference.profile import TargetProfile
from knnscore.reference.reading import places
from knnscore.reference.rows import ReferenceRows
from knnscore.reference.shard import Shard, build_shard
from knnscore.reference.sharding import ShardTask, gather_cells, plan_shards, route
from knnscore.reference.survey import Survey
from knnscore.storage.workspace import Kept, Workspace
from knnscore.values.types import conform
from knnscore_kernels.arrays import row_blocks

_NOT_SAVED = {"memory"}


def build(task: ShardTask, fitting: Fitting, survey: Survey) -> Kept:
    name, encoder = f"{SHARDS}/part-{task.side:06}-{task.number:06}.npz", survey.encoder
    if task.unchanged and fitting.earlier:
        return fitting.workspace.keep_again(name, fitting.earlier.model.shards[task.earlier[0]])
    rows = _rows_of(task, fitting, survey)
    if survey.folds and encoder.metric == "cosine":
        # A fold's own scaling may take a row to the origin, which has no direction.
        blocks = (rows.points[block] for block in row_blocks(*rows.points.shape))
        rows = rows.take(np.concatenate([encoder.scaled(block)[1] for block in blocks]))
    arrays = build_shard(rows, encoder, [file.name for file in fitting.files], task.dimensions)
    return fitting.workspace.keep_arrays(name, arrays)


def _rows_of(task: ShardTask, fitting: Fitting, survey: Survey) -> ReferenceRows:
    """In the reference's order."""
    parts = [survey.rows().range(task.start, task.stop)] if task.stop else []
    parts += [ReferenceRows.from_arrays(piece.kept.arrays()) for piece in task.pieces]
    if not (task.earlier and (earlier := fitting.earlier)):
        return ReferenceRows.join(parts)
    for number in task.earlier:
        parts.append(
            Shard(earlier.model.shards[number].arrays(), survey.encoder).rows_of(earlier.kept)
        )
    if any(part.is_scaled for part in parts):
        parts = [part.scaled(survey.encoder.scaling) for part in parts]
    rows = ReferenceRows.join(parts)
    if len(parts) == 1:
        return rows
    parts.clear()
    return rows.take(np.argsort(places(rows.files, rows.numbers), kind="stable"))


def assemble(
    fitting: Fitting, survey: Survey, shards: Sequence[Kept], rejected: Kept | None
) -> tuple[FittedModel, Reference]:
    """The model, not yet calibrated, with its shards open."""
    given = fitting.settings.model_dump(
        mode="json", exclude_defaults=True, include=set(FileSettings.model_fields) - _NOT_SAVED
    )
    ordered = tuple(sorted(shards, key=lambda shard: shard.name))
    return with_targets(FittedModel(given, survey.encoder, survey.profile, ordered, rejected))


def with_targets(model: FittedModel) -> tuple[FittedModel, Reference]:
    """Completes the profile from the shards, which it opens."""
    shards = model.open_shards()
    profile = replace(model.profile, targets=TargetProfile.of(shards, model.encoder))
    return replace(model, profile=profile), Reference(shards, model.encoder, profile)


def index_here(fitting: Fitting, survey: Survey) -> tuple[FittedModel, Reference]:
    """Takes all the steps from a survey to a model in this process."""
    routed = [(task, route(task, fitting, survey)) for task in plan_shards(fitting, survey)]
    shards = [build(task, fitting, survey) for task in gather_cells(routed)]
    return assemble(fitting, survey, shards, keep_rejected(fitting, survey))


def keep_rejected(fitting: Fitting, survey: Survey) -> Kept | None:
    """All the reference's rejected rows, if it has any."""
    if not survey.profile.rejects.count:
        return None
    earlier = fitting.earlier.rejected_rows() if fitting.earlier else ()
    tables = chain(earlier, survey.rows().rejected())
    return keep_tables(fitting.workspace, tables, rejected_schema(survey.encoder))


def keep_tables(workspace: Workspace, rejected: Iterable[pa.Table], schema: pa.Schema) -> Kept:
    """As a model's one Parquet file of rejected rows."""

    def write(file: pa.NativeFile) -> None:
        with pq.ParquetWriter(file, schema) as writer:
            for table in rejected:
                columns = list(map(conform, table.columns, schema.types))
                writer.write_table(pa.table(columns, schema=schema))

    return workspace.keep_file(f"{REJECTED_REFERENCE}/part-000000-000000.parquet", write)
