"""Gives each column its role, and finds the job's columns in each source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from knnscore import schema
from knnscore.errors import JobError, quoted
from knnscore.job import EncodingSettings
from knnscore.readers.names import absent_column, fold, locate
from knnscore.readers.source import Source, Span, one_of_each_schema
from knnscore.schema import Roles, Rows
from knnscore.values.types import common_type

_BESIDE_REJECTS = (schema.SOURCE_FILE, schema.SOURCE_ROW, schema.REASON, schema.RAW_RECORD)


def assign_roles(reference: Sequence[Source], settings: EncodingSettings) -> Roles:
    """The job's columns, from the reference's headers."""
    named = settings.reference_columns
    for source in one_of_each_schema(reference):
        require(source, {name: f"{flag} names" for name, flag in named.items()})
    if settings.features:
        features = _in_reference_order(reference[0], settings.features, settings.target)
    else:
        features = _default_features(reference, [*named, *filter(None, [settings.id])])
    ignored = _ignored(reference, settings.ignore)
    roles = Roles(
        tuple(name for name in features if fold(name) not in ignored),
        settings.target,
        settings.id,
        match=settings.match,
        before=settings.before,
        row_weight=settings.row_weight,
    )
    if not roles.features:
        raise JobError(f"{reference[0].name} has no column to use as a feature beside the target.")
    use = "--features names" if settings.features else "other reference files have as a feature"
    uses = dict.fromkeys(roles.features, use)
    if roles.id and StoredTypes(reference, roles, [roles.id]).has(roles.id):
        uses[roles.id] = "other reference files have as the id"
    for source in one_of_each_schema(reference):
        require(source, uses)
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
    return tuple(features)


def _ignored(reference: Sequence[Source], names: Sequence[str]) -> set[str]:
    """The names, folded. One that no file has is taken for a misspelling."""
    sources = one_of_each_schema(reference) if names else []
    present = {fold(name) for source in sources for name in source.schema.names}
    for name in names:
        if fold(name) not in present:
            raise absent_column(sources[0].name, name, "--ignore names", sources[0].schema.names)
    return set(map(fold, names))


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


class StoredTypes:
    """The types in which some sources store some of the job's columns."""

    def __init__(self, sources: Iterable[Source], roles: Roles, names: Sequence[str]) -> None:
        found: dict[str, dict[pa.DataType, str]] = {name: {} for name in names}
        for source in one_of_each_schema(sources):
            types = dict(zip(source.schema.names, source.schema.types, strict=True))
            for name, own in own_names(source, roles, names).items():
                found[name].setdefault(types[own], source.name)
        # Thousands of columns that are stored alike are then pickled as one.
        alike: dict[object, dict[pa.DataType, str]] = {}
        self._found = {
            name: alike.setdefault(tuple(one.items()), one) for name, one in found.items()
        }

    def of(self, name: str) -> Mapping[pa.DataType, str]:
        """Each type that the column has, with the name of the first source that has it so."""
        return self._found.get(name, {})

    def has(self, name: str) -> bool:
        return bool(self.of(name))

    def common(self, name: str) -> pa.DataType:
        """The type that holds the column's values from all the sources that have it."""
        return common_type(self.of(name))


def own_names(source: Source, roles: Roles, names: Iterable[str]) -> dict[str, str]:
    """The source's spelling of those of the named columns that it has.

    Features are located together, so that no column stands for two of them.
    """
    features, wanted = set(roles.features), dict.fromkeys(names)
    present = source.schema.names
    found = locate(source.name, present, roles.features) if features & wanted.keys() else {}
    for name in wanted.keys() - features:
        found |= locate(source.name, present, [name])
    return {name: found[name] for name in wanted if name in found}


def read_columns(
    source: Source, roles: Roles, names: Iterable[str], span: Span | None = None
) -> Iterator[Rows]:
    """Reads those of the named columns that the source has."""
    return source.read(own_names(source, roles, names), span)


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
