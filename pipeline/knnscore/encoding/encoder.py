"""The encoder: plain data that turns a batch of records into points, and what the rules go by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.encoding.columns import Column
from knnscore.encoding.roles import StoredTypes, own_names
from knnscore.encoding.scaling import Floats, Scaling
from knnscore.encoding.totals import read_marking_totals
from knnscore.encoding.validator import RowValidator
from knnscore.errors import JobError, quoted
from knnscore.limits import MAX_MAGNITUDE
from knnscore.readers.source import Source, Span
from knnscore.schema import Roles, Rows, Task
from knnscore.values.types import ArrowType
from knnscore.values.vocabulary import Vocabulary
from knnscore_kernels.contract import MetricName

BYTES_A_CATEGORY = 400
_BYTES_A_COLUMN = 48 << 10  # Its statistics and drift baseline, in each step that holds them.
_FREE_COLUMNS = 1000  # The least memory has room for these.


class Conditions(NamedTuple):
    """What `--match` and `--before` go by: [rows, match columns] codes, and any [rows] times."""

    match: NDArray[np.int64]
    times: Floats | None

    def take(self, which: NDArray[Any] | slice) -> "Conditions":
        return Conditions(self.match[which], None if self.times is None else self.times[which])


@dataclass(frozen=True)
class Encoder:
    """How each of the job's columns is read, and how the features are scaled.

    For classification, the `target` is a category, and predictions have the `label_type`.
    `id_type` is None if the reference has no id column.
    """

    roles: Roles
    features: tuple[Column, ...]
    target: Column
    match: tuple[Column, ...]
    before: Column | None
    row_weight: Column | None
    label_type: ArrowType
    id_type: ArrowType | None
    metric: MetricName
    imputes: bool
    scaling: Scaling

    @property
    def classes(self) -> Vocabulary | None:
        return self.target.vocabulary

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @cached_property
    def dimension_owners(self) -> list[Column]:
        """The feature that each dimension belongs to."""
        return [feature for feature in self.features for _ in range(feature.width)]

    @property
    def dimension_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.dimension_names]

    @property
    def columns(self) -> list[Column]:
        """All that are read as something: the target first, then the features and the others."""
        others = filter(None, [self.before, self.row_weight])
        return [self.target, *self.features, *self.match, *others]

    @cached_property
    def held_bytes(self) -> int:
        """About what it takes to hold the columns, their categories, and the tables of those."""
        names = (one.vocabulary.names for one in self.columns if one.vocabulary)
        categories = sum(BYTES_A_CATEGORY * len(some) + 4 * sum(map(len, some)) for some in names)
        return categories + _BYTES_A_COLUMN * max(len(self.columns) - _FREE_COLUMNS, 0)

    def check_types(self, stored: StoredTypes) -> None:
        """Refuses a source, of the reference or of queries, whose columns cannot be read so."""
        for column in self.columns:
            for kind, source in stored.of(column.name).items():
                if column is self.target and pa.types.is_nested(kind):
                    raise JobError(
                        f"{source}: the target has type {kind}, which cannot be predicted."
                    )
                if not column.accepts(kind) and not (
                    column is self.target and self.classes is not None
                ):
                    raise JobError(
                        f"{source}: the column {quoted(column.name)} has type {kind}, which "
                        f"cannot be read as a {column.kind}.\nConvert it, or leave it out."
                    )

    def read_rows(
        self, source: Source, names: Sequence[str], span: Span | None = None
    ) -> Iterator[Rows]:
        """Reads those of the named columns that the source has, and marks its rows of totals."""
        columns = own_names(source, self.roles, names)
        if not any(feature.kind != "vector" for feature in self.features):
            return source.read(columns, span)  # No one adds up embeddings, whose ids may be words.
        numeric = [one.name for one in (self.target, *self.features) if one.kind == "number"]
        return read_marking_totals(source, columns, span, numeric, self.roles.id)

    def read_points(self, validator: RowValidator) -> Floats:
        """Every row of the batch, unscaled, as [rows, dimensions]."""
        # Whichever layout lets each feature be copied in one piece.
        order: Any = "F" if self.width == len(self.features) else "C"
        points = np.empty((len(validator.rows), self.width), order=order)
        for feature, values in zip(self.features, self.by_feature(points), strict=True):
            values[:] = feature.read(validator, gaps_allowed=self.imputes)
        return points

    def read_conditions(self, validator: RowValidator) -> Conditions:
        """A row with a gap in one of these is rejected, never imputed."""
        match = np.empty((len(validator.rows), len(self.match)), np.int64)
        for column, codes in zip(self.match, match.T, strict=True):
            codes[:] = np.nan_to_num(column.read(validator, gaps_allowed=False)[:, 0])
        times = self.before.read(validator, gaps_allowed=False)[:, 0] if self.before else None
        return Conditions(match, times)

    def by_feature(self, points: Floats) -> Iterator[Floats]:
        """Each feature's [rows, width] part of the points."""
        start = 0
        for feature in self.features:
            yield points[:, start : start + feature.width]
            start += feature.width

    def unmeasurable(self, scaled: Floats) -> Iterator[tuple[NDArray[np.bool_], str]]:
        """Marks, reason by reason, the scaled points to which no distance can be given."""
        if scaled.dtype == np.float64 and not (
            scaled.min(initial=0) >= -MAX_MAGNITUDE and scaled.max(initial=0) <= MAX_MAGNITUDE
        ):
            too_far = np.abs(scaled) > MAX_MAGNITUDE
            for index in np.flatnonzero(too_far.any(axis=0)).tolist():
                name = self.dimension_owners[index].name
                yield too_far[:, index], f"too far out to scale in {quoted(name)}"
        if self.metric == "cosine" and not self.scaling.is_category.any():
            yield ~np.asarray(scaled.any(axis=1)), "zero vector, which has no cosine distance"

    def scaled(self, raw: NDArray[Any]) -> tuple[Floats, NDArray[np.bool_]]:
        """A scaled copy of some points, and which of them then have a distance."""
        points, measurable = raw.astype(np.float64), np.ones(len(raw), dtype=bool)
        self.scaling.apply(points)
        for bad, _ in self.unmeasurable(points):
            measurable &= ~bad
        return points, measurable

    def describe_scaling(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each dimension's name, and what is done to it."""
        scaling = self.scaling
        named = zip(self.dimension_names, self.dimension_owners, strict=True)
        for index, (name, feature) in enumerate(named):
            fill = None if scaling.fill is None else scaling.fill[index]
            shown = {"kind": feature.kind, "weight": scaling.weight[index]}
            if feature.vocabulary is None:
                shown |= {"offset": scaling.offset[index], "spread": scaling.spread[index]}
            else:
                shown["categories"] = len(names := feature.vocabulary.names)
                fill = names[int(fill)] if names and fill is not None else None
            yield name, shown | {"constant": bool(scaling.constant[index]), "fill": fill}
