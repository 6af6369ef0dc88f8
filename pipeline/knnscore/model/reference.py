"""Reads the reference, sets its bad rows aside and fits the scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore import limits
from knnscore.errors import JobError, ReferenceRejected, counted, quoted
from knnscore.features.census import check_not_identifier
from knnscore.features.columns import Column
from knnscore.features.points import by_feature, empty_points, measurable, read_points, scale_points
from knnscore.features.scaling import Scaling
from knnscore.features.screen import Screen
from knnscore.job import Settings
from knnscore.metrics.bins import EvenBins
from knnscore.metrics.drift import Yardstick
from knnscore.metrics.rejects import Rejects
from knnscore.model.roles import column_type, has_column, read_columns
from knnscore.model.rules import read_rules
from knnscore.model.survey import Survey, no_reference_rows, survey_reference
from knnscore.readers.source import Source
from knnscore.schema import Roles
from knnscore.values.labels import Vocabulary, label_text
from knnscore.values.types import conform, decoded

TARGET, ID, POSITION, WEIGHT = "target", "id", "position", "weight"

_TARGET_BINS = 40


@dataclass(frozen=True)
class Fit:
    """What was learnt from the reference, apart from its rows. Only classification has classes.

    `rows` of the `read` are used. `starts` gives each file's first position among those read.
    `baseline` is the mean target, or the commonest class's code. `target_counts` counts the
    targets by class, or in the `target_bins`.
    """

    survey: Survey
    scaling: Scaling
    classes: Vocabulary | None
    rows: int
    read: int
    starts: dict[str | None, int]
    rejects: Rejects
    yardsticks: tuple[Yardstick, ...]
    baseline: float
    target_bins: EvenBins
    target_counts: NDArray[np.int64]

    @property
    def roles(self) -> Roles:
        return self.survey.roles

    @property
    def dimension_names(self) -> list[str]:
        return [name for feature in self.survey.features for name in feature.dimension_names]

    def describe_scaling(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each dimension's name, and what is done to it."""
        scaling = self.scaling
        owners = (feature for feature in self.survey.features for _ in range(feature.width))
        for index, (name, feature) in enumerate(zip(self.dimension_names, owners, strict=True)):
            fill = None if scaling.fill is None else scaling.fill[index]
            facts = {"kind": feature.kind, "weight": scaling.weight[index]}
            if feature.vocabulary is None:
                facts |= {"offset": scaling.offset[index], "spread": scaling.spread[index]}
            else:
                facts["categories"] = len(names := feature.vocabulary.names)
                fill = names[int(fill)] if names and fill is not None else None
            yield name, facts | {"constant": bool(scaling.constant[index]), "fill": fill}


@dataclass(frozen=True)
class Reference:
    """The usable rows: `points` [rows, dimensions], and a table of what else they have.

    Its TARGET is an amount, or a position among the classes. POSITION counts the rows as given,
    those set aside included, and is also the ID if there is no id column. It also has any WEIGHT,
    and the columns that the rules go by.
    """

    fit: Fit
    points: NDArray[np.float64]
    table: pa.Table

    def scaled(self, settings: Settings, chosen: NDArray[np.bool_] | None = None) -> "Reference":
        """Of an unscaled reference, some rows or all, scaled by what is fitted on them alone."""
        chosen = np.ones(self.fit.rows, dtype=bool) if chosen is None else chosen
        points, table = self.points[chosen], self.table.filter(chosen)
        survey, scaling = self.fit.survey, _fit_scaling(points, self.fit.survey, settings)
        scaling.apply(points)
        if not (usable := measurable(points, survey.features, settings.metric)).all():
            points, table = points[usable], table.filter(usable)
        baseline = _baseline(table[TARGET].to_numpy())
        return Reference(
            replace(self.fit, scaling=scaling, rows=len(points), baseline=baseline), points, table
        )


class _Points:
    """Gathers batches in one array, without holding them twice. Unused room costs no memory."""

    def __init__(self, expected: int, survey: Survey) -> None:
        # A wrong estimate must not ask for more than the machine has.
        rows = min(expected, limits.memory_limit() // (32 * survey.width))
        self._room = empty_points(rows, survey.features)
        self._features, self.filled = survey.features, self._room[:0]

    def append(self, batch: NDArray[np.float64]) -> None:
        start, stop = len(self.filled), len(self.filled) + len(batch)
        if stop > len(self._room):
            self._room = empty_points(stop + stop // 2, self._features)
            self._room[:start] = self.filled
        self._room[start:stop] = batch
        self.filled = self._room[:stop]


@dataclass(frozen=True)
class _Reading:
    points: NDArray[np.float64]
    table: pa.Table
    rejected: pa.Table
    starts: dict[str | None, int]


def fit_reference(
    sources: Sequence[Source], roles: Roles, settings: Settings, *, scaled: bool = True
) -> tuple[Reference, pa.Table]:
    """The fitted reference, and the table of its rows that were set aside."""
    survey = survey_reference(sources, roles, settings)
    settings.check_task(survey.task)
    reading = _read(sources, survey, settings, None)
    yardsticks = []
    for feature, values in zip(
        survey.features, by_feature(reading.points, survey.features), strict=True
    ):
        if not settings.features and feature.kind in ("number", "category"):
            check_not_identifier(feature.name, values)
        categories = None if feature.vocabulary is None else len(feature.vocabulary)
        yardsticks.append(Yardstick.fit(feature.name, values, categories))
    scaling = _fit_scaling(reading.points, survey, settings)
    if scaled:
        scaling.apply(reading.points)
        if not measurable(reading.points, survey.features, settings.metric).all():
            # Only scaling shows these rows to be bad. Reading again is how their records are found.
            reading = _read(sources, survey, settings, scaling)
    table, classes = reading.table, None
    if survey.task == "classification":
        classes = _fit_classes(table[TARGET], roles, settings)
        table = table.set_column(0, TARGET, [classes.codes(label_text(table[TARGET]))])
    targets = table[TARGET].to_numpy()
    bins = EvenBins.around(targets, _TARGET_BINS)
    fit = Fit(
        survey,
        scaling,
        classes,
        rows=len(targets),
        read=len(targets) + reading.rejected.num_rows,
        starts=reading.starts,
        rejects=Rejects.of(reading.rejected),
        yardsticks=tuple(yardsticks),
        baseline=_baseline(targets),
        target_bins=bins,
        target_counts=np.bincount(targets)
        if classes
        else np.bincount(bins.place(targets), minlength=bins.size),
    )
    return Reference(fit, reading.points, table.combine_chunks()), reading.rejected


def _fit_scaling(points: NDArray[np.float64], survey: Survey, settings: Settings) -> Scaling:
    methods = {one.name: settings.scaling(vector=one.kind == "vector") for one in survey.features}
    return Scaling.fit(
        points, survey.features, methods, survey.weights, impute=settings.missing == "impute"
    )


def _baseline(targets: NDArray[Any]) -> float:
    return float(targets.mean() if targets.dtype.kind == "f" else np.bincount(targets).argmax())


def _read(
    sources: Sequence[Source], survey: Survey, settings: Settings, scaling: Scaling | None
) -> _Reading:
    """Reads every row, scaled if there is a `scaling`. Fails unless enough are usable."""
    roles = survey.roles
    id_types = {}
    if roles.id and has_column(sources, roles, roles.id):
        id_types[roles.id] = column_type(sources, roles, roles.id)
    label_type = decoded(column_type(sources, roles, roles.target))
    tables, rejected = [], []
    points = _Points(sum(source.estimated_rows for source in sources), survey)
    starts: dict[str | None, int] = {}
    memory, read = limits.memory_limit(), 0
    for source in sources:
        for rows in read_columns(source, roles, [*roles.of_reference, *id_types]):
            limits.check_reference_fits(read + len(rows), survey.width, memory)
            screen = Screen(rows)
            for name in id_types:
                screen.reject_totals(name)
            batch = read_points(screen, survey.features, impute=settings.missing == "impute")
            if scaling:
                scale_points(screen, batch, survey.features, scaling, settings.metric)
            starts.setdefault(rows.files[0], read)
            positions = np.arange(read, read + len(rows))
            ids = pa.table({name: conform(rows.table[name], id_types[name]) for name in id_types})
            columns = {
                TARGET: _read_target(screen, survey, label_type),
                ID: ids[0] if id_types else positions,
                POSITION: positions,
                **_read_weight(screen, roles.row_weight),
                **read_rules(screen, survey, settings),
            }
            points.append(screen.usable_points(batch))
            tables.append(screen.usable(pa.table(columns)))
            rejected.append(screen.rejected(ids))
            read += len(rows)
    if not read:
        raise no_reference_rows(sources)
    _check_enough(read, all_rejected := pa.concat_tables(rejected), settings)
    return _Reading(points.filled, pa.concat_tables(tables), all_rejected, starts)


def _read_target(screen: Screen, survey: Survey, label_type: pa.DataType) -> Any:
    name = survey.roles.target
    if survey.task == "regression":
        return Column(name).read(screen, gaps_allowed=False)[:, 0]
    screen.reject_missing(label_text(screen.rows.table[name]).is_null(), name)
    return conform(screen.rows.table[name], label_type)


def _read_weight(screen: Screen, name: str | None) -> dict[str, NDArray[np.float64]]:
    if name is None:
        return {}
    weights = Column(name).read(screen, gaps_allowed=False)[:, 0]
    screen.reject(weights < 1 / limits.MAX_MAGNITUDE, f"weight is not positive in {quoted(name)}")
    return {WEIGHT: weights}


def _check_enough(read: int, rejected: pa.Table, settings: Settings) -> None:
    if complaint := Rejects.of(rejected).excess(read, settings.max_rejected, "reference row"):
        raise ReferenceRejected(complaint, rejected)
    if settings.k > (usable := read - rejected.num_rows):
        raise JobError(
            f"-k is {settings.k}, but the reference has only {counted(usable, 'usable row')}.\n"
            "Lower -k, or add reference rows."
        )


def _fit_classes(labels: pa.ChunkedArray, roles: Roles, settings: Settings) -> Vocabulary:
    classes = Vocabulary.fit(labels)
    limit = limits.MAX_COLUMNS if settings.probabilities else limits.MAX_CLASSES
    if len(classes) > limit:
        raise JobError(
            f"The target {quoted(roles.target)} has {len(classes):,} classes; the limit"
            f"{' with --probabilities' * settings.probabilities} is {limit:,}.\n"
            "If it holds amounts, use --task regression."
        )
    return classes
