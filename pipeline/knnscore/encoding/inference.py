"""Decides from the whole reference what the task is, and what kind of thing each column is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knnscore import limits
from knnscore.encoding.columns import Column
from knnscore.encoding.counts import MOST_STRAYS, ColumnCounts, Kind
from knnscore.encoding.encoder import BYTES_A_CATEGORY, Encoder
from knnscore.encoding.roles import StoredTypes, among_features
from knnscore.encoding.scaling import Scaling
from knnscore.errors import JobError, quoted
from knnscore.job import Settings
from knnscore.memory import Memory
from knnscore.metrics.statistic import Statistic
from knnscore.readers.source import Source
from knnscore.schema import Roles, Rows, Task, place
from knnscore.values.times import TimeStyle
from knnscore.values.types import common_type, decoded, is_number, is_vector
from knnscore.values.units import COUNT_OF_SOMETHING
from knnscore.values.vocabulary import Vocabulary

_STRAY_SHARE = 0.01
_MOST_COUNTS_AS_CATEGORIES = 12
_WORDS_JUDGED = 1000


@dataclass(frozen=True)
class TableCounts(Statistic):
    """The counts of some columns: judged by `kind`, or as the `values` of known categories."""

    kinds: dict[str, ColumnCounts] = field(default_factory=dict)
    values: dict[str, ColumnCounts] = field(default_factory=dict)


@dataclass(frozen=True)
class Questions:
    """What the reference's headers leave open, and so what its rows must be counted for.

    The kind of each `undecided` column is open, and so are the values of the `categories`.
    """

    roles: Roles
    settings: Settings
    stored: StoredTypes
    undecided: tuple[str, ...]
    categories: tuple[str, ...]

    @classmethod
    def about(cls, sources: Sequence[Source], roles: Roles, settings: Settings) -> "Questions":
        stored = StoredTypes(sources, roles, roles.of_reference)
        declared = among_features(roles, settings.categorical, "--categorical").values()
        undecided = [
            name
            for name in dict.fromkeys(filter(None, [*roles.features, roles.before]))
            if name not in declared and not _kind_by_type(stored, name)
        ]
        categories = [*declared, *roles.match]
        if settings.task is None:
            undecided.append(roles.target)
        if settings.task == "classification" or (
            settings.task is None and not _may_hold_amounts(stored, roles.target)
        ):
            categories.append(roles.target)
        return cls(roles, settings, stored, tuple(undecided), tuple(categories))

    @classmethod
    def about_more_rows(
        cls, sources: Sequence[Source], encoder: Encoder, settings: Settings
    ) -> "Questions":
        """For rows that join a fitted reference, where only new categories are open."""
        stored = StoredTypes(sources, encoder.roles, encoder.roles.of_reference)
        categories = (one.name for one in encoder.columns if one.vocabulary is not None)
        return cls(encoder.roles, settings, stored, (), tuple(dict.fromkeys(categories)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.undecided, *self.categories]))

    def count(self, rows: Rows) -> TableCounts:
        gaps = self.settings.missing_values or ()

        def counted(name: str, *, is_category: bool) -> ColumnCounts:
            counts = ColumnCounts.of(rows, name, gaps, is_category=is_category)
            return replace(counts, most_values=self._most_values)

        return TableCounts(
            {name: counted(name, is_category=False) for name in self.undecided},
            {name: counted(name, is_category=True) for name in self.categories},
        )

    @cached_property
    def _most_values(self) -> int:
        return Memory.of(self.settings.memory).spare // BYTES_A_CATEGORY

    def unreadable_types(self, name: str) -> Iterator[tuple[pa.DataType, str]]:
        """The types of a feature that no kind can be read from, each with a source that has it."""
        for kind, source in self.stored.of(name).items():
            if not Column(name, "vector" if is_vector(kind) else "category").accepts(kind):
                yield kind, source


def _kind_by_type(stored: StoredTypes, name: str) -> Column | None:
    """The column, if its types alone settle what it is."""
    kinds = [decoded(kind) for kind in stored.of(name)]
    if all(map(is_number, kinds)):
        return Column(name)
    if all(is_vector(kind) and pa.types.is_fixed_size_list(kind) for kind in kinds):
        lengths = {kind.list_size for kind in kinds}
        return (
            Column(name, "vector", lengths.pop())
            if len(lengths) == 1 and 0 not in lengths
            else None
        )
    return None


def _may_hold_amounts(stored: StoredTypes, name: str) -> bool:
    return any(Column(name).accepts(kind) for kind in stored.of(name))


def doubt_about(counts: ColumnCounts) -> str | None:
    """What keeps a column from being plainly of one kind. Completes "The column ..."."""
    example = ""
    if first := counts.first_text:
        example = f", such as {quoted(first.record)} ({place(first.file, first.row)})"
    numbers, commonest = counts.kinds.get("number", 0), counts.commonest
    if commonest != "number" and _has_units(counts):
        return f"holds amounts that are not plain numbers{example}"
    too_many_strays = commonest in (None, "category") and len(counts.strays) > MOST_STRAYS
    if commonest != "number" and (
        numbers > _STRAY_SHARE * counts.total or (numbers and too_many_strays)
    ):
        return (
            f"holds numbers in {numbers:,} of the reference's rows and other values in "
            f"{counts.total - numbers:,}{example}"
        )
    return f"mixes words with dates or vectors{example}" if too_many_strays else None


def _has_units(counts: ColumnCounts) -> bool:
    if 2 * counts.amounts_with_units > counts.total:
        return True
    if not len(counts.words) > _MOST_COUNTS_AS_CATEGORIES:
        return False
    # Any of the words will do, since nearly all of them must be alike.
    words = pa.array(islice(counts.words, _WORDS_JUDGED), pa.string())
    counted = words.filter(pc.match_substring_regex(words, COUNT_OF_SOMETHING)).to_pylist()
    units = {text.split()[-1].removesuffix("s") for text in counted}
    return len(counted) >= 0.9 * len(words) and len(units) == 1


def kind_of(counts: ColumnCounts) -> Kind | None:
    """None if it is in doubt, or if the column has no value."""
    if doubt_about(counts) or not (counts.total or counts.has_gap_words):
        return None
    return "category" if counts.holds_codes else counts.commonest or "category"


def task_of(counts: ColumnCounts) -> Task | None:
    """The task that a target with these values asks for, if it is plain."""
    if doubt_about(counts) and counts.commonest != "time":
        return None
    if counts.commonest == "number" and not counts.holds_codes:
        return "regression" if counts.has_fractions else None
    return "classification" if len(counts.strays) <= MOST_STRAYS else None


def draft_encoder(questions: Questions, counts: TableCounts) -> Encoder:
    """An encoder that does no scaling yet.

    A column that is in doubt is read as a category with no known value, so that the rest of the
    reference can still be checked, and everything reported at once.
    """
    roles, settings, stored = questions.roles, questions.settings, questions.stored
    gaps = settings.missing_values or ()

    def category(name: str) -> Column:
        found = counts.values.get(name) or counts.kinds.get(name) or ColumnCounts()
        return Column(name, "category", 1, gaps, _extended(Vocabulary(), name, found))

    def undeclared(name: str) -> Column:
        if known := _kind_by_type(stored, name):
            return replace(known, missing_values=gaps)
        found = counts.kinds.get(name, ColumnCounts())
        kind = None if any(questions.unreadable_types(name)) else kind_of(found)
        lengths = found.vector_lengths
        width = max(sorted(lengths), key=lengths.__getitem__, default=0) if kind == "vector" else 1
        if kind is None or not width:
            return Column(name, "category", 1, gaps, Vocabulary())
        if kind == "time":
            return _time_column(name, found, settings)
        return category(name) if kind == "category" else Column(name, kind, width, gaps)

    declared = set(among_features(roles, settings.categorical, "--categorical").values())
    features = tuple(
        category(name) if name in declared else undeclared(name) for name in roles.features
    )
    if (width := sum(feature.width for feature in features)) > limits.MAX_COLUMNS:
        raise JobError(f"The features hold {width:,} numbers; the limit is {limits.MAX_COLUMNS:,}.")
    found = counts.kinds.get(roles.target, ColumnCounts())
    usual_task = "regression" if found.commonest == "number" else "classification"
    is_amount = (settings.task or task_of(found) or usual_task) == "regression"
    return Encoder(
        roles,
        features,
        Column(roles.target, missing_values=gaps) if is_amount else category(roles.target),
        tuple(map(category, roles.match)),
        undeclared(roles.before) if roles.before else None,
        Column(roles.row_weight, missing_values=gaps) if roles.row_weight else None,
        label_type=decoded(stored.common(roles.target)),
        id_type=decoded(stored.common(roles.id)) if roles.id and stored.has(roles.id) else None,
        metric=settings.metric,
        imputes=settings.missing == "impute",
        scaling=_unscaled(features, roles, settings.feature_weights),
    )


def _extended(known: Vocabulary, name: str, found: ColumnCounts) -> Vocabulary:
    if found.has_too_many:
        raise JobError(
            f"The column {quoted(name)} has over {found.most_values:,} different values, which is "
            "more than the memory holds as categories.\nGroup them, leave the column out, or "
            "raise --memory."
        )
    return known.extended(found.words | found.strays, found.typed)


def extended_encoder(encoder: Encoder, questions: Questions, counts: TableCounts) -> Encoder:
    """A fitted encoder that also knows the categories, classes and match values of more rows."""

    def extended(column: Column) -> Column:
        if column.vocabulary is None or not (found := counts.values.get(column.name)):
            return column
        return replace(column, vocabulary=_extended(column.vocabulary, column.name, found))

    def widened(known: pa.DataType, name: str | None) -> pa.DataType:
        return decoded(common_type([known, *questions.stored.of(name or "")]))

    return replace(
        encoder,
        features=tuple(map(extended, encoder.features)),
        target=extended(encoder.target),
        match=tuple(map(extended, encoder.match)),
        label_type=widened(encoder.label_type, encoder.roles.target),
        id_type=encoder.id_type and widened(encoder.id_type, encoder.roles.id),
    )


def zoneless_styles(name: str, settings: Settings) -> set[TimeStyle]:
    """The styles that need a zone beside zoned times. A bare date does only if it orders rows."""
    return {"zoneless", "date"} if name == settings.before else {"zoneless"}


def _time_column(name: str, counts: ColumnCounts, settings: Settings) -> Column:
    zoneless, unclear = zoneless_styles(name, settings), set[TimeStyle]()
    is_zoned, is_zoneless = "zoned" in counts.time_styles, bool(zoneless & counts.time_styles)
    if not settings.time_zone and is_zoned != is_zoneless:
        unclear = zoneless if is_zoned else {"zoned"}
    shown = next(iter(counts.date_orders)) if len(counts.date_orders) == 1 else None
    return Column(
        name,
        "time",
        missing_values=settings.missing_values or (),
        date_order=settings.date_order or shown,
        time_zone=settings.time_zone,
        unclear_times=tuple(sorted(unclear)),
    )


def _unscaled(features: Sequence[Column], roles: Roles, weights: Mapping[str, float]) -> Scaling:
    named = among_features(roles, weights, "--feature-weights")
    by_feature = {feature: weights[name] for name, feature in named.items()}
    widths = [feature.width for feature in features]
    return Scaling(
        offset=np.zeros(sum(widths)),
        spread=np.ones(sum(widths)),
        weight=np.repeat([by_feature.get(feature.name, 1.0) for feature in features], widths),
        constant=np.zeros(sum(widths), dtype=bool),
        is_category=np.repeat([feature.kind == "category" for feature in features], widths),
        fill=None,
    )
