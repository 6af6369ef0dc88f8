"""Divides one labelled table so that each row is scored without the help of itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knnscore.errors import JobError, counted
from knnscore.job import Job
from knnscore.model.reference import POSITION, TARGET, Reference
from knnscore.schema import Rows

_NOT_SCORED = -1


@dataclass(frozen=True)
class Folds:
    """The fold of each row of the table, in `count` folds. With none, a row leaves only itself out.

    `starts` gives the position in the table of each file's first row.
    """

    count: int
    of_position: NDArray[np.int16]
    starts: dict[str | None, int]

    @classmethod
    def draw(cls, whole: Reference, job: Job) -> "Folds":
        """Seeded, and with each class spread evenly over the folds."""
        fit, positions = whole.fit, whole.table[POSITION].to_numpy()
        order = np.random.RandomState(job.seed).permutation(fit.rows)
        if fit.classes:
            order = order[np.argsort(whole.table[TARGET].to_numpy()[order], kind="stable")]
        places = np.arange(fit.rows)
        # Rows that cannot be neighbours are still scored or listed, except under a holdout.
        of_position = np.full(fit.read, _NOT_SCORED if job.holdout else 0, np.int16)
        if job.holdout:
            held = np.diff(np.ceil(np.arange(fit.rows + 1) * job.holdout - 1e-9)) > 0
            of_position[positions[order]] = np.where(held, 0, _NOT_SCORED)
        elif job.folds:
            if job.folds > fit.rows:
                raise JobError(
                    f"--folds is {job.folds}, but there are only {counted(fit.rows, 'usable row')}."
                )
            folds = places % job.folds
            of_position[positions[order]] = folds if fit.classes else np.sort(folds)
        return cls(job.folds or int(bool(job.holdout)), of_position, fit.starts)

    def positions(self, rows: Rows) -> NDArray[np.int64]:
        starts = np.array([self.starts.get(file, 0) for file in rows.files])
        positions: NDArray[np.int64] = rows.numbers - 1 + starts.take(rows.file_of)
        return positions

    def held_out(self, whole: Reference) -> Iterator[NDArray[np.bool_]]:
        """For each fold, the usable rows that it scores."""
        folds = self.of_position[whole.table[POSITION].to_numpy()]
        return (folds == fold for fold in range(self.count))

    def fewest_neighbors(self, whole: Reference) -> int:
        """How many rows the smallest training side has."""
        return whole.fit.rows - max((int(held.sum()) for held in self.held_out(whole)), default=1)


def training_sides(whole: Reference, folds: Folds, job: Job) -> Sequence[Reference]:
    """The reference for each fold, scaled on its own rows alone. `whole` is unscaled."""
    if job.k > (rows := folds.fewest_neighbors(whole)):
        raise JobError(
            f"-k is {job.k}, but only {counted(rows, 'row')} remain once some are left out."
        )
    return [whole.scaled(job, ~held) for held in folds.held_out(whole)] or [whole.scaled(job)]
