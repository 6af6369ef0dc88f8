"""Matches the column names that a job uses with those that a source has."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from knnscore.errors import JobError, listed, nearest_name, quoted
from knnscore.limits import MAX_COLUMNS


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without the differences that do not count: case, padding and a leading `#`."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return name.removeprefix("#").strip() or name


def check_names(source: str, names: Sequence[str]) -> None:
    """Refuses a source with too many columns, or with two of one name."""
    if len(names) > MAX_COLUMNS:
        raise JobError(f"{source} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise JobError(f"{source} has two columns named {quoted(repeated[0])}. Rename one.")


def locate(source: str, present: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    """Maps each wanted name that the source has to the source's own spelling of it.

    An exact match wins, and no column answers to two spellings.
    """
    wanted = list(wanted)
    exact = set(wanted).intersection(present)
    others = defaultdict(list)
    for name in present:
        if name not in exact:
            others[fold(name)].append(name)
    found = {}
    for name in wanted:
        spellings = [name] if name in exact else others.pop(fold(name), [])
        if len(spellings) > 1:
            raise JobError(
                f"{source} has columns {listed(spellings)}, and {quoted(name)} could be any of "
                "them. Rename all but one."
            )
        if spellings:
            found[name] = spellings[0]
    return found


def absent_column(source: str, name: str, use: str, present: Sequence[str]) -> JobError:
    """The error for a column that a source lacks. `use` completes "which ..."."""
    nearest = nearest_name(name, present)
    hint = f"Its nearest column is {quoted(nearest)}" if nearest else f"It has {listed(present)}"
    return JobError(f"{source} has no column {quoted(name)}, which {use}.\n{hint}.")
