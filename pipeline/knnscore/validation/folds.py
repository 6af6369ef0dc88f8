"""Divides one labelled table so that each row is scored without the help of itself."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from knnscore import schema
from knnscore.errors import JobError, counted
from knnscore.job import EncodingSettings, HeldOutJob
from knnscore.memory import Memory
from knnscore.metrics.rejects import REPEAT
from knnscore.reference.fit import Fitting
from knnscore.reference.rows import EncodedReference
from knnscore.reference.scaling import with_scaling
from knnscore.reference.survey import Survey
from knnscore.storage.workspace import scratch_array

# In place of a fold: a row that is only ever a neighbour, and one that repeats another.
NOT_SCORED, REPEATED = -1, -2

_BYTES_TO_DRAW_A_ROW = 26


def fold_count(job: HeldOutJob) -> int:
    """0 if each row leaves only itself out."""
    return job.folds or int(bool(job.holdout))


def with_folds(survey: Survey, fitting: Fitting, job: HeldOutJob) -> Survey:
    """Keeps each usable row's fold as `of_row`, and each record's as `of_position`."""
    rows, profile = survey.rows(), survey.profile
    of_row = _draw(rows, job, by_class=survey.encoder.classes is not None)
    # Rows that cannot be neighbours are still scored or listed, except under a holdout.
    of_position = scratch_array((profile.read,), np.int8)
    of_position[:] = NOT_SCORED if job.holdout else 0
    starts, done = np.array(list(profile.file_starts.values())), 0
    for positions in rows.values(lambda some: starts.take(some.files) + some.numbers - 1):
        of_position[positions] = of_row[done : done + len(positions)]
        done += len(positions)
    for table in () if job.holdout else rows.rejected():
        table = table.filter(pc.equal(table[schema.REASON], REPEAT))
        firsts = [profile.file_starts[name] for name in table[schema.SOURCE_FILE].to_pylist()]
        of_position[np.array(firsts, np.int64) + table[schema.SOURCE_ROW].to_numpy() - 1] = REPEATED
    arrays = {"of_row": of_row, "of_position": of_position}
    return replace(survey, folds=fitting.workspace.keep_arrays("folds.npz", arrays))


def _draw(rows: EncodedReference, job: HeldOutJob, *, by_class: bool) -> NDArray[np.int8]:
    """Seeded, and with each class spread evenly over the folds."""
    count, of_row = len(rows), scratch_array((len(rows),), np.int8)
    if not fold_count(job):
        return of_row
    if (job.folds or 0) > count:
        raise JobError(
            f"--folds is {job.folds}, but there are only {counted(count, 'usable row')}."
        )
    Memory.of(job.memory).check_room(
        count * _BYTES_TO_DRAW_A_ROW, f"Dividing {counted(count, 'row')} at random"
    )
    order = np.random.RandomState(job.seed).permutation(count)
    if by_class:
        codes = rows.gathered(lambda some: some.targets, np.int32)
        order = order[np.argsort(codes[order], kind="stable")]
    if job.folds:
        folds = np.resize(np.arange(job.folds, dtype=np.int8), count)
        of_row[order] = folds if by_class else np.sort(folds)
    else:
        held = np.diff(np.ceil(np.arange(count + 1) * (job.holdout or 0) - 1e-9)) > 0
        of_row[order] = np.where(held, np.int8(0), np.int8(NOT_SCORED))
    return of_row


def fewest_neighbors(survey: Survey, job: HeldOutJob) -> int:
    """How many rows the smallest training side has."""
    sides = (replace(survey, left_out=fold).rows() for fold in range(fold_count(job)))
    return min(map(len, sides), default=survey.profile.rows - 1)


def training_sides(survey: Survey, job: HeldOutJob, settings: EncodingSettings) -> list[Survey]:
    """Each fold's reference, scaled on its own rows alone, or the one that rows leave in turn."""
    sides = []
    for fold in range(fold_count(job)) or [None]:
        side = replace(survey, left_out=fold)
        rows = side.rows()
        profile = replace(survey.profile, rows=len(rows))
        sides.append(
            replace(side, encoder=with_scaling(survey.encoder, rows, settings), profile=profile)
        )
    return sides


def check_enough_remain(survey: Survey, job: HeldOutJob) -> None:
    if job.k > (rows := fewest_neighbors(survey, job)):
        raise JobError(
            f"-k is {job.k}, but only {counted(rows, 'row')} remain once some are left out."
        )
