"""What may be wrong with a reference as a whole. All that is found is reported together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knnscore import limits
from knnscore.encoding.columns import ASK_FOR_ZONE, Column
from knnscore.encoding.counts import ColumnCounts
from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import (
    Questions,
    TableCounts,
    doubt_about,
    kind_of,
    task_of,
    zoneless_styles,
)
from knnscore.encoding.scaling import Floats
from knnscore.errors import DataError, JobError, KnnscoreError, counted, listed, quoted
from knnscore.job import Settings
from knnscore.readers.names import fold
from knnscore.reference.reading import RowCounts
from knnscore.reference.rows import EncodedReference, ReferenceRows
from knnscore.values.gaps import look_like_gaps

Findings = Iterator[KnnscoreError]

# With fewer rows than these, the patterns below are too likely to be chance.
ROWS_TO_JUDGE_A_VALUE, _ROWS_TO_JUDGE_A_COLUMN = 20, 100
_IDENTIFIER_DISTINCT = 0.99
# How many times the range of the other values lies between them and a suspect.
_FAR_FOR_A_STAND_IN, _FAR_FOR_ANY_VALUE = 3, 1000
_STEPS_OF_A_LEAK = 20
_UNEXPLAINED_BY_A_LEAK = 1e-6
_CHANCE = 1e-3
_FINDINGS_SHOWN = 20
_LEAVE_OUT = "leave it out with --ignore or --features"


@dataclass(frozen=True)
class Evidence:
    """What the checks look at. `usable` counts the rows of any shards that are kept too."""

    settings: Settings
    questions: Questions
    counts: TableCounts
    encoder: Encoder
    rows: EncodedReference
    row_counts: RowCounts
    usable: int
    sample: ReferenceRows | None

    def counts_of(self, name: str) -> ColumnCounts:
        return self.counts.kinds.get(name, ColumnCounts())

    @cached_property
    def scalars(self) -> list[tuple[int, Column]]:
        """Each feature of one number or one category, with its dimension, unless in doubt."""
        if self.sample is None:
            return []
        return [
            (index, one)
            for index, one in enumerate(self.encoder.dimension_owners)
            if one.kind == "number" or (one.kind == "category" and one.vocabulary)
        ]

    @property
    def default_scalars(self) -> list[tuple[int, Column]]:
        """Those that no one chose as features, if there are rows enough to judge them."""
        enough = len(self.rows) >= _ROWS_TO_JUDGE_A_COLUMN
        return self.scalars if enough and not self.settings.features else []

    def sampled(self, dimension: int) -> Floats:
        assert self.sample is not None
        return self.sample.points[:, dimension].astype(np.float64)


def unreadable_types(evidence: Evidence) -> Findings:
    for name in evidence.questions.undecided:
        if name != evidence.settings.target:
            for kind, source in evidence.questions.unreadable_types(name):
                yield JobError(
                    f"{source}: the column {quoted(name)} has type {kind}, which cannot be a "
                    f"feature.\nConvert it, or {_LEAVE_OUT}."
                )


def identifiers_by_name(evidence: Evidence) -> Findings:
    for name in () if evidence.settings.features else evidence.encoder.roles.features:
        if _is_named_as_id(name):
            yield _identifier(name, "its name says so")


def doubtful_features(evidence: Evidence) -> Findings:
    for column in filter(None, [*evidence.encoder.features, evidence.encoder.before]):
        if column.name not in evidence.counts.kinds or any(
            evidence.questions.unreadable_types(column.name)
        ):
            continue
        counts, name = evidence.counts_of(column.name), quoted(column.name)
        if doubt := doubt_about(counts):
            yield JobError(
                f"The feature {name} {doubt}.\nCorrect it, name words for a gap in "
                f"--missing-values, name it in --categorical if its values are categories, or "
                f"{_LEAVE_OUT}."
            )
        elif kind_of(counts) is None or (kind_of(counts) == "vector" and column.kind != "vector"):
            yield JobError(
                f"The feature {name} has no value in the reference.\nFill it, or {_LEAVE_OUT}."
            )
        elif column is evidence.encoder.before and column.kind not in ("number", "time"):
            yield JobError(f"--before needs numbers or dates, but {name} holds neither.")


def doubtful_task(evidence: Evidence) -> Findings:
    settings, task = evidence.settings, evidence.encoder.task
    counts = evidence.counts_of(settings.target)
    if settings.task is None and counts.total and task_of(counts) is None:
        what = doubt_about(counts) or (
            "holds only whole numbers" if task == "regression" else "holds many different values"
        )
        yield JobError(
            f"The target {quoted(settings.target)} {what}, so it could be amounts or classes.\n"
            "Say which with --task regression or --task classification."
        )
        return
    try:
        settings.check_task(task)
    except JobError as error:
        yield error


def too_many_rejected(evidence: Evidence) -> Findings:
    counts, settings = evidence.row_counts, evidence.settings
    read, features = sum(counts.read.values()), evidence.encoder.roles.features
    if complaint := counts.rejects.excess(read, settings.max_rejected, "reference row", features):
        yield DataError(complaint)
    elif settings.k > evidence.usable:
        yield too_few_rows(settings.k, evidence.usable)


def too_few_rows(k: int, usable: int) -> JobError:
    return JobError(
        f"-k is {k}, but the reference has only {counted(usable, 'usable row')}.\n"
        "Lower -k, or add reference rows."
    )


def vanishing_classes(evidence: Evidence) -> Findings:
    """A class that lost most of its rows, although the reference as a whole lost few."""
    classes, counts, allowed = (
        evidence.encoder.classes,
        evidence.row_counts,
        evidence.settings.max_rejected,
    )
    if not (classes and counts.lost_by_class) or evidence.usable != len(evidence.rows):
        return
    lost_share = sum(counts.lost_by_class.values()) / sum(counts.read.values())
    if lost_share > allowed:
        return
    blocks = evidence.rows.values(lambda rows: rows.targets)
    left = sum(
        (np.bincount(one, minlength=len(classes)) for one in blocks), np.zeros(len(classes), int)
    )
    for code, lost in sorted(counts.lost_by_class.items()):
        total = lost + int(left[code])
        ways = math.lgamma(total + 1) - math.lgamma(lost + 1) - math.lgamma(total - lost + 1)
        is_chance = ways + lost * math.log(lost_share) > math.log(_CHANCE / len(classes))
        if lost > 1 and lost / total > max(0.5, allowed) and not is_chance:
            has_gaps = counts.rejects.gaps_in(evidence.encoder.roles.features)
            advice = "Add --missing impute to fill the gaps. Or correct" if has_gaps else "Correct"
            yield DataError(
                f"{lost:,} of the {counted(total, 'row')} of the class "
                f"{quoted(classes.names[code])} had to be rejected, so it is all but lost."
                f"\n{counts.rejects.describe()}\n{advice} the rows, "
                "or accept that with --max-rejected 1."
            )


def mixed_time_zones(evidence: Evidence) -> Findings:
    for name, counts in () if evidence.settings.time_zone else evidence.counts.kinds.items():
        styles = counts.time_styles if counts.commonest == "time" else frozenset()
        if "zoned" in styles and styles & zoneless_styles(name, evidence.settings):
            yield JobError(
                f"Some times in {quoted(name)} have a zone, and some none.\n{ASK_FOR_ZONE}"
            )


def categories_under_cosine(evidence: Evidence) -> Findings:
    metrics = {evidence.settings.metric, *getattr(evidence.settings, "try_metrics", ())}
    names = [one.name for one in evidence.encoder.features if one.vocabulary]
    if names and "cosine" in metrics:
        yield JobError(
            f"The feature {quoted(names[0])} is a category, which has no cosine distance.\n"
            f"Use only l1 or l2, or {_LEAVE_OUT}."
        )


def too_many_values(evidence: Evidence) -> Findings:
    for feature in evidence.encoder.features:
        if (count := len(feature.vocabulary or ())) > limits.MAX_CATEGORIES:
            yield JobError(
                f"The feature {quoted(feature.name)} has {count:,} categories; the limit is "
                f"{limits.MAX_CATEGORIES:,}.\nGroup them, or {_LEAVE_OUT}."
            )
    if (count := len(evidence.encoder.classes or ())) > limits.MAX_CLASSES:
        yield JobError(
            f"The target {quoted(evidence.settings.target)} has {count:,} classes; the limit is "
            f"{limits.MAX_CLASSES:,}.\nIf it holds amounts, use --task regression."
        )


def identifiers_by_value(evidence: Evidence) -> Findings:
    """Whole numbers or words that hardly ever repeat. The sample clears most columns."""

    def is_distinct(ordered: Floats) -> bool:
        changes = np.count_nonzero(ordered[1:] > ordered[:-1])
        return bool(changes + 1 >= _IDENTIFIER_DISTINCT * len(ordered))

    suspects = {
        index: column
        for index, column in evidence.default_scalars
        if not _is_named_as_id(column.name)
        and not (np.floor(values := evidence.sampled(index)) < values).any()
        and is_distinct(np.sort(values))
    }
    columns = evidence.rows.sorted_dimensions(list(suspects))
    for column, ordered in zip(suspects.values(), columns, strict=True):
        if is_distinct(ordered):
            yield _identifier(column.name, "its values almost never repeat")


def stand_ins_for_gaps(evidence: Evidence) -> Findings:
    """A number such as -9999, far from a column's other values."""
    settings, rows = evidence.settings, evidence.rows
    if settings.missing_values is not None or evidence.sample is None:
        return
    suspect = set(np.nonzero(look_like_gaps(rows.extremes))[1].tolist())
    picks: dict[str, Callable[[ReferenceRows], np.ndarray]] = {
        column.name: lambda some, index=index: some.points[:, index]  # type: ignore[misc]
        for index, column in evidence.scalars
        if column.kind == "number" and index in suspect
    }
    if evidence.encoder.classes is None:
        picks[settings.target] = lambda some: some.targets
    for name, pick in picks.items():
        if values := _far_stand_ins(rows.values(pick)):
            spelled = ",".join(f"{value:.15g}" for value in values)
            yield JobError(
                f"The column {quoted(name)} holds {spelled}, far from its other values.\n"
                f"If that stands for no value, add --missing-values={spelled}. If it is real, "
                "add --missing-values= with nothing after it."
            )


def wild_values(evidence: Evidence) -> Findings:
    """One value so far out that the default scaling would leave nothing of its feature."""
    settings = evidence.settings
    if settings.scale or settings.missing_values is not None or settings.scaling() == "none":
        return

    def wild_end(ordered: Floats, low: float, high: float) -> float | None:
        inner = ordered[np.searchsorted(ordered, low, "right") : np.searchsorted(ordered, high)]
        if len(inner) < ROWS_TO_JUDGE_A_VALUE or not (
            reach := _FAR_FOR_ANY_VALUE * (inner[-1] - inner[0])
        ):
            return None
        ends = [
            end for end, gap in ((low, inner[0] - low), (high, high - inner[-1])) if gap > reach
        ]
        return next((end for end in ends if end and not look_like_gaps(np.array([end]))[0]), None)

    for index, column in evidence.scalars:
        low, high = evidence.rows.extremes[:, index]
        if column.kind == "number" and wild_end(np.sort(evidence.sampled(index)), low, high):
            (ordered,) = evidence.rows.sorted_dimensions([index])
            if (value := wild_end(ordered, low, high)) and (ordered == value).mean() < 0.01:
                yield JobError(
                    f"The feature {quoted(column.name)} holds {value:.15g}, so far from its other "
                    "values that they would all be scaled alike.\nIf it is wrong, add "
                    f"--missing-values={value:.15g}. If it is real, use --scale robust."
                )


def leaks(evidence: Evidence) -> Findings:
    """One of several default features that is the target in another form."""
    if len(evidence.encoder.features) < 2 or not evidence.default_scalars:
        return
    assert evidence.sample is not None
    order = np.argsort(evidence.sample.targets)
    targets = evidence.sample.targets[order].astype(np.float64)
    is_class = evidence.encoder.classes is not None
    for index, column in evidence.default_scalars:
        values = evidence.sampled(index)[order]
        known = ~np.isnan(values)
        if known.sum() >= _ROWS_TO_JUDGE_A_COLUMN and (is_class or column.kind == "number"):
            gives_away = _renames if is_class else _follows
            if gives_away(values[known], targets[known]):
                yield JobError(
                    f"The feature {quoted(column.name)} is the target in another form, so the "
                    "metrics would be too good to be true.\nLeave it out with --ignore. If it is "
                    "known before the target is, list the features with --features."
                )


# A part of the reference is evidence enough for these.
CHECKS_OF_HEADERS = (unreadable_types, identifiers_by_name)
# Rows that join a fitted reference get these. Its columns and its task are settled.
CHECKS_OF_MORE_ROWS = (too_many_rejected, too_many_values)
CHECKS: tuple[Callable[[Evidence], Findings], ...] = (
    *CHECKS_OF_HEADERS,
    doubtful_features,
    doubtful_task,
    too_many_rejected,
    vanishing_classes,
    mixed_time_zones,
    categories_under_cosine,
    too_many_values,
    identifiers_by_value,
    stand_ins_for_gaps,
    wild_values,
    leaks,
)


def as_one(findings: list[KnnscoreError]) -> KnnscoreError:
    """One error, with the status of the first."""
    if len(findings) == 1:
        return findings[0]
    shown = [f"{place}. {one}" for place, one in enumerate(findings[:_FINDINGS_SHOWN], start=1)]
    if len(findings) > _FINDINGS_SHOWN:
        shown.append(f"And {len(findings) - _FINDINGS_SHOWN:,} more.")
    return type(findings[0])("\n\n".join([f"The reference has {len(findings)} problems.", *shown]))


def _is_named_as_id(name: str) -> bool:
    return fold(name) == "id" or fold(name).endswith("_id")


def _identifier(name: str, evidence: str) -> JobError:
    return JobError(
        f"The column {listed([name])} looks like an identifier: {evidence}.\nIf it is one, name it "
        "with --id or --ignore. Otherwise, list the features with --features."
    )


def _far_stand_ins(blocks: Iterator[np.ndarray]) -> list[float]:
    suspects: set[float] = set()
    low, high, others = math.inf, -math.inf, 0
    for block in blocks:
        block = block[~np.isnan(block)].astype(np.float64)
        marks = look_like_gaps(block)
        suspects.update(np.unique(block[marks])[:_FINDINGS_SHOWN].tolist())
        rest = block[~marks]
        low, high = min(low, rest.min(initial=low)), max(high, rest.max(initial=high))
        others += len(rest)
    if others < ROWS_TO_JUDGE_A_VALUE or low == high:
        return []
    reach = _FAR_FOR_A_STAND_IN * (high - low)
    # Where nothing else is negative, -999 is no measurement, however wide the column's range.
    floor = 0 if low >= 0 else low - reach
    return sorted(value for value in suspects if value < floor or value > high + reach)


def _follows(values: Floats, targets: Floats) -> bool:
    """Whether values only rise, or only fall, with the ascending targets, or lie on a line."""
    steps, rises = np.diff(values), np.diff(targets) > 0
    if min(np.count_nonzero(steps), np.count_nonzero(rises)) < _STEPS_OF_A_LEAK:
        return False
    if (steps >= 0).all() or (steps <= 0).all():
        return True
    with np.errstate(all="ignore"):
        return bool(1 - np.corrcoef(values, targets)[0, 1] ** 2 < _UNEXPLAINED_BY_A_LEAK)


def _renames(values: Floats, classes: Floats) -> bool:
    """Whether each of the ascending classes, of which there are few, has one value of its own."""
    changes = np.diff(classes) > 0
    is_telling = 0 < changes.sum() < len(classes) / 10
    return bool(
        is_telling
        and np.array_equal(np.diff(values) != 0, changes)
        and len(np.unique(values)) == changes.sum() + 1
    )
