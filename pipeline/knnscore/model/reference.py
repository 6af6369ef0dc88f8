"""Reads the reference, judges its columns, sets its bad rows aside and fits the scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import limits
from knnscore.errors import DataError, JobError, ReferenceRejected, counted, quoted
from knnscore.features.census import Census
from knnscore.features.scaling import Scaling
from knnscore.features.screen import Screen, unmeasurable
from knnscore.job import Settings
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.totals import Totals
from knnscore.model.columns import column_type, has_ids, read_columns
from knnscore.readers.source import Source
from knnscore.schema import Roles, Task
from knnscore.values.labels import Classes, label_text
from knnscore.values.numbers import can_hold_numbers, read_numbers
from knnscore.values.types import conform, decoded, is_text


@dataclass(frozen=True)
class Fit:
    """What was learnt from the reference, apart from its rows."""

    roles: Roles
    task: Task
    scaling: Scaling
    classes: Classes | None
    rows: int
    rejects: Rejects

    def metrics(self, totals: Totals) -> dict[str, Any]:
        """The content of `metrics.json` for queries with these totals."""
        constant = zip(self.roles.features, self.scaling.constant, strict=True)
        return totals.report(self.task, self.classes.names if self.classes else ()) | {
            "reference": {
                "read": self.rows + self.rejects.count,
                "used": self.rows,
                "rejected": self.rejects.count,
                "rejected_by_reason": self.rejects.by_reason(),
                "constant_features": [name for name, is_constant in constant if is_constant],
            }
        }


@dataclass(frozen=True)
class Reference:
    """The usable rows: scaled `points` [rows, features], with their targets and ids.

    Targets are amounts, or positions among the classes. Without an id column, an id is the row's
    position in the reference as given, counting the rows that were set aside.
    """

    fit: Fit
    points: NDArray[np.float64]
    targets: NDArray[Any]
    ids: pa.Array


@dataclass(frozen=True)
class _Reading:
    """One pass over the reference: its usable rows, and what was seen of the others."""

    values: NDArray[np.float64]
    targets: pa.ChunkedArray
    ids: pa.ChunkedArray
    rejected: pa.Table
    censuses: list[Census]


def fit_reference(
    sources: Sequence[Source], roles: Roles, settings: Settings
) -> tuple[Reference, pa.Table]:
    """The fitted reference, and the table of its rows that were set aside."""
    task = settings.task or _infer_task(sources, roles)
    if settings.probabilities and task == "regression":
        raise JobError("--probabilities needs classes, but this job's task is regression.")
    reading = _read(sources, roles, settings, task, None)
    if not settings.features:
        for census, column in zip(reading.censuses, reading.values.T, strict=True):
            census.check_not_identifier(column)
    scaling = Scaling.fit(reading.values, settings.scaling, impute=settings.missing == "impute")
    scaling.apply(reading.values)
    if any(bad.any() for bad, _ in unmeasurable(reading.values, roles.features, settings.metric)):
        # Only scaling shows these rows to be bad. Reading again is how their records are found.
        reading = _read(sources, roles, settings, task, scaling)
    if task == "regression":
        classes, targets = None, reading.targets.to_numpy()
    else:
        classes, targets = _fit_classes(reading.targets, roles, settings)
    fit = Fit(roles, task, scaling, classes, len(targets), Rejects.of(reading.rejected))
    return Reference(fit, reading.values, targets, reading.ids.combine_chunks()), reading.rejected


def _infer_task(sources: Sequence[Source], roles: Roles) -> Task:
    census = Census(roles.target)
    declared_text = True
    for source in sources:
        for rows in read_columns(source, roles, [roles.target]):
            kind = decoded(rows.table[roles.target].type)
            if not can_hold_numbers(kind):
                return "classification"
            declared_text &= rows.records is None and is_text(kind)
            census.count(rows, read_numbers(rows, roles.target))
    # A text file cannot say that its digits are codes, but a table's column type can.
    if declared_text and not (census.fractional and census.mostly_numbers):
        return "classification"
    return census.task()


def _read(
    sources: Sequence[Source], roles: Roles, settings: Settings, task: Task, scaling: Scaling | None
) -> _Reading:
    """Reads every row, scaled if `scaling` is given, and fails unless enough are usable."""
    id_types = {}
    if roles.id and has_ids(sources, roles):
        id_types[roles.id] = column_type(sources, roles, roles.id)
    label_type = column_type(sources, roles, roles.target)
    censuses = [Census(name) for name in roles.features]
    values, targets, ids, rejected = [], [], [], []
    memory, read = limits.memory_limit(), 0
    for source in sources:
        for rows in read_columns(source, roles, [*roles.features, roles.target, *id_types]):
            limits.check_reference_fits(read + len(rows), len(roles.features), memory)
            screen = Screen(rows)
            for name in id_types:
                screen.reject_totals(name)
            batch = screen.features(roles.features, settings.missing == "impute", censuses)
            if scaling:
                screen.scale(batch, roles.features, scaling, settings.metric)
            target = _screen_target(screen, roles.target, task, label_type)
            own_ids = pa.table(
                {name: conform(rows.table[name], id_types[name]) for name in id_types}
            )
            positions = pa.chunked_array([np.arange(read, read + len(rows))])
            values.append(screen.usable(batch))
            targets += target.filter(screen.good).chunks
            ids += (own_ids[0] if id_types else positions).filter(screen.good).chunks
            rejected.append(screen.rejected(own_ids))
            read += len(rows)
    if not read:
        raise DataError(f"The reference has no rows: {sources[0].name}")
    for census in censuses:
        census.check_numeric()
    all_rejected = pa.concat_tables(rejected)
    _check_enough(read, all_rejected, settings)
    return _Reading(
        np.concatenate(values),
        pa.chunked_array(targets),
        pa.chunked_array(ids),
        all_rejected,
        censuses,
    )


def _screen_target(screen: Screen, name: str, task: Task, kind: pa.DataType) -> pa.ChunkedArray:
    if task == "regression":
        return pa.chunked_array([screen.numbers(name, gaps_allowed=False).values])
    column = screen.rows.table[name]
    screen.reject_missing(label_text(column).is_null(), name)
    return conform(column, decoded(kind))


def _check_enough(read: int, rejected: pa.Table, settings: Settings) -> None:
    if complaint := Rejects.of(rejected).excess(read, settings.max_rejected, "reference row"):
        raise ReferenceRejected(complaint, rejected)
    if settings.k > (usable := read - rejected.num_rows):
        raise JobError(
            f"-k is {settings.k}, but the reference has only {counted(usable, 'usable row')}.\n"
            "Lower -k, or add reference rows."
        )


def _fit_classes(
    labels: pa.ChunkedArray, roles: Roles, settings: Settings
) -> tuple[Classes, NDArray[np.int64]]:
    classes, codes = Classes.fit(labels)
    limit = limits.MAX_COLUMNS if settings.probabilities else limits.MAX_CLASSES
    if len(classes.names) > limit:
        raise JobError(
            f"The target {quoted(roles.target)} has {len(classes.names):,} classes; the limit"
            f"{' with --probabilities' * settings.probabilities} is {limit:,}.\n"
            "If it holds amounts, use --task regression."
        )
    return classes, codes
