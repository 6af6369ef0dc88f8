"""The one look at the whole encoded reference: it rejects repeats, fits the scaling and checks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from knnscore.encoding.columns import Column
from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import TableCounts
from knnscore.encoding.scaling import Floats
from knnscore.errors import DataError, KnnscoreError, ReferenceRejected
from knnscore.metrics.rejects import REPEAT
from knnscore.readers.splits import Split
from knnscore.reference import checks
from knnscore.reference.fit import Fitting
from knnscore.reference.profile import Profile, drift_baselines
from knnscore.reference.reading import EncodedSplit, RowCounts, places
from knnscore.reference.repeats import find_repeats
from knnscore.reference.rows import EncodedReference, Flags, Integers, Piece, marks_where
from knnscore.reference.scaling import with_scaling
from knnscore.storage.workspace import Kept, scratch_array

_SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 200, 1 << 22
# How many times the reference's range a query's value must lie outside it, to be disbelieved.
_UNBELIEVABLE = 10


@dataclass(frozen=True)
class Survey:
    """A reference that has passed its checks, and is ready to be indexed.

    If `left_out` is set, it is only the rows that those `folds` do not put in that one.
    `drift` is how rows that join a fitted reference differ from it.
    """

    encoder: Encoder
    profile: Profile
    pieces: tuple[Piece, ...]
    class_codes: Integers | None = None
    drift: dict[str, Any] = field(default_factory=dict)
    folds: Kept | None = None
    left_out: int | None = None

    def rows(self) -> EncodedReference:
        rows = EncodedReference(self.pieces, self.class_codes)
        if self.folds is None or self.left_out is None:
            return rows
        of_row = self.folds.arrays()["of_row"]
        return rows.only(marks_where(of_row, np.not_equal, self.left_out))


def survey_reference(
    fitting: Fitting,
    draft: Encoder,
    counts: TableCounts,
    splits: Sequence[tuple[Split, EncodedSplit]],
) -> Survey:
    """Raises one error with all that the `checks` find."""
    survey, evidence = look_at(fitting, draft, counts, splits)
    chosen = checks.CHECKS_OF_MORE_ROWS if fitting.earlier else checks.CHECKS
    if findings := [finding for check in chosen for finding in check(evidence)]:
        raise with_rejected_rows(checks.as_one(findings), evidence.rows)
    return survey


def with_rejected_rows(error: KnnscoreError, rows: EncodedReference) -> KnnscoreError:
    tables = list(rows.rejected()) if isinstance(error, DataError) else []
    return ReferenceRejected(str(error), pa.concat_tables(tables)) if tables else error


def look_at(
    fitting: Fitting,
    draft: Encoder,
    counts: TableCounts,
    splits: Sequence[tuple[Split, EncodedSplit]],
) -> tuple[Survey, checks.Evidence]:
    """The survey, which holds only if the evidence passes the checks."""
    splits = sorted(splits, key=lambda pair: pair[0].part)
    encoder, encoded = _settle_rows(fitting, draft, splits)
    pieces = tuple(piece for one in encoded for piece in one.pieces)
    row_counts = sum(
        (one.counts for one in encoded),
        fitting.earlier.row_counts() if fitting.earlier else RowCounts(),
    )
    if not sum(row_counts.read.values()):
        raise DataError(f"The reference has no rows: {fitting.files[0].name}")
    rows = EncodedReference(pieces)
    size = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // encoder.width, _FEWEST_SAMPLE_ROWS))
    sample = rows.sample(size) if len(rows) else None
    usable = sum(row_counts.read.values()) - row_counts.rejects.count
    evidence = checks.Evidence(
        fitting.settings, fitting.questions, counts, encoder, rows, row_counts, usable, sample
    )
    files = tuple(
        replace(file, read=row_counts.read.get(number, 0))
        for number, file in enumerate(fitting.files)
    )
    earlier = fitting.earlier.model if fitting.earlier else None
    baselines, drift = earlier.profile.drift if earlier else (), {}
    if sample is not None:
        points = sample.points.astype(np.float64)
        if earlier:
            parts = zip(baselines, encoder.by_feature(points), strict=True)
            drift = {one.name: one.report(one.count(values)) for one, values in parts}
        else:
            baselines = drift_baselines(encoder, points, rows.extremes)
            encoder = _with_believable_ranges(encoder, rows, fitting)
    encoder, class_codes = _without_empty_classes(
        encoder, rows, earlier.encoder if earlier else None
    )
    profile = Profile(files, usable, row_counts.rejects, baselines)
    return Survey(encoder, profile, pieces, class_codes, drift), evidence


def _settle_rows(
    fitting: Fitting, draft: Encoder, splits: Sequence[tuple[Split, EncodedSplit]]
) -> tuple[Encoder, list[EncodedSplit]]:
    """Fits the scaling, and rejects the rows that only the whole reference shows to be bad."""
    pieces = [piece for _, one in splits for piece in one.pieces]
    rows, verdicts = EncodedReference(pieces), _Verdicts(sum(piece.rows for piece in pieces))
    if not len(rows):
        return draft, [encoded for _, encoded in splits]
    if draft.id_type is not None:
        shards, kept = (
            (fitting.earlier.shards(draft), fitting.earlier.kept) if fitting.earlier else ([], {})
        )
        verdicts.reject([(marks, REPEAT)] for marks in find_repeats(rows, shards, kept))
    encoder = draft
    if not fitting.earlier:
        counted = rows.only(verdicts.usable()) if verdicts.reasons else rows
        encoder = with_scaling(draft, counted, fitting.settings)
    if encoder.metric == "cosine" or not encoder.scaled(np.nan_to_num(rows.extremes))[1].all():
        verdicts.reject(map(partial(_unmeasurable, encoder), rows.values(lambda some: some.points)))
    settled, start = [], 0
    for split, encoded in splits:
        own = EncodedReference(encoded.pieces)
        if rejections := verdicts.among(own, start):
            # Reading again is how their records are found.
            encoded = fitting.split_encoder(draft).encode(split, rejections)
        settled.append(encoded)
        start += len(own)
    return encoder, settled


def _unmeasurable(encoder: Encoder, points: Any) -> Iterator[tuple[Flags, str]]:
    if encoder.scaling.changes_values or encoder.imputes:
        encoder.scaling.apply(points := points.astype(np.float64))
    yield np.zeros(len(points), dtype=bool), ""
    yield from encoder.unmeasurable(points)


class _Verdicts:
    """For each row, the first reason that was found to reject it."""

    def __init__(self, rows: int) -> None:
        self.reasons: dict[str, int] = {}
        self._codes = scratch_array((rows,), np.uint16)

    def reject(self, blocks: Iterable[Iterable[tuple[Flags, str]]]) -> None:
        """From one or more sets of marks for each block of rows in turn."""
        start = 0
        for block in blocks:
            for marks, reason in block:
                codes = self._codes[start : start + len(marks)]
                if marks.any():
                    codes[marks & (codes == 0)] = self.reasons.setdefault(
                        reason, len(self.reasons) + 1
                    )
            start += len(codes)

    def usable(self) -> Flags:
        return marks_where(self._codes, np.equal, 0)

    def among(self, rows: EncodedReference, start: int) -> dict[str, Integers]:
        """The `places` for each reason, among some rows that begin at `start`."""
        codes = self._codes[start : start + len(rows)]
        if not codes.any():
            return {}
        where = rows.gathered(lambda some: places(some.files, some.numbers), np.int64)
        return {reason: where[codes == code] for reason, code in self.reasons.items()}


def _with_believable_ranges(encoder: Encoder, rows: EncodedReference, fitting: Fitting) -> Encoder:
    """Lets the encoder tell a query's -9999 from a measurement, unless the job has settled that."""
    if fitting.settings.missing_values is not None or len(rows) < checks.ROWS_TO_JUDGE_A_VALUE:
        return encoder

    def limited(column: Column, ends: Callable[[], Floats]) -> Column:
        if column.kind != "number":
            return column
        low, high = ends().ravel().tolist()
        reach = _UNBELIEVABLE * (high - low)
        if not reach > 0:
            return column
        # A query may well hold 99, or any other number of two digits.
        floor = -1.0 if low >= 0 else low - reach
        return replace(column, believable=(floor, max(high + reach, 100.0)))

    def target_ends() -> Floats:
        each = [(one.min(), one.max()) for one in rows.values(lambda some: some.targets)]
        return np.array([np.min(each), np.max(each)])

    parts = zip(encoder.features, encoder.by_feature(rows.extremes), strict=True)
    features = tuple(limited(feature, ends.copy) for feature, ends in parts)
    return replace(encoder, features=features, target=limited(encoder.target, target_ends))


def _without_empty_classes(
    encoder: Encoder, rows: EncodedReference, earlier: Encoder | None
) -> tuple[Encoder, Integers | None]:
    """Drops the labels that only rejected rows had. Also gives each class's new code."""
    if not encoder.classes:
        return encoder, None
    used = np.arange(len(encoder.classes)) < len(earlier.classes or () if earlier else ())
    for targets in rows.values(lambda some: some.targets):
        used[targets] = True
    if used.all():
        return encoder, None
    target = replace(encoder.target, vocabulary=encoder.classes.only(np.flatnonzero(used).tolist()))
    return replace(encoder, target=target), (np.cumsum(used) - 1).astype(np.int32)
