"""A first look at the whole reference: what the task is, and what kind of thing each column is."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from knnscore import limits
from knnscore.errors import DataError, JobError, quoted
from knnscore.features.census import Census
from knnscore.features.columns import MISSING_CATEGORY, Column
from knnscore.job import Settings
from knnscore.model.roles import among_features, check_types, read_columns, stored_types
from knnscore.readers.source import Source
from knnscore.schema import Roles, Task
from knnscore.values.labels import Vocabulary
from knnscore.values.types import as_text, decoded, is_number, is_vector


@dataclass(frozen=True)
class Survey:
    """How each of the job's columns is read. `weights` are the features', by their names."""

    roles: Roles
    task: Task
    features: tuple[Column, ...]
    weights: dict[str, float]
    match: tuple[Column, ...]
    before: Column | None

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def check_types(self, sources: Sequence[Source]) -> None:
        """Refuses a source, of the reference or of queries, whose columns cannot be read so."""
        amounts = [self.roles.row_weight, self.roles.target if self.task == "regression" else None]
        columns = [*self.features, *self.match, *map(Column, filter(None, amounts))]
        check_types(sources, self.roles, [*columns, *filter(None, [self.before])])
        for source, kind in stored_types(sources, self.roles, self.roles.target):
            if pa.types.is_nested(kind):
                raise JobError(
                    f"{source.name}: the target has type {kind}, which cannot be predicted."
                )


def survey_reference(sources: Sequence[Source], roles: Roles, settings: Settings) -> Survey:
    declared = set(among_features(roles, settings.categorical, "--categorical").values())
    undeclared = [name for name in (*roles.features, roles.before) if name and name not in declared]
    doubtful = [name for name in undeclared if not _always_numbers(sources, roles, name)]
    censuses = _take_census(sources, roles, doubtful + [roles.target] * (settings.task is None))
    kinds = {name: censuses[name].feature_kind() for name in doubtful}
    categories = [
        name for name in roles.features if name in declared or kinds.get(name) == "category"
    ]
    if categories and settings.metric == "cosine":
        raise JobError(
            f"The feature {quoted(categories[0])} is a category, which has no cosine distance."
            "\nLeave it out of --features, or use --metric l1 or l2."
        )
    grouping = _vocabularies(sources, roles, [*categories, *roles.match])

    def column(name: str) -> Column:
        census = censuses.get(name, Census(name))
        kind = kinds.get(name, "number")
        width = max(census.lengths, key=census.lengths.__getitem__) if kind == "vector" else 1
        if not width:
            raise JobError(f"The feature {quoted(name)} holds mostly empty lists.")
        shown = next(iter(census.orders)) if len(census.orders) == 1 else None
        return Column(name, kind, width, date_order=settings.date_order or shown)

    weighted = among_features(roles, settings.feature_weights, "--feature-weights")
    survey = Survey(
        roles,
        settings.task or censuses[roles.target].task(),
        tuple(grouping[name] if name in categories else column(name) for name in roles.features),
        {feature: settings.feature_weights[name] for name, feature in weighted.items()},
        tuple(grouping[name] for name in roles.match),
        column(roles.before) if roles.before else None,
    )
    if survey.before and survey.before.kind not in ("number", "time"):
        raise JobError(
            f"--before needs numbers or dates, but {quoted(survey.before.name)} holds neither."
        )
    if survey.width > limits.MAX_COLUMNS:
        raise JobError(
            f"The features hold {survey.width:,} numbers; the limit is {limits.MAX_COLUMNS:,}."
        )
    survey.check_types(sources)
    return survey


def _always_numbers(sources: Sequence[Source], roles: Roles, name: str) -> bool:
    kinds = [decoded(kind) for _, kind in stored_types(sources, roles, name)]
    for source, kind in stored_types(sources, roles, name):
        if not Column(name, "vector" if is_vector(kind) else "category").accepts(kind):
            raise JobError(
                f"{source.name}: the column {quoted(name)} has type {kind}, which cannot be a "
                "feature.\nConvert it, or list the features with --features."
            )
    return all(map(is_number, kinds))


def _take_census(sources: Sequence[Source], roles: Roles, names: list[str]) -> dict[str, Census]:
    censuses = {name: Census(name) for name in names}
    any_rows = not names
    for source in sources if names else ():
        for rows in read_columns(source, roles, names):
            any_rows = True
            for census in censuses.values():
                census.count(rows)
    if not any_rows:
        raise no_reference_rows(sources)
    return censuses


def _vocabularies(sources: Sequence[Source], roles: Roles, names: list[str]) -> dict[str, Column]:
    seen: dict[str, list[pa.Array]] = {name: [] for name in names}
    for source in sources if names else ():
        for rows in read_columns(source, roles, names):
            for name, values in seen.items():
                values.append(as_text(rows.table[name]).unique())
    columns = {}
    for name, values in seen.items():
        vocabulary = Vocabulary.fit(pa.chunked_array(values, pa.string()), MISSING_CATEGORY, "nan")
        if name in roles.features and len(vocabulary) > limits.MAX_CATEGORIES:
            raise JobError(
                f"The feature {quoted(name)} has {len(vocabulary):,} categories; the limit is "
                f"{limits.MAX_CATEGORIES:,}.\nLeave it out of --features."
            )
        columns[name] = Column(name, "category", vocabulary=vocabulary)
    return columns


def no_reference_rows(sources: Sequence[Source]) -> DataError:
    return DataError(f"The reference has no rows: {sources[0].name}")
