"""Gives each column its role, and holds every source to the roles before a row is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from knnscore import schema
from knnscore.errors import JobError, quoted
from knnscore.features.census import identifier_error
from knnscore.features.columns import Column
from knnscore.job import Settings
from knnscore.readers.names import absent_column, fold, locate
from knnscore.readers.source import Source, Span
from knnscore.schema import Roles, Rows
from knnscore.values.types import common_type

_BESIDE_REJECTS = (schema.SOURCE_FILE, schema.SOURCE_ROW, schema.REASON, schema.RAW_RECORD)


def assign_roles(reference: Sequence[Source], settings: Settings) -> Roles:
    """The job's columns, from the reference's headers."""
    named = settings.reference_columns
    for source in reference:
        require(source, {name: f"{flag} names" for name, flag in named.items()})
    if settings.features:
        features = _in_reference_order(reference[0], settings.features, settings.target)
    else:
        features = _default_features(reference, [*named, *filter(None, [settings.id])])
    roles = Roles(
        features,
        settings.target,
        settings.id,
        settings.keep,
        settings.match,
        settings.before,
        settings.row_weight,
        settings.slice,
    )
    use = "--features names" if settings.features else "other reference files have as a feature"
    ids = {roles.id: "other reference files have as the id"} if roles.id else {}
    with_ids = has_column(reference, roles, roles.id)
    for source in reference:
        require(source, dict.fromkeys(features, use) | (ids if with_ids else {}))
    return roles


def _in_reference_order(source: Source, features: Sequence[str], target: str) -> tuple[str, ...]:
    found = require(source, dict.fromkeys(features, "--features names"))
    if _locate(source, [target])[target] in found.values():
        raise JobError(f"The target {quoted(target)} cannot be a feature. Take it from --features.")
    position = {name: index for index, name in enumerate(source.schema.names)}
    return tuple(sorted(found, key=lambda name: position[found[name]]))


def _default_features(reference: Sequence[Source], named: Sequence[str]) -> tuple[str, ...]:
    features: list[str] = []
    for source in reference:
        taken = {*_locate(source, [*named, *features]).values(), *source.bookkeeping}
        features += [name for name in source.schema.names if name not in taken]
    for name in features:
        if fold(name) == "id" or fold(name).endswith("_id"):
            raise identifier_error(name, "its name says so")
    if not features:
        raise JobError(f"{reference[0].name} has no column to use as a feature beside the target.")
    return tuple(features)


def among_features(roles: Roles, names: Iterable[str], flag: str) -> dict[str, str]:
    """The features that an option names, each by the option's own spelling."""
    found = locate("The list of features", roles.features, names := list(names))
    for name in names:
        if name not in found:
            raise absent_column("The list of features", name, f"{flag} names", roles.features)
    return found


def require(source: Source, uses: Mapping[str, str]) -> dict[str, str]:
    """The source's spelling of each column. A use completes "which ...", in case it is absent."""
    found = _locate(source, uses)
    for name, use in uses.items():
        if name not in found:
            raise absent_column(source.name, name, use, source.schema.names)
    return found


def stored_types(
    sources: Iterable[Source], roles: Roles, name: str | None
) -> Iterator[tuple[Source, pa.DataType]]:
    """Each source that has the column, with the type that it has there."""
    for source in sources:
        if name and (own := _columns(source, roles, [name]).get(name)):
            yield source, source.schema.field(own).type


def has_column(sources: Iterable[Source], roles: Roles, name: str | None) -> bool:
    return any(True for _ in stored_types(sources, roles, name))


def column_type(sources: Iterable[Source], roles: Roles, name: str) -> pa.DataType:
    """The type that holds a column's values from all the sources that have it."""
    return common_type(kind for _, kind in stored_types(sources, roles, name))


def check_types(sources: Iterable[Source], roles: Roles, columns: Sequence[Column]) -> None:
    """Refuses a source that stores a column as a type that its kind cannot be read from."""
    for source in sources:
        found = _columns(source, roles, [column.name for column in columns])
        for column in (column for column in columns if column.name in found):
            if not column.accepts(kind := source.schema.field(found[column.name]).type):
                raise JobError(
                    f"{source.name}: the column {quoted(found[column.name])} has type {kind}, "
                    f"which cannot be read as a {column.kind}.\nConvert it, or leave it out."
                )


def read_columns(
    source: Source, roles: Roles, names: Iterable[str], span: Span | None = None
) -> Iterator[Rows]:
    """Reads those of the named columns that the source has."""
    return source.read(_columns(source, roles, names), span)


def check_no_clash(carried: pa.Schema, roles: Roles, added: Iterable[str]) -> None:
    """Refuses a copied column that has the name of one that knnscore writes."""
    ours = set(map(fold, added))
    for name in carried.names:
        if fold(name) in ours or (name == roles.id and fold(name) in _BESIDE_REJECTS):
            raise JobError(
                f"The column {quoted(name)} would be copied to the output, where knnscore writes "
                "a column of that name.\nRename it in the input."
            )


def _locate(source: Source, names: Iterable[str]) -> dict[str, str]:
    return locate(source.name, source.schema.names, names)


def _columns(source: Source, roles: Roles, names: Iterable[str]) -> dict[str, str]:
    """Features are located together, so that no column stands for two of them."""
    features, wanted = set(roles.features), dict.fromkeys(names)
    found = _locate(source, roles.features) if features & wanted.keys() else {}
    for name in wanted.keys() - features:
        found |= _locate(source, [name])
    return {name: found[name] for name in wanted if name in found}
