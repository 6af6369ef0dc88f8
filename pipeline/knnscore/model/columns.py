"""Gives each column its role, and holds every source to the roles before a row is read."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from knnscore import schema
from knnscore.errors import JobError, quoted
from knnscore.features.census import identifier_error
from knnscore.job import Settings
from knnscore.readers.names import absent_column, fold, locate
from knnscore.readers.source import Source, Span
from knnscore.schema import Roles, Rows, Task
from knnscore.values.numbers import can_hold_numbers
from knnscore.values.types import common_type, decoded, is_number

_ID_USE = "--id names"
_TARGET_USE = "--target names"


def assign_roles(reference: Sequence[Source], settings: Settings) -> Roles:
    """The job's columns, from the reference's headers."""
    named = [name for name in (settings.target, settings.id) if name]
    for source in reference:
        _require(source, {settings.target: _TARGET_USE})
    if settings.features:
        features = _in_reference_order(reference[0], settings.features, settings.target)
    else:
        features = _default_features(reference, named)
    roles = Roles(features, settings.target, settings.id, settings.keep)
    use = "--features names" if settings.features else "other reference files have as a feature"
    for source in reference:
        _require(source, dict.fromkeys(features, use))
        _check_types(source, roles, settings.task)
        if roles.id and has_ids(reference, roles):
            _require(source, {roles.id: "other reference files have as the id"})
    return roles


def _in_reference_order(source: Source, features: Sequence[str], target: str) -> tuple[str, ...]:
    found = _require(source, dict.fromkeys(features, "--features names") | {target: _TARGET_USE})
    if found[target] in (found[name] for name in features):
        raise JobError(f"The target {quoted(target)} cannot be a feature. Take it from --features.")
    position = {name: index for index, name in enumerate(source.schema.names)}
    return tuple(sorted({found[name] for name in features}, key=position.__getitem__))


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


def has_ids(reference: Sequence[Source], roles: Roles) -> bool:
    return any(roles.id in _columns(source, roles) for source in reference)


def carried_columns(queries: Sequence[Source], roles: Roles, task: Task) -> pa.Schema:
    """Checks the queries' headers, and types the columns that the output takes from them.

    Those are the id, the kept columns and the target if any source has it. Every part of the
    output gets this one schema, whatever each source's own types are.
    """
    uses = {name: _ID_USE if name == roles.id else "--keep names" for name in roles.copied}
    for source in queries:
        _require(source, dict.fromkeys(roles.features, "the reference uses as a feature") | uses)
        _check_types(source, roles, task)
    types = {name: column_type(queries, roles, name) for name in roles.copied}
    if any(roles.target in _columns(source, roles) for source in queries):
        kind = column_type(queries, roles, roles.target)
        as_it_is = task == "classification" or is_number(decoded(kind))
        types[roles.target] = kind if as_it_is else pa.float64()
    return pa.schema(types)


def column_type(sources: Iterable[Source], roles: Roles, name: str) -> pa.DataType:
    """The type that holds a column's values from all the sources that have it."""
    spellings = ((source, _columns(source, roles).get(name)) for source in sources)
    return common_type(source.schema.field(own).type for source, own in spellings if own)


def read_columns(
    source: Source, roles: Roles, names: Iterable[str], span: Span | None = None
) -> Iterator[Rows]:
    """Reads those of the named columns that the source has."""
    found = _columns(source, roles)
    return source.read({name: found[name] for name in names if name in found}, span)


def check_no_clash(carried: pa.Schema, roles: Roles, added: Iterable[str]) -> None:
    """Refuses a copied column that has the name of one that knnscore writes."""
    ours = set(map(fold, added))
    for name in carried.names:
        beside_rejects = (schema.SOURCE_FILE, schema.SOURCE_ROW, schema.REASON, schema.RAW_RECORD)
        if fold(name) in ours or (name == roles.id and fold(name) in beside_rejects):
            raise JobError(
                f"The column {quoted(name)} would be copied to the output, where knnscore writes "
                "a column of that name.\nRename it in the input."
            )


def _locate(source: Source, names: Iterable[str]) -> dict[str, str]:
    return locate(source.name, source.schema.names, names)


def _columns(source: Source, roles: Roles) -> dict[str, str]:
    return _locate(source, roles.all)


def _require(source: Source, uses: dict[str, str]) -> dict[str, str]:
    found = _locate(source, uses)
    for name, use in uses.items():
        if name not in found:
            raise absent_column(source.name, name, use, source.schema.names)
    return found


def _check_types(source: Source, roles: Roles, task: Task | None) -> None:
    found = _columns(source, roles)
    for name in roles.features:
        if not can_hold_numbers(kind := source.schema.field(found[name]).type):
            raise JobError(
                f"{source.name}: the column {quoted(found[name])} has type {kind}, which cannot "
                "be a feature.\nConvert it to numbers, or list the features with --features."
            )
    if roles.target in found:
        kind = source.schema.field(found[roles.target]).type
        if pa.types.is_nested(kind) or (task == "regression" and not can_hold_numbers(kind)):
            raise JobError(
                f"{source.name}: the column {quoted(found[roles.target])} has type {kind}, which "
                f"cannot be a {task + ' ' if task else ''}target.\nChoose another with --target."
            )
